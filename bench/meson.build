bandwidth = static_library(
  'bandwidth',
  'bandwidth.cpp',
  cpp_args: '-march=native',
  dependencies: openmp_dep,
  override_options: cpp_std,
  build_by_default: false,
)
executable(
  'worker',
  'worker.cpp',
  link_with: bandwidth,
  dependencies: models_dep,
  override_options: cpp_std,
  build_by_default: false,
)
