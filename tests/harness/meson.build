late_device = static_library(
  'late_device',
  'late_device.cpp',
  dependencies: imports['onednnl.core'],
  include_directories: [internal_headers, '..'],
  override_options: test_options,
)
gpu_device = static_library(
  'gpu_device',
  'gpu_device.cpp',
  cpp_args: with_opencl ? '-DONEDNNL_OPENCL' : [],
  dependencies: imports[with_opencl ? 'onednnl.generated' : 'onednnl.core'],
  include_directories: '..',
  override_options: test_options,
)
sources = files(
  'library.cpp',
  'program.cpp',
  'run.cpp',
)
harness_dep = declare_dependency(
  link_with: static_library(
    'harness',
    custom_target(input: sources, output: 'harness.cpp', kwargs: join),
    'kernels.cpp',
    dependencies: [
      reference_dep,
      hwy_dep,
      targets_dep,
      imports['onednnl.ops'],
      imports['onednnl.runtime'],
      imports['onednnl.runtime.partitions'],
      imports['onednnl.train'],
    ],
    link_with: [gpu_device, late_device],
    include_directories: internal_headers,
    override_options: cpp_std + ['optimization=1'],
  ),
  dependencies: [reference_dep, onednnl_dep.partial_dependency(links: true, link_args: true)],
)

# The instruction sets that a test can be held to, whatever the host has. A sanitized build has
# kernels for the host's alone.
narrower_cpus = 'address' in get_option('b_sanitize') ? {} : {
  'avx2': {'ONEDNNL_KERNELS': 'avx2', 'ONEDNN_MAX_CPU_ISA': 'AVX2'},
  'baseline': {'ONEDNNL_KERNELS': 'baseline', 'ONEDNN_MAX_CPU_ISA': 'SSE41'},
}
