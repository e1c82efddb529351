# The full-size DeepLabV3+, for `benchmark --random-weights`.
_BASE_: ../deeplab_tag.yaml
MODEL:
  # The same as SyncBN at test time.
  RESNETS:
    NORM: BN
  SEM_SEG_HEAD:
    NORM: BN
DATASETS:
  TRAIN: []
  TEST: [voc_mini_test]
EVIDENCE:
  # What a user's own model gets.
  METHOD: posterior
