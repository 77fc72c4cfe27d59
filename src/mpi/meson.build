mpi_lib = static_library(
  'onednnl-mpi',
  'ranks.cpp',
  objects: public_objects['onednnl.mpi'],
  link_with: onednnl_lib,
  dependencies: [imports['onednnl.mpi.ranks'], imports['onednnl.io'], imports['onednnl.train'], openmpi_dep],
  cpp_args: '-DOMPI_SKIP_MPICXX',
  override_options: cpp_std,
  install: installable,
)
implementations += {'onednnl.mpi': mpi_lib.extract_objects('ranks.cpp')}
mpi_dep = declare_dependency(link_with: mpi_lib, dependencies: [imports['onednnl.mpi'], onednnl_dep])
meson.override_dependency('onednnl-mpi', declare_dependency(dependencies: [standard_dep, mpi_dep]))
