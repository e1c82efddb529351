# The trained cpu/deeplab_nyu_tag.yaml. Its settings were chosen on nyuv2_tune.
_BASE_: ../cpu/deeplab_nyu_tag.yaml
MODEL:
  WEIGHTS: ev://weights/deeplab-nyu.safetensors
EVIDENCE:
  PRECISION: auto
  METHOD: posterior
  POSTERIOR:
    PRESENT: 0.95
    ABSENT: 0.99
    SLOPE: 0.72
    MIDPOINT: 1.6
  TEST:
    ORACLE_TAGS: False
OUTPUT_DIR: output/deeplab-nyu
