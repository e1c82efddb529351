"""A person's work on a folder of labels: its file, and applying it as it is done."""
