# mrcnn_caption.yaml in a few minutes on a CPU, with no data set: a tiny Mask R-CNN and
# caption head learn noisy drawings of shapes from scratch.
_BASE_: mrcnn_caption.yaml
MODEL:
  WEIGHTS: ""
  PIXEL_MEAN: [128.0, 128.0, 128.0]
  PIXEL_STD: [64.0, 64.0, 64.0]
  BACKBONE:
    NAME: build_resnet_backbone
    FREEZE_AT: 0
  RESNETS:
    DEPTH: 18
    NORM: BN
    STEM_OUT_CHANNELS: 32
    RES2_OUT_CHANNELS: 64
    OUT_FEATURES: [res2]
  ANCHOR_GENERATOR:
    SIZES: [[30]]
    ASPECT_RATIOS: [[1.0]]
  RPN:
    IN_FEATURES: [res2]
    BATCH_SIZE_PER_IMAGE: 64
    PRE_NMS_TOPK_TRAIN: 60
    POST_NMS_TOPK_TRAIN: 30
    PRE_NMS_TOPK_TEST: 60
    POST_NMS_TOPK_TEST: 20
  ROI_HEADS:
    NUM_CLASSES: 6
    IN_FEATURES: [res2]
    BATCH_SIZE_PER_IMAGE: 12
    POSITIVE_FRACTION: 0.5
  ROI_BOX_HEAD:
    FC_DIM: 128
    POOLER_RESOLUTION: 6
    CLS_AGNOSTIC_BBOX_REG: True
  ROI_MASK_HEAD:
    NUM_CONV: 1
    CONV_DIM: 16
    POOLER_RESOLUTION: 7
    CLS_AGNOSTIC_MASK: True
INPUT:
  MIN_SIZE_TRAIN: [96]
  MIN_SIZE_TEST: 96
DATASETS:
  TRAIN: [noisy_shapes_train]
  TEST: [noisy_shapes_test]
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 8
  BASE_LR: 0.004
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 30
  MAX_ITER: 700
EVIDENCE:
  GRID:
    IN_FEATURE: res2
    SIZE: 4
  CAPTION_HEAD:
    VOCAB_SIZE: 32
    EMBED_DIM: 32
    HIDDEN_DIM: 64
    DROPOUT: 0.0
  WEIGHTS:
    LAYERS: [backbone]
    STEPS: 2
    HEAD_WEIGHTS: {caption: 0.1}
  TUNE_DATASET: noisy_shapes_tune
SEED: 1
OUTPUT_DIR: output/mrcnn_caption_quick
