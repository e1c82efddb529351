"""Reading images and label files."""
