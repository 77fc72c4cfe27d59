sources = files(
  'resnet_test.cpp',
  'transformers_test.cpp',
  'generation_test.cpp',
)
test(
  'models',
  executable(
    'models_test',
    custom_target(input: sources, output: 'models_tests.cpp', kwargs: join),
    dependencies: [test_dep, examples_dep, vision_dep],
    override_options: test_options,
  ),
  suite: slow_if_sanitized,
  timeout: 600,
)

serve = executable('serve', 'serve.cpp', dependencies: [json_dep, models_dep], override_options: test_options)
foreach part : ['small', 'whisper']
  test(
    'families_' + part,
    python,
    args: [files('families.py'), serve, part],
    env: {'PYTHONPATH': meson.project_source_root() / 'tests/examples'},
    suite: part == 'small' ? [] : slow_if_sanitized,
    timeout: 300,
  )
endforeach
