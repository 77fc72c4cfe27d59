soak = executable(
  'soak',
  'soak.cpp',
  include_directories: '..',
  dependencies: onednnl_dep,
  override_options: test_options,
)
test('soak', soak, args: '5', suite: slow_if_sanitized, timeout: 120)
# oneDNN's caches are bounded, and at their usual sizes take some minutes to fill.
test(
  'soak memory',
  soak,
  args: ['120', 'memory'],
  env: {'ONEDNN_PRIMITIVE_CACHE_CAPACITY': '64', 'DNNL_GRAPH_COMPILED_PARTITION_CACHE_CAPACITY': '16'},
  suite: 'slow',
  timeout: 240,
)
