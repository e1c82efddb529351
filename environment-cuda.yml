# For a machine with an NVIDIA GPU. Detectron2's CUDA builds exist for Python 3.11.
name: ev-detectron
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - detectron2=0.6=cuda*
  - pytorch=*=cuda*
  - py-opencv=*=headless*
  # detectron2.model_zoo imports pkg_resources.
  - setuptools<82
  - pip
  - pip:
      - -e .[dev]
