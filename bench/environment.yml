name: onednnl-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - pip
  - pip:
      - gguf==0.*
      - onnx==1.24.*
      - onnxruntime==1.32.*
      - pillow==12.*
      - transformers==5.27.*
