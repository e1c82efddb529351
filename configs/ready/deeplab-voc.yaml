# The trained cpu/deeplab_voc_tag.yaml. Its settings were chosen on voc_mini_tune.
_BASE_: ../cpu/deeplab_voc_tag.yaml
MODEL:
  WEIGHTS: ev://weights/deeplab-voc.safetensors
EVIDENCE:
  METHOD: weights+prune
  TEST:
    ORACLE_TAGS: False
OUTPUT_DIR: output/deeplab-voc
