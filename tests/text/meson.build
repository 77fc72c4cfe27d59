test(
  'text',
  executable(
    'text_test',
    'tokenizer_test.cpp',
    dependencies: [test_dep, json_dep, text_dep],
    override_options: test_options,
  ),
  timeout: 300,
)

text_driver = executable(
  'driver',
  'driver.cpp',
  dependencies: [json_dep, text_dep],
  override_options: cpp_std + ['optimization=1'],
)
foreach script : ['chat_formats', 'gguf_files', 'json_files']
  test(
    'text_' + script,
    python,
    args: [files(script + '.py'), text_driver],
    env: {'TOKENIZERS_PARALLELISM': 'false'},
    suite: slow_if_sanitized,
    timeout: 300,
  )
endforeach
