# Show, Attend and Tell at a size for two cores, on an ImageNet ResNet-18 that is frozen and cached.
# This is the single-task model.
_BASE_: ../sat.yaml
MODEL:
  WEIGHTS: hf://timm/resnet18.a1_in1k/model.safetensors
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    FREEZE_AT: 5
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
  # Two thousand images need a small attention grid and much dropout.
  CAPTIONER:
    NECK_DIM: 128
    NECK_DROPOUT: 0.6
    DISTINCT_PAIRS: True
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [224]
  MAX_SIZE_TRAIN: 336
  RANDOM_FLIP: none
  MIN_SIZE_TEST: 224
  MAX_SIZE_TEST: 336
DATASETS:
  TRAIN: [coco_mini_train, coco_extra_train]
  TEST: [coco_mini_test]
DATALOADER:
  NUM_WORKERS: 0
  ASPECT_RATIO_GROUPING: False
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.003
  WEIGHT_DECAY: 0.15
  WARMUP_ITERS: 30
  MAX_ITER: 2000
EVIDENCE:
  GRID:
    SIZE: 2
  CAPTION_HEAD:
    VOCAB_SIZE: 1024
    MIN_WORD_COUNT: 4
    MAX_WORDS: 20
    EMBED_DIM: 128
    HIDDEN_DIM: 256
  TRAIN:
    CACHE_FEATURES: [pooled]
  TUNE_DATASET: coco_large_tune
SEED: 1
OUTPUT_DIR: output/cpu/sat
