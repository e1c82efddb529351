# The multi-modal baseline of deeplab_voc_tag.yaml: tags are joined to the encoder's output.
_BASE_: deeplab_voc.yaml
EVIDENCE:
  MULTIMODAL:
    INPUT: tags
  METHOD: multimodal
OUTPUT_DIR: output/cpu/deeplab_voc_multimodal
