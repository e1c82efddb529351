# Adds a caption head to the detector that mrcnn.yaml trained, which stays as it is.
_BASE_: mrcnn.yaml
MODEL:
  WEIGHTS: output/cpu/mrcnn/model_final.pth
INPUT:
  # Captions speak of left and right.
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
  HEADS: [caption]
  CAPTION_HEAD:
    IN_FEATURE: presence
    VOCAB_SIZE: 1024
    EMBED_DIM: 64
    HIDDEN_DIM: 128
    DROPOUT: 0.3
  TAG_HEAD:
    IN_FEATURE: presence
  TRAIN:
    NUM_CAPTIONS: 5
    FROZEN: [backbone, proposal_generator, roi_heads]
    CACHE_FEATURES: [presence]
  METHOD: weights
  WEIGHTS:
    LAYERS: [roi_heads.box_predictor.cls_score.bias]
    STEPS: 3
    OPTIMIZER: SGD
    LR: 0.7
OUTPUT_DIR: output/cpu/mrcnn_caption
