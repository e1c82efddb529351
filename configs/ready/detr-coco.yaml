# The trained cpu/detr.yaml. Its settings were chosen on coco_mini_tune.
_BASE_: ../cpu/detr.yaml
MODEL:
  WEIGHTS: ev://weights/detr-coco.safetensors
# Training from here moves the detector too, at DETR's own learning rate.
SOLVER:
  BASE_LR: 0.0001
EVIDENCE:
  PRECISION: auto
  TRAIN:
    DETR_DETECTOR: True
  MASKS: auto
  METHOD: posterior
  POSTERIOR:
    PRESENT: 0.98
    OBJECTNESS: 0.0
    OVERCONFIDENCE: 2.4
    MENTION_BY_CLASS:
      {bear: 0.89, bowl: 0.83, cell phone: 0.86, cup: 0.87, dining table: 0.75, keyboard: 0.85,
       sandwich: 0.86, skis: 0.87, sports ball: 0.79}
OUTPUT_DIR: output/detr-coco
