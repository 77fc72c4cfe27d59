test(
  'models',
  executable(
    'models_test',
    'resnet_test.cpp',
    'transformers_test.cpp',
    dependencies: [test_dep, models_dep, vision_dep],
    override_options: test_options,
  ),
  suite: slow_if_sanitized,
  timeout: 600,
)
