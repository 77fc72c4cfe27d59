generator = static_library(
  'generator',
  'generator.cpp',
  dependencies: harness_dep,
  override_options: test_options,
)
programs = {}
foreach name : ['random_graphs', 'unguarded']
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

test('graphs', programs['random_graphs'], args: ['1000', '0'], env: harness_env, timeout: 600)
test(
  'graphs_avx2',
  programs['random_graphs'],
  args: ['1000', '1000'],
  env: harness_env + {'ONEDNN_MAX_CPU_ISA': 'AVX2'},
  timeout: 600,
)
# It provokes oneDNN's faults on purpose, in a process for each graph, which suits no sanitizer.
if not get_option('b_sanitize').contains('address')
  test('graphs_unguarded', programs['unguarded'], env: harness_env, timeout: 600)
endif
