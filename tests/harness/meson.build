harness_dep = declare_dependency(
  link_with: static_library(
    'harness',
    'library.cpp',
    'program.cpp',
    'run.cpp',
    dependencies: [reference_dep, imports['onednnl.ops'], imports['onednnl.runtime']],
    override_options: cpp_std + ['optimization=1'],
  ),
  dependencies: [reference_dep, onednnl_dep.partial_dependency(links: true, link_args: true)],
)
# The harness asks for more threads than a small machine has cores, and they must not spin.
harness_env = {'OMP_WAIT_POLICY': 'passive'}
