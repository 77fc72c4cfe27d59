test(
  'io',
  executable(
    'io_test',
    'keys_test.cpp',
    'numpy_test.cpp',
    'safetensors_test.cpp',
    'settings_test.cpp',
    dependencies: [test_dep, onednnl_dep, json_dep, dependency('zlib', include_type: 'system')],
    override_options: test_options,
  ),
  timeout: 300,
)
