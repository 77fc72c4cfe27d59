sources = files(
  'axes_test.cpp',
  'choice_test.cpp',
  'compile_test.cpp',
  'encoded_test.cpp',
  'engine_test.cpp',
  'layout_test.cpp',
  'memory_test.cpp',
  'patterns_test.cpp',
  'precision_test.cpp',
  'runner_test.cpp',
  'state_test.cpp',
  'tensor_test.cpp',
  'threads_test.cpp',
)
team = static_library('team', 'team.cpp', dependencies: openmp_dep, override_options: test_options)
runtime_test = executable(
  'runtime_test',
  custom_target(input: sources, output: 'runtime_tests.cpp', kwargs: join),
  'heap.cpp',
  'no_includes.cpp',
  link_with: [late_device, team],
  dependencies: [dependency('dl'), test_dep, onednnl_dep],
  override_options: test_options,
)
test('runtime', runtime_test, timeout: 600)
test('runtime_avx', runtime_test, args: '[avx]', env: {'ONEDNN_MAX_CPU_ISA': 'AVX'})
# It takes the place of a function of oneDNN's, and so is a program of its own.
features_test = executable(
  'features_test',
  'features_test.cpp',
  dependencies: [
    test_dep,
    dnnl_dep,
    imports['onednnl.ops'],
    onednnl_dep.partial_dependency(links: true, link_args: true),
  ],
  override_options: test_options,
)
foreach cpu : host_machine.cpu_family() == 'x86_64' ? ['sse41', 'bf16', 'amx'] : []
  test('features_' + cpu, features_test, args: f'[@cpu@]', suite: slow_if_sanitized)
endforeach
