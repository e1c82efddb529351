# Gives mrcnn-coco a second output, the objects' edges, and with it an energy. The rest is frozen.
_BASE_: ../ready/mrcnn-coco.yaml
MODEL:
  DENSE:
    DOMAINS: [edges]
    IN_FEATURES: [p3, p4, p5]
    STRIDE: 8.0
    CHANNELS: 32
DATALOADER:
  SAMPLER_TRAIN: TrainingSampler
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.01
  WARMUP_ITERS: 20
  MAX_ITER: 300
  AMP:
    ENABLED: False
EVIDENCE:
  HEADS: []
  TRAIN:
    FROZEN: [backbone, proposal_generator, roi_heads]
    CACHE_FEATURES: [p3, p4, p5]
  TEST:
    NUM_CAPTIONS: 0
    RESAMPLES: 1000
CONSISTENCY:
  ENERGY:
    PATHS: [[masks, edges]]
OUTPUT_DIR: output/cpu/mrcnn_energy
