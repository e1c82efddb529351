# Section 4.3: Mask R-CNN R50-FPN with a caption head, from the model zoo's 3x checkpoint.
_BASE_: Base-EvidenceRCNN-FPN.yaml
MODEL:
  WEIGHTS: detectron2://COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x/137849600/model_final_f10217.pkl
EVIDENCE:
  HEADS: [caption, presence]
  LOSS_WEIGHTS:
    presence: 0.0
  # As ready/mrcnn-caption.yaml, but with the caption head, which has far more to learn from here.
  WEIGHTS:
    LAYERS: [backbone.fpn_*]
    OPTIMIZER: Flow
    LR: 7.0
    STEPS: 1
    POSTERIOR_STEPS: 2
    WEIGH_CLAIMS: True
    TEMPERATURE: 4.0
    KEEP_PROPOSALS: True
    HEAD_WEIGHTS: {caption: 0.3}
  TEST:
    ALSO_PLAIN: True
OUTPUT_DIR: output/mrcnn_caption
