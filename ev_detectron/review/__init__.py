"""The report on a folder of labels."""
