name: onednnl-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - torchvision=0.28
  - matplotlib-base=3.11
  - pip
  - pip:
      - ctranslate2==4.*
      - gguf==0.*
      # It builds llama.cpp for this CPU. conda-forge's has no AVX, and is several times slower.
      - llama-cpp-python==0.3.38
      - nncf==3.4.*
      - onnx==1.24.*
      - onnxruntime==1.32.*
      - onnxruntime-genai==0.18.*
      - onnxscript==0.7.*
      - openvino==2026.5.*
      - pillow==12.*
      # This builds whisper.cpp for this CPU too.
      - --no-binary=pywhispercpp
      - pywhispercpp==1.5.*
      - soundfile==0.*
      - timm==1.0.*  # DETR's backbone.
      - transformers==5.27.*
