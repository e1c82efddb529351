# DeepLab with a second output, the edges between its regions, and with it an energy.
_BASE_: deeplab_nyu_frames.yaml
MODEL:
  DENSE:
    DOMAINS: [edges]
    IN_FEATURES: [early]
    CHANNELS: 32
CONSISTENCY:
  ENERGY:
    PATHS: [[sem_seg, edges]]
OUTPUT_DIR: output/cpu/deeplab_nyu_energy
