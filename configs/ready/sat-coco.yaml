# The trained cpu/sat_tag.yaml. Its settings were chosen on coco_mini_tune.
_BASE_: ../cpu/sat_tag.yaml
MODEL:
  WEIGHTS: ev://weights/sat-coco.safetensors
EVIDENCE:
  PRECISION: auto
  TEST:
    ORACLE_TAGS: False
OUTPUT_DIR: output/sat-coco
