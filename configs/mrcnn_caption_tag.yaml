# Section 4.4: captions and tags at once. The tags come from the ground truth, as in the paper.
_BASE_: mrcnn_caption.yaml
EVIDENCE:
  HEADS: [caption, tags, presence]
  TEST:
    ORACLE_TAGS: True
OUTPUT_DIR: output/mrcnn_caption_tag
