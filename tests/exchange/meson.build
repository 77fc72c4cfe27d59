sources = files(
  'descriptor_test.cpp',
  'dlpack_test.cpp',
  'kernel_names_test.cpp',
  'mdspan_test.cpp',
  'onednn_test.cpp',
  'partitions_test.cpp',
  'statuses_test.cpp',
)
test(
  'exchange',
  executable(
    'exchange_test',
    custom_target(input: sources, output: 'exchange_tests.cpp', kwargs: join),
    dependencies: [test_dep, onednnl_dep, dnnl_dep],
    override_options: test_options,
  ),
  timeout: 300,
)
