team = static_library('team', 'team.cpp', dependencies: openmp_dep, override_options: test_options)
test(
  'runtime',
  executable(
    'runtime_test',
    'compile_test.cpp',
    'engine_test.cpp',
    'heap.cpp',
    'memory_test.cpp',
    'no_includes.cpp',
    'precision_test.cpp',
    'runner_test.cpp',
    'state_test.cpp',
    'tensor_test.cpp',
    'threads_test.cpp',
    link_with: team,
    dependencies: [dependency('dl'), test_dep, onednnl_dep],
    override_options: test_options,
  ),
  timeout: 600,
)
