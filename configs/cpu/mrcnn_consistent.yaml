# Masks must also be right in their edges. Where the box head trains, add [masks, tags].
_BASE_: mrcnn_new_masks.yaml
CONSISTENCY:
  TERMS: [[masks, edges]]
OUTPUT_DIR: output/cpu/mrcnn_consistent
