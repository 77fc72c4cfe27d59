harness_dep = declare_dependency(
  link_with: static_library(
    'harness',
    'library.cpp',
    'program.cpp',
    'run.cpp',
    dependencies: [reference_dep, imports['onednnl.ops'], imports['onednnl.runtime'], imports['onednnl.train']],
    override_options: cpp_std + ['optimization=1'],
  ),
  dependencies: [reference_dep, onednnl_dep.partial_dependency(links: true, link_args: true)],
)
