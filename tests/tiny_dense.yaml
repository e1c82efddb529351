_BASE_: tiny.yaml
MODEL:
  META_ARCHITECTURE: DenseModel
  DENSE: {DOMAINS: [depth, normals, sem_seg], NUM_CLASSES: 4, NETWORK: unet, UNET_WIDTHS: [8, 16], UNET_CONVS: 1, STRIDE: 4}
INPUT: {MIN_SIZE_TRAIN: [64], MIN_SIZE_TEST: 64}
DATASETS: {TRAIN: [dense_train], TEST: [dense_test]}
SOLVER: {BASE_LR: 0.02}
EVIDENCE: {HEADS: [], METHOD: auto, TUNE_DATASET: dense_tune}
CONSISTENCY:
  TERMS: [[depth, normals], [sem_seg, depth]]
  FUNCTIONS: {WIDTHS: [8, 8], MAX_ITER: 8}
  ENERGY: {PATHS: [[depth, normals], [sem_seg, depth]]}
  GRAPH: {ROUND_ITER: 4, PROBE_BATCHES: 1, MAX_ROUNDS: 2, MAX_FUNCTION_ROUNDS: 1}
