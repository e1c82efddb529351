# Section 4.2's multi-modal baseline: tags are joined to the encoder's output.
_BASE_: deeplab.yaml
EVIDENCE:
  MULTIMODAL:
    INPUT: tags
  METHOD: multimodal
OUTPUT_DIR: output/deeplab_multimodal
