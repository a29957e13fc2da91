# Colab's Python and package versions, from its list of August 2026. It has no papermill.
# Create it with conda, then: STLKIT_COLAB_PYTHON=/its/bin/python pytest tests/test_colab.py
name: like-colab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch-cpu=2.11
  - torchvision=0.26
  - numpy=2.1.3
  - matplotlib-base=3.10
  - seaborn=0.13.2
  - umap-learn=0.5.12
  - ipykernel=6
  - pip
  - pip:
      - ipython==7.34.0
      - ipywidgets==7.7.1
