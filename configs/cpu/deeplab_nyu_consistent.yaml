# Labels must also be right in their edges, their tags, and the normals that they imply.
_BASE_: deeplab_nyu_frames.yaml
CONSISTENCY:
  TERMS: [[sem_seg, edges], [sem_seg, tags], [sem_seg, normals]]
  FUNCTIONS:
    WIDTHS: [16, 24, 32, 48]
    MAX_ITER: 300
OUTPUT_DIR: output/cpu/deeplab_nyu_consistent
