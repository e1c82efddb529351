"""From folders of photos to folders of labels: the work behind `predict` and `energy`."""
