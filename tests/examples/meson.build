test(
  'examples',
  executable(
    'examples_test',
    'vision_test.cpp',
    dependencies: [test_dep, json_dep, vision_dep],
    override_options: test_options,
  ),
  suite: slow_if_sanitized,
  timeout: 300,
)

test(
  'example_programs',
  python,
  args: [files('programs.py'), meson.project_build_root() / 'examples'],
  depends: example_programs,
  env: script_env,
  suite: slow_if_sanitized,
  timeout: 600,
)

test(
  'example_settings',
  python,
  args: [files('settings.py'), meson.project_build_root() / 'examples'],
  depends: example_programs,
  suite: slow_if_sanitized,
  timeout: 300,
)

test(
  'example_transcribe',
  python,
  args: [files('transcribe.py'), meson.project_build_root() / 'examples/transcribe'],
  depends: example_programs,
  suite: slow_if_sanitized,
)

if with_onnx
  test(
    'example_vad',
    python,
    args: [files('vad.py'), meson.project_build_root() / 'examples/vad'],
    depends: example_programs,
    suite: slow_if_sanitized,
  )
endif
