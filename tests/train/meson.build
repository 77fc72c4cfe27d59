sources = files(
  'grad_test.cpp',
  'lora_test.cpp',
  'pytorch_test.cpp',
  'state_test.cpp',
)
test(
  'train',
  executable(
    'train_test',
    custom_target(input: sources, output: 'train_tests.cpp', kwargs: join),
    dependencies: [test_dep, onednnl_dep],
    override_options: test_options,
  ),
  timeout: 600,
)

if openmpi_dep.found()
  ranks = executable(
    'ranks',
    'ranks.cpp',
    dependencies: [mpi_dep, openmpi_dep],
    cpp_args: '-DOMPI_SKIP_MPICXX',
    override_options: test_options,
  )
  test(
    'ranks',
    python,
    args: [files('ranks.py'), find_program('mpirun').full_path(), ranks],
    env: mpi_env,
    suite: slow_if_sanitized,
    timeout: 300,
  )
endif
