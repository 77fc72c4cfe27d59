corpus = custom_target(
  'corpus',
  output: 'corpus',
  command: [python, files('seeds.py'), '@OUTPUT@'],
  build_by_default: true,
)
fuzzers = []
foreach format : ['safetensors', 'npy', 'npz']
  fuzzers += executable(
    'fuzz_' + format,
    'parser.cpp',
    cpp_args: '-DPARSER=parse_' + format,
    link_args: '-fsanitize=fuzzer',
    link_with: onednnl_lib,
    dependencies: imports['onednnl.io'],
    override_options: cpp_std,
  )
endforeach
if with_onnx
  fuzzers += executable(
    'fuzz_onnx',
    'model.cpp',
    link_args: '-fsanitize=fuzzer',
    dependencies: onnx_dep,
    override_options: cpp_std,
  )
endif
alias_target('fuzzers', corpus, fuzzers)
