# A short DeepLab recipe on whole NYUv2 frames, as the baseline of deeplab_nyu_consistent.yaml.
_BASE_: deeplab_nyu.yaml
MODEL:
  SEM_SEG_HEAD:
    PROJECT_CHANNELS: [128]
    ASPP_CHANNELS: 64
    CONVS_DIM: 128
    INPUT_DROPOUT: 0.1
  DENSE:
    STRIDE: 7.0
INPUT:
  MIN_SIZE_TRAIN: [252]
  MAX_SIZE_TRAIN: 336
  RANDOM_FLIP: horizontal
  MIN_SIZE_TEST: 252
  MAX_SIZE_TEST: 336
SOLVER:
  IMS_PER_BATCH: 4
  MAX_ITER: 600
EVIDENCE:
  METHOD: none
  TRAIN:
    CACHE_CROP: 0
  TEST:
    ORACLE_TAGS: False
    BOUNDARIES: True
    RESAMPLES: 1000
OUTPUT_DIR: output/cpu/deeplab_nyu_frames
