# The setting of Zamir et al.: a UNet for each domain of Taskonomy, at 256 pixels. Train it with
# `ev-detectron graph`. The lists of buildings are those of Taskonomy's own splits, one a line.
VERSION: 2
MODEL:
  META_ARCHITECTURE: DenseModel
  PIXEL_MEAN: [127.5, 127.5, 127.5]
  PIXEL_STD: [127.5, 127.5, 127.5]
  DENSE:
    NETWORK: unet
    STRIDE: 1.0
    DOMAINS:
      [depth, normals, curvature, reshading, occlusion_edges, texture_edges, keypoints2d,
       keypoints3d, sem_seg]
    NUM_CLASSES: 17
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [256]
  MIN_SIZE_TEST: 256
DATASETS:
  TRAIN: [taskonomy_train]
  TEST: [taskonomy_test]
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 32
  BASE_LR: 0.0003
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 200000
EVIDENCE:
  TUNE_DATASET: taskonomy_val
  DATASETS:
    taskonomy_train: {TASKONOMY: datasets/taskonomy, BUILDINGS: datasets/taskonomy/train.txt}
    taskonomy_val: {TASKONOMY: datasets/taskonomy, BUILDINGS: datasets/taskonomy/val.txt}
    taskonomy_test: {TASKONOMY: datasets/taskonomy, BUILDINGS: datasets/taskonomy/test.txt}
CONSISTENCY:
  FUNCTIONS:
    DEFAULT: learned
    WIDTHS: [16, 32, 64, 128, 256]
    CONVS: 3
    BASE_LR: 0.0003
    MAX_ITER: 100000
  GRAPH:
    # Every function trains at once at first, so memory grows with their number.
    EDGES:
      [[normals, depth], [normals, curvature], [normals, reshading], [normals, occlusion_edges],
       [normals, texture_edges], [normals, keypoints2d], [normals, keypoints3d], [normals, sem_seg]]
    MAX_LENGTH: 3
    ROUND_ITER: 5000
  ENERGY:
    PATHS:
      [[depth, normals], [curvature, normals], [reshading, normals], [occlusion_edges, normals],
       [texture_edges, normals], [keypoints2d, normals], [keypoints3d, normals], [sem_seg, normals]]
OUTPUT_DIR: output/dense_taskonomy
