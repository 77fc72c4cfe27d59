test(
  'examples',
  executable(
    'examples_test',
    'tokenizer_test.cpp',
    'vision_test.cpp',
    dependencies: [test_dep, json_dep, text_dep, vision_dep],
    override_options: test_options,
  ),
  timeout: 300,
)

test(
  'example_programs',
  python,
  args: [files('programs.py'), [example_programs['classify'], example_programs['embed'], example_programs['generate']]],
  timeout: 600,
)
