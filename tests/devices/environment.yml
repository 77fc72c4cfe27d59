# What the OpenCL engine is built with, and a device for it that needs no GPU.
name: onednnl-devices
channels:
  - conda-forge
  - nodefaults
dependencies:
  - opencl-headers=2025.06
  - ocl-icd=2.3
  - pocl-cpu=7.1
  - patchelf=0.17  # For ./dev bundle.
