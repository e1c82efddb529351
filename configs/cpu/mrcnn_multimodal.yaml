# The multi-modal baseline, on the budget of mrcnn_heads_only.yaml: the same detector stays frozen,
# and the layers that join a caption's embedding to its features see as many batches as the heads.
_BASE_: mrcnn_heads_only.yaml
SOLVER:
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
