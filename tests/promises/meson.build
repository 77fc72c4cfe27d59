stored = meson.current_source_dir() / '0.1/files'
stored_2 = meson.current_source_dir() / '0.2/files'
scratch = meson.current_build_dir() / 'scratch'
promises = {
  'axes': {'release': '0.2'},
  'caches': {'release': '0.2', 'args': scratch / 'caches'},
  'doubles': {'release': '0.2'},
  'engines': {'release': '0.2'},
  'exchange': {'deps': [onednnl_dep, dnnl_dep]},
  'formats': {'release': '0.2', 'args': [stored_2, scratch / 'formats']},
  'models': {},
  'ops': {},
  'partitions': {'release': '0.2', 'deps': [onednnl_dep, dnnl_dep]},
  'resampling': {'release': '0.2'},
  'stored': {'args': stored},
}
if with_onnx and openmpi_dep.found()
  promises += {
    'optional': {'deps': [onnx_dep, mpi_dep], 'args': [stored, meson.current_build_dir() / 'saved']},
  }
endif
if with_onnx
  promises += {'imported': {'release': '0.2', 'deps': onnx_dep, 'args': stored}}
endif
if 'models' in enabled_modules
  promises += {
    'pretrained': {'release': '0.2', 'deps': models_dep, 'args': scratch / 'pretrained'},
    'text': {'release': '0.2', 'deps': text_dep, 'args': scratch / 'text'},
  }
endif
foreach name, promise : promises
  program = executable(
    'promised_' + name,
    promise.get('release', '0.1') / name + '.cpp',
    dependencies: promise.get('deps', onednnl_dep),
    override_options: test_options,
  )
  if name == 'stored'  # The later release wrote the same files with it.
    test('promised_stored_0.2', program, args: stored_2, suite: slow_if_sanitized)
  endif
  test(
    'promised_' + name,
    program,
    args: promise.get('args', []),
    env: name == 'optional' ? mpi_env : {},
    suite: slow_if_sanitized,
  )
endforeach
if with_onnx
  test(
    'promised_program',
    python,
    args: [files('0.1/program.py'), onednnl_program, stored],
    suite: slow_if_sanitized,
  )
endif
test('promises_cover_all', python, args: files('run.py'), env: script_env)
