sources = files(
  'accuracy_test.cpp',
  'attention_test.cpp',
  'cases_test.cpp',
  'creation_test.cpp',
  'custom_test.cpp',
  'each_op_test.cpp',
  'kernels_test.cpp',
  'layers_test.cpp',
  'light_kernels_test.cpp',
  'resampling_test.cpp',
  'special_values_test.cpp',
  'typed_test.cpp',
  'workarounds_test.cpp',
)
ops_test = executable(
  'ops_test',
  custom_target(input: sources, output: 'ops_tests.cpp', kwargs: join),
  dependencies: [test_dep, harness_dep, onednnl_dep],
  override_options: test_options,
)
test('ops', ops_test, priority: 1, timeout: 900)
host_is_avx2 = cxx.has_define('__AVX2__', args: '-march=native') and not cxx.has_define('__AVX512F__', args: '-march=native')
foreach cpu, env : narrower_cpus
  if cpu == 'avx2' and host_is_avx2
    continue  # The test above runs the same cases on the same kernels.
  endif
  test('ops_' + cpu, ops_test, args: ['-#', '[#kernels_test]~[.],[vectors]'], env: env, timeout: 900)
  test('stored_weights_' + cpu, io_test, args: '[vectors]', env: env, timeout: 300)
endforeach
# It needs 5 GB of memory.
test('ops_large', ops_test, args: '[large]', suite: 'slow', timeout: 900)

# Where nothing is inlined, a vector that passes through a function of no instruction set is lost.
if 'address' not in get_option('b_sanitize')
  unoptimised = []
  foreach name, layer : packages['onednnl']['layers']
    if name.startswith('simd-')
      unoptimised += custom_target(input: layer['sources'], output: name + '.cpp', kwargs: join)
    endif
  endforeach
  test(
    'ops_unoptimised',
    executable(
      'ops_unoptimised',
      unoptimised,
      objects: ops_test.extract_all_objects(recursive: false),
      include_directories: internal_headers,
      dependencies: [test_dep, harness_dep, hwy_dep],
      override_options: test_options,
      build_by_default: false,
    ),
    suite: 'slow',
    timeout: 900,
  )
endif

invalid_calls = executable(
  'invalid_calls',
  'invalid_calls.cpp',
  dependencies: harness_dep,
  override_options: test_options,
)
test('invalid_calls', invalid_calls, args: ['20000', '0'], timeout: 900)
test('invalid_calls_more', invalid_calls, args: ['80000', '20000'], suite: 'slow', timeout: 900)
