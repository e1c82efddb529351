"""What a folder's stored results are turned into: COCO, other tools' data sets, and pictures."""
