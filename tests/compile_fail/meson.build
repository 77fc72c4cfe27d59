# Building this checks the result types, and gives run.py a command to replay.
typed_code = static_library(
  'typed_code',
  'axes.cpp',
  'cases.cpp',
  'named_types.cpp',
  'result_types.cpp',
  dependencies: imports['onednnl.text'],
  override_options: test_options,
)
foreach name : ['axes', 'cases']
  test(
    'compile_fail_' + name,
    python,
    args: [files('run.py'), meson.global_build_root(), name + '.cpp'],
    depends: typed_code,
    env: script_env,
    # The default run has these under clang, which is quicker.
    suite: gcc and name == 'cases' ? ['slow'] : [],
    timeout: 300,
  )
endforeach
