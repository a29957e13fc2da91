# conda env create -f environment.yml && conda activate stlkit && stlkit book
name: stlkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  # No build is named: conda picks the CUDA one where it finds an NVIDIA driver, else the CPU one.
  - pytorch>=2.10
  - torchvision>=0.25
  - huggingface_hub
  - ipykernel
  - ipywidgets
  - jupyter-book>=1.0,<2
  - matplotlib-base
  - pandas
  - papermill
  - pycocotools
  - requests
  - safetensors
  - scikit-image
  - scikit-learn
  - seaborn
  - tqdm
  - umap-learn
  - pip
  - pip:
      - -e .
