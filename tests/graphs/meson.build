generator = static_library(
  'generator',
  'generator.cpp',
  dependencies: harness_dep,
  override_options: test_options,
)
programs = {}
foreach name : ['gradients', 'random_graphs', 'unguarded']
  programs += {
    name: executable(
      name,
      name + '.cpp',
      link_with: generator,
      dependencies: harness_dep,
      override_options: test_options,
    ),
  }
endforeach

test('gradients', programs['gradients'], timeout: 600)
test('graphs', programs['random_graphs'], args: ['1000', '0'], timeout: 600)
test(
  'graphs_avx2',
  programs['random_graphs'],
  args: ['1000', '1000'],
  env: {'ONEDNN_MAX_CPU_ISA': 'AVX2'},
  suite: slow_if_sanitized,
  timeout: 600,
)
# It provokes oneDNN's faults on purpose, in a process for each graph, which suits no sanitizer.
if not get_option('b_sanitize').contains('address')
  test('graphs_unguarded', programs['unguarded'], timeout: 600)
endif
