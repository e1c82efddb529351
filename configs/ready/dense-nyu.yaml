# The trained cpu/dense_nyu_consistent.yaml. Its energy is calibrated on nyuv2_tune.
_BASE_: ../cpu/dense_nyu_consistent.yaml
MODEL:
  WEIGHTS: ev://weights/dense-nyu.safetensors
EVIDENCE:
  PRECISION: auto
OUTPUT_DIR: output/dense-nyu
