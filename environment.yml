# For a machine without a GPU. `make` picks environment-cuda.yml where there is one.
name: ev-detectron
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  # Without the MKL pin, headless OpenCV brings in a slow generic BLAS.
  - pytorch=2.10=cpu_mkl*
  - py-opencv=*=headless*
  - pip
  - pip:
      - -e .[dev]
