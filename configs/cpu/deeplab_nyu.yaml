# deeplab_voc.yaml for NYUv2's 40 classes, which have no background.
_BASE_: deeplab_voc.yaml
MODEL:
  DINOV2:
    EARLY_BLOCKS: [12]
    LATE_POOLING: 2
  # The training rooms are few, so the head needs more dropout and weight decay.
  SEM_SEG_HEAD:
    NUM_CLASSES: 40
    PROJECT_CHANNELS: [256]
    ASPP_CHANNELS: 128
    ASPP_DILATIONS: [1, 2, 3]
    ASPP_DROPOUT: 0.2
    CONVS_DIM: 256
    PREDICTOR_INIT_STD: 0.15
    INPUT_DROPOUT: 0.45
    CLASS_BALANCE: 0.4
INPUT:
  MIN_SIZE_TRAIN: [336]
  MAX_SIZE_TRAIN: 448
  MIN_SIZE_TEST: 336
  MAX_SIZE_TEST: 448
TEST:
  AUG:
    MIN_SIZES: [252, 336]
SOLVER:
  IMS_PER_BATCH: 48
  WEIGHT_DECAY: 0.3
  MAX_ITER: 1400
DATASETS:
  TRAIN: [nyuv2_train]
  TEST: [nyuv2_test]
EVIDENCE:
  TUNE_DATASET: nyuv2_tune
  TRAIN:
    CACHE_CROP: 112
OUTPUT_DIR: output/cpu/deeplab_nyu
