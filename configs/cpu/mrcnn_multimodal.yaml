# The multi-modal baseline of mrcnn_heads_only.yaml. The ready model's detector stays frozen, and
# the layers that join a caption's embedding to its features train for as many steps as the heads.
_BASE_: mrcnn_heads_only.yaml
MODEL:
  WEIGHTS: ev://weights/mrcnn-coco.safetensors
SOLVER:
  # Each image passes through the detector's heads. Even at 4, it is slower than training the heads.
  IMS_PER_BATCH: 4
  BASE_LR: 0.0003
EVIDENCE:
  HEADS: []
  MULTIMODAL:
    INPUT: caption
  METHOD: multimodal
  TRAIN:
    NUM_CAPTIONS: 1
    CACHE_FEATURES: [p3, p4, p5, p6]
OUTPUT_DIR: output/cpu/mrcnn_multimodal
