name: onednnl
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Compilers and tools
  - gxx=16.2
  - clangxx=22.1
  - clang-tools=22.1
  - compiler-rt=22.1
  - llvm-openmp=23.1
  - meson=1.12
  - ninja=1.13
  - ccache=4.14
  - cmake=4.4
  - pkg-config=0.29
  - python=3.12
  - ruff=0.16
  - mypy=1.20
  # The library
  - onednn=3.13.*=omp*
  - range-v3=0.12
  - xxhash=0.8
  - libhwy=1.4
  - libboost-headers=1.91
  - nlohmann_json=3.12
  - libzip=1.12
  - cpp-expected=1.3
  # The optional modules and the program
  - libonnx=1.22
  - openmpi=5.0
  - graphviz=14.1
  # Tests and examples
  - catch2=3.16
  - dlpack=1.3
  - mdspan=0.6
  - cli11=2.7
  - indicators=2.3
  - libjpeg-turbo=3.2
  - libpng=1.6
  - libexif=0.6
  - libsndfile=1.2
  - soxr=0.1
  - zlib=1.3
  - pcre2=10.47
  - libutf8proc=2.11
  - huggingface_hub=1.32
  # The headers that the benchmark's worker for ONNX Runtime is compiled with
  - onnxruntime-cpp=1.24=*cpu
  # What the ONNX importer, the tokenizers and the chat formats are compared with
  - pip
  - pip:
      - onnx==1.24.*
      - onnxruntime==1.32.*
      - tokenizers==0.23.*
      - gguf==0.19.*
      - jinja2==3.1.*
