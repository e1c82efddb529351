# The small Mask R-CNN with both heads. Its settings were chosen on coco_mini_tune.
_BASE_: ../cpu/mrcnn_heads_only.yaml
MODEL:
  WEIGHTS: ev://weights/mrcnn-coco.safetensors
EVIDENCE:
  METHOD: weights+prune
OUTPUT_DIR: output/mrcnn-coco
