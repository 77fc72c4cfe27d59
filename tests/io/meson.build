sources = files(
  'keys_test.cpp',
  'numpy_test.cpp',
  'safetensors_test.cpp',
  'settings_test.cpp',
)
test(
  'io',
  executable(
    'io_test',
    custom_target(input: sources, output: 'io_tests.cpp', kwargs: join),
    dependencies: [test_dep, onednnl_dep, json_dep, dependency('zlib', include_type: 'system')],
    override_options: test_options,
  ),
  timeout: 300,
)
