# A new mask head for the detector of mrcnn-coco, which stays frozen. It is the baseline of
# mrcnn_consistent.yaml.
_BASE_: mrcnn.yaml
MODEL:
  WEIGHTS: ev://weights/mrcnn-coco.safetensors
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.05
  ROI_MASK_HEAD:
    # Its width differs from the trained head's, so it starts untrained.
    CONV_DIM: 48
INPUT:
  RANDOM_FLIP: none
DATALOADER:
  SAMPLER_TRAIN: TrainingSampler
SOLVER:
  BASE_LR: 0.004
  WARMUP_ITERS: 20
  MAX_ITER: 250
EVIDENCE:
  METHOD: none
  TRAIN:
    FROZEN: [backbone, proposal_generator, roi_heads.box_*]
    CACHE_FEATURES: [p3, p4, p5, p6]
  TEST:
    BOUNDARIES: True
    RESAMPLES: 1000
OUTPUT_DIR: output/cpu/mrcnn_new_masks
