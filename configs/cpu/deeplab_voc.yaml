# A DeepLabV3+ that trains on two cores: a light head on DINOv2-small, which is frozen and cached.
# This is the single-task model.
_BASE_: ../deeplab.yaml
MODEL:
  WEIGHTS: hf://facebook/dinov2-small/model.safetensors
  BACKBONE:
    NAME: build_dinov2_backbone
  DINOV2:
    EARLY_BLOCKS: [6]
    LATE_BLOCKS: [12]
  SEM_SEG_HEAD:
    IN_FEATURES: [early, late]
    PROJECT_CHANNELS: [32]
    ASPP_CHANNELS: 96
    ASPP_DILATIONS: [2, 4, 6]
    CONVS_DIM: 96
    NORM: BN
    USE_DEPTHWISE_SEPARABLE_CONV: True
    LOSS_STRIDE: 7
INPUT:
  MIN_SIZE_TRAIN: [378]
  MIN_SIZE_TRAIN_SAMPLING: choice
  MAX_SIZE_TRAIN: 504
  RANDOM_FLIP: none
  CROP:
    ENABLED: False
  MIN_SIZE_TEST: 378
  MAX_SIZE_TEST: 504
DATASETS:
  TRAIN: [voc_mini_train]
  TEST: [voc_mini_test]
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 8
  BASE_LR: 0.003
  WEIGHT_DECAY: 0.05
  WARMUP_ITERS: 50
  MAX_ITER: 800
  AMP:
    ENABLED: True
EVIDENCE:
  TUNE_DATASET: voc_mini_tune
  TRAIN:
    FROZEN: [backbone]
    CACHE_FEATURES: [early, late]
SEED: 1
OUTPUT_DIR: output/cpu/deeplab_voc
