# deeplab_nyu.yaml and a tag head that reads its class scores, trained together on the joint loss.
_BASE_: deeplab_nyu.yaml
EVIDENCE:
  HEADS: [tags]
  LOSS_WEIGHTS:
    tags: 0.01
  TAG_HEAD:
    IN_FEATURE: presence
  METHOD: weights
  WEIGHTS:
    LAYERS: [sem_seg_head.predictor.bias]
    MET_LOSS: 0.0
    STEPS: 2
    OPTIMIZER: Flow
    LR: 3.0
    TEMPERATURE: 2.0
    LOWERING_GAIN: 10.0
  LATENT:
    MET_LOSS: 0.0
    OPTIMIZER: SGD
    LR: 3.0
    TEMPERATURE: 4.0
    LOWERING_GAIN: 10.0
OUTPUT_DIR: output/cpu/deeplab_nyu_tag
