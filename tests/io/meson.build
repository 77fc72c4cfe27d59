sources = files(
  'gguf_test.cpp',
  'halves_test.cpp',
  'keys_test.cpp',
  'numpy_test.cpp',
  'safetensors_test.cpp',
  'settings_test.cpp',
)
io_test = executable(
  'io_test',
  custom_target(input: sources, output: 'io_tests.cpp', kwargs: join),
  dependencies: [test_dep, onednnl_dep, json_dep, dependency('zlib', include_type: 'system')],
  override_options: test_options,
)
test('io', io_test, timeout: 300)
