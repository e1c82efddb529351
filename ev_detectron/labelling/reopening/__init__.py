"""Finding again the photos and the model of a folder of labels."""
