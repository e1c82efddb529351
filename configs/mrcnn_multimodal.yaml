# Section 4.3's multi-modal baseline: a caption's embedding is joined to the FPN's outputs.
_BASE_: mrcnn_caption.yaml
EVIDENCE:
  HEADS: []
  MULTIMODAL:
    INPUT: caption
  METHOD: multimodal
OUTPUT_DIR: output/mrcnn_multimodal
