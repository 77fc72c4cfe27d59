sources = files(
  'array.cpp',
  'draw.cpp',
  'elementwise.cpp',
  'losses.cpp',
  'op.cpp',
  'precision.cpp',
  'products.cpp',
  'reductions.cpp',
  'shaping.cpp',
  'spatial.cpp',
  'text.cpp',
)
# Unlike the tests it is optimised, because it runs for longer than it takes to compile.
reference_dep = declare_dependency(
  include_directories: '..',
  link_with: static_library(
    'reference',
    custom_target(input: sources, output: 'reference.cpp', kwargs: join),
    include_directories: '..',
    override_options: cpp_std + ['optimization=1', 'b_sanitize=none'],
  ),
)

executable(
  'print_calls',
  'print_calls.cpp',
  dependencies: reference_dep,
  override_options: test_options,
  build_by_default: false,
)

test(
  'reference',
  executable(
    'reference_test',
    'reference_test.cpp',
    dependencies: [test_dep, reference_dep],
    override_options: test_options,
  ),
)
