# The trained cpu/sat_tag.yaml. Its settings were chosen on the tuning splits.
_BASE_: ../cpu/sat_tag.yaml
MODEL:
  WEIGHTS: ev://weights/sat-coco.safetensors
EVIDENCE:
  PRECISION: auto
  TEST:
    ORACLE_TAGS: False
OUTPUT_DIR: output/sat-coco
