# Adds a caption head and a tag head to the detector that mrcnn.yaml trained.
_BASE_: mrcnn_caption.yaml
EVIDENCE:
  HEADS: [caption, tags]
OUTPUT_DIR: output/cpu/mrcnn_caption_tag
