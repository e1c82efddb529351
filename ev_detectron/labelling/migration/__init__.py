"""Opening the label folders of earlier releases."""
