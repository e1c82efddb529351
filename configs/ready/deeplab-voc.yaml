# The trained cpu/deeplab_voc_tag.yaml. Its settings were chosen on voc_mini_tune.
_BASE_: ../cpu/deeplab_voc_tag.yaml
MODEL:
  WEIGHTS: ev://weights/deeplab-voc.safetensors
EVIDENCE:
  PRECISION: auto
  WEIGHTS:
    WEIGH_CLAIMS: True
    TRUST_BIAS: 2.5
  POSTERIOR:
    PRESENT: 0.75
    ABSENT: 0.99
    SLOPE: 0.75
    MIDPOINT: 2.2
    LIFT: 1.0
  TEST:
    ORACLE_TAGS: False
OUTPUT_DIR: output/deeplab-voc
