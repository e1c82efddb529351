# The trained cpu/deeplab_nyu_tag.yaml. Its settings were chosen on nyuv2_tune.
_BASE_: ../cpu/deeplab_nyu_tag.yaml
MODEL:
  WEIGHTS: ev://weights/deeplab-nyu.safetensors
EVIDENCE:
  METHOD: weights+prune
  TEST:
    ORACLE_TAGS: False
OUTPUT_DIR: output/deeplab-nyu
