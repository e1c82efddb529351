# Adds both heads to the detector that mrcnn.yaml trained, which stays as it is. This takes minutes.
_BASE_: mrcnn_caption_tag.yaml
MODEL:
  WEIGHTS: output/cpu/mrcnn/model_final.pth
INPUT:
  RANDOM_FLIP: none
DATALOADER:
  SAMPLER_TRAIN: TrainingSampler
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.008
  WEIGHT_DECAY: 0.01
  WARMUP_ITERS: 20
  MAX_ITER: 500
EVIDENCE:
  TRAIN:
    FROZEN: [backbone, proposal_generator, roi_heads]
    CACHE_FEATURES: [presence]
OUTPUT_DIR: output/cpu/mrcnn_heads_only
