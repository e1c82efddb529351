"""What a folder's stored results are turned into: COCO, YOLO, and pictures at the same cut."""
