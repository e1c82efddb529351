# The paper's detector and steps: Mask R-CNN on ResNeXt-152, from the first Detectron's checkpoint.
_BASE_: Base-EvidenceRCNN-FPN.yaml
MODEL:
  WEIGHTS: https://dl.fbaipublicfiles.com/detectron/37129812/12_2017_baselines/e2e_mask_rcnn_X-152-32x8d-FPN-IN5k_1.44x.yaml.09_35_36.8pzTQKYK/output/train/coco_2014_train%3Acoco_2014_valminusminival/generalized_rcnn/model_final.pkl
  RESNETS:
    DEPTH: 152
    NUM_GROUPS: 32
    WIDTH_PER_GROUP: 8
    STRIDE_IN_1X1: False
  # That checkpoint was trained with the unaligned ROIAlign.
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIAlign
    POOLER_SAMPLING_RATIO: 2
  ROI_MASK_HEAD:
    POOLER_TYPE: ROIAlign
    POOLER_SAMPLING_RATIO: 2
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.001
  STEPS: [120000, 160000]
  MAX_ITER: 180000
EVIDENCE:
  HEADS: [caption]
OUTPUT_DIR: output/mrcnn_caption_X152
