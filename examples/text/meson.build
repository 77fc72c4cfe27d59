sources = files(
  'added_tokens.cpp',
  'bpe.cpp',
  'byte_level.cpp',
  'chat.cpp',
  'normalizers.cpp',
  'pre_tokenizers.cpp',
  'read.cpp',
  'regex.cpp',
  'settings.cpp',
  'tokenizer.cpp',
  'unicode.cpp',
  'word_piece.cpp',
)
text_lib = static_library(
  'text',
  custom_target(input: sources, output: 'text.cpp', kwargs: join),
  dependencies: [
    dependency('libpcre2-8', version: '>=10.40', include_type: 'system'),
    dependency('libutf8proc', include_type: 'system'),
    config_dep,
  ],
  override_options: support_options,
)

# Users write #include "text/tokenizer.hpp".
text_dep = declare_dependency(link_with: text_lib, dependencies: config_dep)
