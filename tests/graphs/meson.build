generator = static_library(
  'generator',
  'generator.cpp',
  dependencies: harness_dep,
  override_options: test_options,
)
programs = {}
foreach name : ['gradients', 'long_axes', 'random_graphs', 'unguarded']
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
test('graphs', programs['random_graphs'], args: ['800', '0'], timeout: 600)
late = {'ONEDNNL_DEVICE': 'late'}
test('gradients_late', programs['gradients'], args: ['30', '5000', '2'], env: late, timeout: 600)
test('graphs_late', programs['random_graphs'], args: ['150', '5000'], env: late, timeout: 600)
test('long_axes', programs['long_axes'], args: ['2', '0'], suite: slow_if_sanitized, timeout: 600)
test('long_axes_more', programs['long_axes'], args: ['2', '2'], suite: 'slow', timeout: 600)
first = 1
foreach cpu, env : narrower_cpus
  test('graphs_' + cpu, programs['random_graphs'], args: ['400', f'@first@000'], env: env, timeout: 600)
  test('long_axes_' + cpu, programs['long_axes'], args: ['2', f'@first@000'], env: env, timeout: 600)
  first += 1
endforeach
# It provokes oneDNN's faults on purpose, in a process for each graph, which suits no sanitizer.
if not get_option('b_sanitize').contains('address')
  test('graphs_unguarded', programs['unguarded'], timeout: 600)
endif
