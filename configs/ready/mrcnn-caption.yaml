# The trained cpu/mrcnn_joint.yaml. Its settings were chosen on the tuning splits.
_BASE_: ../cpu/mrcnn_joint.yaml
MODEL:
  WEIGHTS: ev://weights/mrcnn-caption.safetensors
  RPN:
    POST_NMS_TOPK_TEST: 100
INPUT:
  MIN_SIZE_TEST: 576
  MAX_SIZE_TEST: 800
EVIDENCE:
  PRECISION: auto
  HEADS: [caption, tags, presence]
  LOSS_WEIGHTS:
    presence: 0.0
  WEIGHTS:
    # Every level of the pyramid is built on this layer's output.
    LAYERS: [backbone.fpn_lateral5]
    OPTIMIZER: Flow
    LR: 7.0
    STEPS: 1
    POSTERIOR_STEPS: 2
    WEIGH_CLAIMS: True
    TEMPERATURE: 4.0
    LIMIT_OBJECTS: True
    # The gradients of the two trained heads add nothing to this one's. See docs/paper.md.
    HEAD_WEIGHTS: {caption: 0.0, tags: 0.0, presence: 1.0}
  POSTERIOR:
    PRESENT: 0.95
    OBJECTNESS: 0.5
OUTPUT_DIR: output/mrcnn-caption
