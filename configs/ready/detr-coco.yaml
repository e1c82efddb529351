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
  REFINER:
    # From `ev-detectron tune --masks sam2 --calibrate-only`.
    CALIBRATION:
      FORMAT_VERSION: 1
      DATASET: coco_mini_tune
      REFINER: sam2
      WEIGHTS_DIGEST: sha256:9b9b228bd3b1a6af
      WEIGHTS:
        {BIAS: -2.479, LOW_SCORE: 0.631, MIDDLE_SCORE: 0.628, HIGH_SCORE: 0.969,
         PREDICTED_IOU: 0.476, BOX_IOU: 0.416, OVERLAP: -3.62}
      COUNTED_WEIGHTS:
        {BIAS: -2.596, LOW_SCORE: 0.786, MIDDLE_SCORE: 0.5, HIGH_SCORE: 0.557,
         PREDICTED_IOU: 0.863, BOX_IOU: 0.535, OVERLAP: -4.136}
      PRESENT_SHIFT: 0.307
      ENERGY_MEAN: 0.239
      ENERGY_STD: 0.185
OUTPUT_DIR: output/detr-coco
