# The full-size Mask R-CNN, for `benchmark --random-weights`. Every image has 30 detections.
_BASE_: ../Base-EvidenceRCNN-FPN.yaml
MODEL:
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.0
  PIXEL_STD: [57.375, 57.12, 58.395]
TEST:
  DETECTIONS_PER_IMAGE: 30
DATASETS:
  TRAIN: []
  TEST: [coco_mini_test]
EVIDENCE:
  HEADS: [caption]
  # What a user's own model gets.
  METHOD: posterior
