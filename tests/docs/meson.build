test(
  'docs_compile',
  python,
  args: [files('run.py'), 'blocks', meson.global_build_root()],
  depends: all_stamps,
  env: script_env,
  suite: slow_if_sanitized,
  timeout: 600,
)
foreach name : ['first', 'links', 'reference']
  test('docs_' + name, python, args: [files('run.py'), name], env: script_env)
endforeach
if not gcc
  test(
    'docs_names',
    python,
    args: [files('run.py'), 'names', meson.global_build_root()],
    depends: all_stamps,
    env: script_env,
  )
endif
