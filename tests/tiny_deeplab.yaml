_BASE_: tiny.yaml
MODEL:
  META_ARCHITECTURE: EvidenceDeepLab
  BACKBONE: {NAME: build_resnet_deeplab_backbone}
  RESNETS: {OUT_FEATURES: [res2, res3]}
  SEM_SEG_HEAD:
    NAME: DeepLabV3PlusHead
    IN_FEATURES: [res2, res3]
    PROJECT_CHANNELS: [8]
    ASPP_CHANNELS: 12
    ASPP_DILATIONS: [1, 2, 3]
    CONVS_DIM: 12
    NORM: BN
    NUM_CLASSES: 4
    LOSS_TYPE: cross_entropy
    PREDICTOR_INIT_STD: 0.5
INPUT: {MIN_SIZE_TEST: 64, CROP: {ENABLED: True, TYPE: absolute, SIZE: [48, 48]}}
TEST: {AUG: {MIN_SIZES: [32, 64, 96]}}
DATASETS: {TRAIN: [pixels_train], TEST: [pixels_test]}
SOLVER: {LR_SCHEDULER_NAME: WarmupPolyLR, BASE_LR: 0.01}
EVIDENCE:
  GRID: {IN_FEATURE: ""}
  TAG_HEAD: {IN_FEATURE: grid}
  WEIGHTS: {LAYERS: [backbone.res3, sem_seg_head.decoder.res3], OPTIMIZER: SGD, LR: 0.02}
  LATENT: {LR: 0.3}
  TUNE_DATASET: pixels_tune
