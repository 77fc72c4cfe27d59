process_code = static_library(
  'scenarios',
  'scenarios.cpp',
  dependencies: [onednnl_dep, dnnl_dep],
  override_options: test_options,
)
scenarios = executable('scenarios', link_whole: process_code, link_with: team)
foreach name : [
  'changing_threads',
  'exit_on_another_thread',
  'floating_point_mode',
  'fork_after_call',
  'fork_during_calls',
  'one_thread',
  'onednn_caches_off',
  'onednn_caches_on',
  'static_destructor',
  'thread_local_destructor',
  'worker_at_exit',
]
  test('process ' + name, scenarios, args: name, env: {'OMP_NUM_THREADS': '2'}, timeout: 60)
endforeach
# Only LLVM's runtime, which the clang build links, reads the last.
foreach setting : [
  'OMP_THREAD_LIMIT=1',
  'OMP_THREAD_LIMIT=3',
  'OMP_DYNAMIC=true',
  'OMP_MAX_ACTIVE_LEVELS=0',
  'KMP_DEVICE_THREAD_LIMIT=2',
]
  test('process ' + setting, scenarios, args: 'few_threads', env: [setting], timeout: 60)
endforeach

plugin = shared_module('plugin', link_whole: process_code, link_with: team)
plugin_host = executable(
  'plugin_host',
  'plugin_host.cpp',
  dependencies: [dl_dep, dependency('threads')],
  override_options: test_options,
)
foreach thread : ['main', 'worker']
  test('process dlclose on ' + thread, plugin_host, args: [plugin, thread], timeout: 60)
endforeach
