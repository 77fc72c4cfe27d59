test(
  'models',
  executable(
    'models_test',
    'resnet_test.cpp',
    'transformers_test.cpp',
    dependencies: [test_dep, models_dep, vision_dep],
    override_options: test_options,
  ),
  timeout: 600,
)
