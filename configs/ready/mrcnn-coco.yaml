# The small Mask R-CNN with both heads. Its settings were chosen on coco_mini_tune.
# cpu/mrcnn_heads_only.yaml wrote its weights. Training from here moves the detector too.
_BASE_: ../cpu/mrcnn_caption_tag.yaml
MODEL:
  WEIGHTS: ev://weights/mrcnn-coco.safetensors
INPUT:
  RANDOM_FLIP: none
EVIDENCE:
  PRECISION: auto
  METHOD: posterior
  POSTERIOR:
    PRESENT: 0.95
    OBJECTNESS: 0.5
    OVERCONFIDENCE: 1.3
    MENTION_BY_CLASS:
      {bear: 0.89, bowl: 0.83, cell phone: 0.86, cup: 0.87, dining table: 0.75, keyboard: 0.85,
       sandwich: 0.86, skis: 0.87, sports ball: 0.79}
  REFINER:
    # From `ev-detectron tune --masks sam2 --calibrate-only`.
    CALIBRATION:
      FORMAT_VERSION: 1
      DATASET: coco_mini_tune
      REFINER: sam2
      WEIGHTS_DIGEST: sha256:bb6ccd4d78a9056f
      WEIGHTS:
        {BIAS: -1.846, LOW_SCORE: 0.809, MIDDLE_SCORE: 0.925, HIGH_SCORE: 0.516,
         PREDICTED_IOU: 0.464, BOX_IOU: 0.21, OVERLAP: -4.134}
      COUNTED_WEIGHTS:
        {BIAS: -2.497, LOW_SCORE: 0.655, MIDDLE_SCORE: 0.814, HIGH_SCORE: 0.637,
         PREDICTED_IOU: 0.968, BOX_IOU: 0.671, OVERLAP: -4.136}
      PRESENT_SHIFT: 0.519
      ENERGY_MEAN: 0.414
      ENERGY_STD: 0.204
OUTPUT_DIR: output/mrcnn-coco
