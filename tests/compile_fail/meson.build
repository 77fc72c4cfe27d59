# Building this checks the result types, and gives run.py a command to replay.
typed_code = static_library(
  'typed_code',
  'cases.cpp',
  'result_types.cpp',
  dependencies: imports['onednnl.text'],
  override_options: test_options,
)
test(
  'compile_fail',
  python,
  args: [files('run.py'), meson.global_build_root()],
  depends: typed_code,
  env: script_env,
  suite: gcc ? ['slow'] : [],  # The default run has it under clang, which is quicker.
  timeout: 300,
)
