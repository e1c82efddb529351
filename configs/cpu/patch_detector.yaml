# The detector that `ev-detectron learn` trains for new classes, for a labelled data set of your own.
# Set DATASETS and MODEL.ROI_HEADS.NUM_CLASSES. `--masks sam2` gives it masks.
VERSION: 2
MODEL:
  META_ARCHITECTURE: PatchDetector
  WEIGHTS: hf://facebook/dinov2-small/model.safetensors
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [448]
  MIN_SIZE_TEST: 448
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 2
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  MAX_ITER: 1000
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: norm
SEED: 1
OUTPUT_DIR: output/cpu/patch_detector
