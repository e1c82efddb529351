# The small Mask R-CNN with a caption head and a tag head, trained together on the joint loss.
_BASE_: mrcnn_caption.yaml
EVIDENCE:
  HEADS: [caption, tags]
OUTPUT_DIR: output/cpu/mrcnn_caption_tag
