# Section 4.1's single-task model: Show, Attend and Tell on a ResNet-101, on COCO 2017.
VERSION: 2
MODEL:
  META_ARCHITECTURE: EvidenceCaptioner
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-101.pkl
  RESNETS:
    DEPTH: 101
    OUT_FEATURES: [res5]
INPUT:
  MIN_SIZE_TRAIN: [448]
  MAX_SIZE_TRAIN: 672
  MIN_SIZE_TEST: 448
  MAX_SIZE_TEST: 672
DATASETS:
  TRAIN: [coco_2017_train_captions]
  TEST: [coco_2017_val_captions]
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 32
  BASE_LR: 0.0001
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 75000
EVIDENCE:
  CAPTION_HEAD:
    MAX_WORDS: 30
  TRAIN:
    NUM_CAPTIONS: 5
  METHOD: none
OUTPUT_DIR: output/sat
