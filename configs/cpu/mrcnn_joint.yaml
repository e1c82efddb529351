# The paper's design at a size for two cores: Mask R-CNN, a caption head that attends over p5 and a
# tag head, trained together through the pyramid. It starts from the detector of mrcnn-coco.
_BASE_: mrcnn.yaml
MODEL:
  WEIGHTS: ev://weights/mrcnn-coco.safetensors
  BACKBONE:
    NAME: build_detr_fpn_backbone
    FREEZE_AT: 6
  FPN:
    IN_FEATURES: [res3, res4, joined]
    INPUT_DROPOUT: 0.2
  ROI_BOX_HEAD:
    BBOX_REG_LOSS_WEIGHT: 2.0
INPUT:
  RANDOM_FLIP: none
DATASETS:
  TRAIN: [coco_mini_train, coco_extra_train]
SOLVER:
  MAX_ITER: 2800
  CHECKPOINT_PERIOD: 700
EVIDENCE:
  HEADS: [caption, tags]
  # The head losses are sums over some 12 words and 80 classes. These weights make them means.
  LOSS_WEIGHTS:
    caption: 0.08
    tags: 0.0125
  CAPTION_HEAD:
    VOCAB_SIZE: 1536
    EMBED_DIM: 128
    HIDDEN_DIM: 256
    MAX_WORDS: 20
    DROPOUT: 0.3
  TUNE_DATASET: coco_large_tune
  TRAIN:
    NUM_CAPTIONS: 5
    CACHE_FEATURES: [res3, res4, res5, encoded]
  # Section 4.3 of the paper, on the layers that the heads and the detector trained together.
  METHOD: weights
  WEIGHTS:
    LAYERS: [backbone.fpn_*]
    MET_LOSS: 0.0
    OPTIMIZER: Adam
    LR: 5.0e-6
OUTPUT_DIR: output/cpu/mrcnn_joint
