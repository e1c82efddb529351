# Section 4.3: Mask R-CNN R50-FPN with a caption head, from the model zoo's 3x checkpoint.
_BASE_: Base-EvidenceRCNN-FPN.yaml
MODEL:
  WEIGHTS: detectron2://COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x/137849600/model_final_f10217.pkl
EVIDENCE:
  HEADS: [caption]
OUTPUT_DIR: output/mrcnn_caption
