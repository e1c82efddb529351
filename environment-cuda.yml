# For a machine with an NVIDIA GPU.
# This build of Detectron2 is for Python 3.11, CUDA 12.9 and PyTorch 2.12: change them together.
name: ev-detectron
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - cuda-version=12.9
  - detectron2=0.6=cuda129*
  - pytorch=2.12=cuda*
  # A CPU build would fit too, and has no NMS or ROIAlign for the GPU.
  - torchvision=0.27=cuda*
  # OpenCV comes from pip, as conda's must share its protobuf version with PyTorch.
  - pip
  - pip:
      - -e .[dev]
