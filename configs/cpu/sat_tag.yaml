# sat.yaml and a tag head that reads the neck's class scores, trained together on the joint loss.
_BASE_: sat.yaml
MODEL:
  CAPTIONER:
    TAG_FORCING: 0.7
EVIDENCE:
  HEADS: [tags]
  TAG_HEAD:
    IN_FEATURE: presence
  METHOD: weights
  WEIGHTS:
    LAYERS: [neck.classifier.bias]
    MET_LOSS: 0.0
    STEPS: 2
    OPTIMIZER: Flow
    LR: 6.0
    LOWERING_GAIN: 10.0
  LATENT:
    MET_LOSS: 0.0
    OPTIMIZER: SGD
    LR: 6.0
  # The tags come from the ground truth, as in the paper.
  TEST:
    ORACLE_TAGS: True
OUTPUT_DIR: output/cpu/sat_tag
