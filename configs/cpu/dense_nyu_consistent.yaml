# dense_nyu.yaml with consistency terms, all through fixed operators.
_BASE_: dense_nyu.yaml
CONSISTENCY:
  TERMS:
    # A slope's gradient is spread over all its pixels and mostly cancels, so it needs a high weight.
    - {PATH: [depth, normals], WEIGHT: 18}
    - {PATH: [depth, normals], WEIGHT: 3, LOSS: triangle}
    - {PATH: [normals, curvature], WEIGHT: 1.5}
OUTPUT_DIR: output/cpu/dense_nyu_consistent
