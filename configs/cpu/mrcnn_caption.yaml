# The small Mask R-CNN and a caption head, trained together on the joint loss.
_BASE_: mrcnn.yaml
EVIDENCE:
  HEADS: [caption]
  # The head losses are sums over some 12 words and 80 classes. These weights make them means.
  LOSS_WEIGHTS:
    caption: 0.08
    tags: 0.0125
  # The heads read the detector's class scores, which a thousand images are enough to learn from.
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
  METHOD: weights
  WEIGHTS:
    LAYERS: [roi_heads.box_predictor.cls_score.bias]
    MET_LOSS: 0.0
    STEPS: 3
    OPTIMIZER: Flow
    LR: 1.05
    TEMPERATURE: 4.0
    LOWERING_GAIN: 10.0
    HEAD_WEIGHTS:
      tags: 0.5
  LATENT:
    MET_LOSS: 0.0
    OPTIMIZER: SGD
    STEPS: 1
    LR: 10.0
    TEMPERATURE: 4.0
OUTPUT_DIR: output/cpu/mrcnn_caption
