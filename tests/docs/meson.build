test(
  'docs_compile',
  python,
  args: [files('run.py'), 'blocks', meson.global_build_root()],
  depends: stamps['onednnl'],
  env: script_env,
  timeout: 600,
)
test('readme_shows_first', python, args: [files('run.py'), 'first'], env: script_env)
