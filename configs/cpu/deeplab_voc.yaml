# A DeepLabV3+ that trains on two cores: a light head on DINOv2-small, which is frozen and cached.
# This is the single-task model.
_BASE_: ../deeplab.yaml
MODEL:
  WEIGHTS: hf://facebook/dinov2-small/model.safetensors
  BACKBONE:
    NAME: build_dinov2_backbone
  DINOV2:
    EARLY_BLOCKS: [6, 9, 12]
    LATE_BLOCKS: [12]
  SEM_SEG_HEAD:
    IN_FEATURES: [early, late]
    PROJECT_CHANNELS: [192]
    ASPP_CHANNELS: 32
    ASPP_DROPOUT: 0.5
    ASPP_DILATIONS: [2, 4, 6]
    CONVS_DIM: 192
    NORM: BN
    USE_DEPTHWISE_SEPARABLE_CONV: True
    LOSS_STRIDE: 7
    PREDICTOR_INIT_STD: 0.2
    INPUT_DROPOUT: 0.2
INPUT:
  MIN_SIZE_TRAIN: [378]
  MIN_SIZE_TRAIN_SAMPLING: choice
  MAX_SIZE_TRAIN: 504
  RANDOM_FLIP: none
  CROP:
    ENABLED: False
  MIN_SIZE_TEST: 378
  MAX_SIZE_TEST: 504
TEST:
  AUG:
    MIN_SIZES: [280, 378]
    MAX_SIZE: 504
DATASETS:
  TRAIN: [voc_mini_train]
  TEST: [voc_mini_test]
DATALOADER:
  NUM_WORKERS: 0
  ASPECT_RATIO_GROUPING: False
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 32
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.1
  WARMUP_ITERS: 30
  MAX_ITER: 900
  AMP:
    ENABLED: True
EVIDENCE:
  TUNE_DATASET: voc_mini_tune
  TRAIN:
    FROZEN: [backbone]
    CACHE_FEATURES: [early, late]
    CACHE_CROP: 140
SEED: 1
OUTPUT_DIR: output/cpu/deeplab_voc
