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
OUTPUT_DIR: output/mrcnn-coco
