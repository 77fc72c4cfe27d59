sources = files(
  'resnet_test.cpp',
  'transformers_test.cpp',
)
test(
  'models',
  executable(
    'models_test',
    custom_target(input: sources, output: 'models_tests.cpp', kwargs: join),
    dependencies: [test_dep, examples_dep, vision_dep],
    override_options: test_options,
  ),
  timeout: 600,
)
