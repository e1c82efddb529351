# Separate heads on DINOv2-small, which is frozen and cached. Each trains on its direct loss alone.
VERSION: 2
MODEL:
  META_ARCHITECTURE: DenseModel
  WEIGHTS: hf://facebook/dinov2-small/model.safetensors
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    NAME: build_dinov2_backbone
  DINOV2:
    EARLY_BLOCKS: []
    LATE_BLOCKS: [6, 9, 12]
  DENSE:
    DOMAINS: [depth, normals, curvature]
    STRIDE: 5.25
    CHANNELS: 64
    INPUT_DROPOUT: 0.1
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [252]
  MAX_SIZE_TRAIN: 336
  MIN_SIZE_TEST: 252
  MAX_SIZE_TEST: 336
DATASETS:
  TRAIN: [nyuv2_train]
  TEST: [nyuv2_test]
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 4
  BASE_LR: 0.003
  WEIGHT_DECAY: 0.1
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 40
  MAX_ITER: 1500
EVIDENCE:
  TUNE_DATASET: nyuv2_tune
  TRAIN:
    FROZEN: [backbone]
    CACHE_FEATURES: [late]
  TEST:
    RESAMPLES: 1000
CONSISTENCY:
  FUNCTIONS:
    WIDTHS: [16, 24, 32, 48]
  ENERGY:
    PATHS: [[depth, normals], [normals, curvature]]
    PERIOD: 500
SEED: 1
OUTPUT_DIR: output/cpu/dense_nyu
