corpus = custom_target(
  'corpus',
  output: 'corpus',
  command: [python, files('seeds.py'), '@OUTPUT@'],
  depend_files: 'tokenizer_seeds.py',
  build_by_default: true,
)
fuzzers = []
foreach format : ['safetensors', 'npy', 'npz', 'gguf']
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
foreach name, args : 'text' in enabled_modules ? {'tokenizer': [], 'gguf_tokenizer': '-DGGUF'} : {}
  fuzzers += executable(
    'fuzz_' + name,
    'tokenizer.cpp',
    cpp_args: args,
    link_args: '-fsanitize=fuzzer',
    dependencies: [text_dep, found['text']],
    override_options: test_options,
  )
endforeach
alias_target('fuzzers', corpus, fuzzers)
