onnx_runner = executable(
  'onnx_runner',
  'runner.cpp',
  '../harness/kernels.cpp',
  dependencies: [commands_dep, hwy_dep, targets_dep],
  include_directories: [internal_headers, '..'],
  override_options: test_options,
)
scripts = {
  'node_suite': onnx_runner,
  'graphs': onnx_runner,
  'control': onnx_runner,
  'microsoft': onnx_runner,
  'quantized': onnx_runner,
  'exactness': onnx_runner,
  'differential': onnx_runner,
  'program': onednnl_program,
}
foreach name, program : scripts
  test(
    'onnx_' + name,
    python,
    args: [files(name + '.py'), program],
    suite: name == 'node_suite' ? slow_if_sanitized : [],
    timeout: 300,
  )
endforeach
foreach cpu, env : narrower_cpus
  test('onnx_quantized_' + cpu, python, args: [files('quantized.py'), onnx_runner], env: env)
endforeach

api_models = custom_target(
  input: 'api_models.py',
  output: [
    'affine.onnx',
    'decoder.onnx',
    'doubling.onnx',
    'masked.onnx',
    'noise.onnx',
    'pair.onnx',
    'positive.onnx',
    'reshape.onnx',
    'unknown.onnx',
  ],
  command: [python, '@INPUT@', '@OUTDIR@'],
  depend_files: 'support.py',
  build_by_default: false,
)
test(
  'onnx_api',
  executable(
    'onnx_api_test',
    'api_test.cpp',
    dependencies: [test_dep, onnx_dep],
    override_options: test_options,
  ),
  depends: api_models,
  workdir: meson.current_build_dir(),
)
