# deeplab_voc.yaml for NYUv2's 40 classes, which have no background.
_BASE_: deeplab_voc.yaml
MODEL:
  SEM_SEG_HEAD:
    NUM_CLASSES: 40
INPUT:
  MIN_SIZE_TRAIN: [336]
  MAX_SIZE_TRAIN: 448
  MIN_SIZE_TEST: 336
  MAX_SIZE_TEST: 448
DATASETS:
  TRAIN: [nyuv2_train]
  TEST: [nyuv2_test]
EVIDENCE:
  TUNE_DATASET: nyuv2_tune
OUTPUT_DIR: output/cpu/deeplab_nyu
