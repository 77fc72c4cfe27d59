sources = files('engine_test.cpp', 'moving_test.cpp', 'queue_test.cpp', 'serving_test.cpp')
devices_deps = [test_dep, onednnl_dep]
apart = []
if with_opencl
  apart += files('opencl_test.cpp')
  devices_deps += [opencl_dep, imports['onednnl.generated']]
endif
if with_cuda
  apart += custom_target(
    input: files('cuda/engine_test.cpp', 'cuda/toolkit_test.cpp'),
    output: 'cuda_tests.cpp',
    kwargs: join,
  )
  devices_deps += [cuda_dep, imports['onednnl.cuda'], imports['onednnl.ops']]
endif
devices_test = executable(
  'devices_test',
  custom_target(input: sources, output: 'devices_tests.cpp', kwargs: join),
  apart,
  link_with: [gpu_device, late_device],
  dependencies: devices_deps,
  override_options: test_options,
)
test('devices_late', devices_test, args: '~[driver]~[opencl]~[cuda]~[toolkit]')

# The drivers keep memory until the process ends.
driver_env = {'ASAN_OPTIONS': 'detect_leaks=0'} + script_env
kernel_cache = meson.project_build_root() / 'opencl-kernels'
skipped = {}  # For each test that this build lacks, why.

# Nearly all of these tests' time goes into building programs, so each run has a part of them, and
# --full the rest. A row has the program, its arguments, and whether it is of the rest.
runs = {
  'engine': [devices_test, ['~[late]~[toolkit]~[cuda]'], false],
  'each_op_once': [ops_test, ['[once]'], false],
  'graphs': [programs['random_graphs'], ['6', '0'], false],
  'gradients': [programs['gradients'], ['2', '0', '0'], false],
  'ops': [ops_test, ['~[cpu]~[.]'], true],
  'graphs_more': [programs['random_graphs'], ['994', '6'], true],
  'gradients_more': [programs['gradients'], [], true],
  'long_axes': [programs['long_axes'], ['1', '0'], true],
}
if with_onnx
  script = files('../onnx/node_suite.py')
  runs += {
    'onnx_nodes': [python, [script, onnx_runner, '80'], false],
    'onnx_nodes_more': [python, [script, onnx_runner], true],
    'programs': [python, [files('programs.py'), meson.project_build_root()], false],
    'training': [python, [files('programs.py'), meson.project_build_root(), 'train'], true],
  }
endif

if with_opencl
  opencl_env = driver_env + {
    'ONEDNNL_DEVICE': 'opencl',
    'POCL_CACHE_DIR': kernel_cache,
    'POCL_LEAVE_KERNEL_COMPILER_TEMP_FILES': '1',  # Their sources, for NVRTC.
  }
  foreach name, row : runs
    if slow_if_sanitized.length() > 0 and name != 'engine'
      continue  # No sanitizer sees into a kernel.
    endif
    test(
      'opencl_' + name,
      row[0],
      args: row[1],
      env: opencl_env,
      depends: name in ['programs', 'training'] ? example_programs + onednnl_program : [],
      suite: ['opencl'] + (row[2] ? ['slow'] : slow_if_sanitized),
      priority: 2,
      timeout: row[2] ? 1800 : 300,
    )
  endforeach
  if slow_if_sanitized.length() == 0
    test(
      'opencl_long_indices',
      devices_test,
      args: '[families]',
      env: opencl_env + {'ONEDNNL_LONG_INDICES': '1'},
      suite: ['opencl', 'slow'],
      timeout: 300,
    )
    oclgrind = [files('oclgrind.py'), devices_test]
    test('oclgrind', python, args: [oclgrind, '[families],*fail*,a late fault*'], timeout: 120)
    test('oclgrind_more', python, args: [oclgrind, 'quantized*,*trains*,[serving]'], suite: 'slow', timeout: 600)
  endif
else
  skipped += {'opencl': 'the build has no OpenCL headers'}
endif

if with_cuda
  simulator = shared_library(
    'simulator',
    custom_target(
      input: files('cuda/simulated_driver.cpp', 'cuda/simulated_libraries.cpp'),
      output: 'simulator.cpp',
      kwargs: join,
    ),
    dependencies: [cuda_dep, dl_dep],
    include_directories: 'cuda',
    override_options: cpp_std + ['optimization=1', 'b_sanitize=none'],
  )
  cuda_major = cxx.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', dependencies: cuda_dep).to_int() / 1000
  simulated = custom_target(
    input: simulator,
    output: 'simulated',
    command: [
      'sh',
      '-c',
      'to=$1 && shift && mkdir -p "$to" && for name; do ln -sf "../${0##*/}" "$to/$name"; done',
      '@INPUT@',
      '@OUTPUT@',
      ['libcuda.so.1', f'libnvrtc.so.@cuda_major@', f'libcublasLt.so.@cuda_major@', 'libcudnn.so.9'],
    ],
  )
  compile_all = executable(
    'compile_all',
    'cuda/compile_all.cpp',
    dependencies: [imports['onednnl.cuda'], onednnl_dep.partial_dependency(links: true, link_args: true), dependency('threads')],
    override_options: test_options,
  )
  test('cuda_toolkit', devices_test, args: '[toolkit]', env: driver_env, suite: slow_if_sanitized, timeout: 120)
  if with_opencl and slow_if_sanitized.length() == 0
    # It starts when all the others have ended.
    test('cuda_compiles', compile_all, args: kernel_cache, is_parallel: false, priority: -1, timeout: 1200)
  endif
  foreach name, row : {
    'engine': [devices_test, ['~[late]~[toolkit]~[opencl]'], false],
    'each_op_once': [ops_test, ['[once]'], true],
    'graphs': [programs['random_graphs'], ['100', '0'], true],
  }
    test(
      'cuda_simulated_' + name,
      row[0],
      args: row[1],
      env: driver_env + {'ONEDNNL_DEVICE': 'cuda', 'LD_LIBRARY_PATH': simulated.full_path()},
      depends: simulated,
      suite: row[2] ? ['slow'] : slow_if_sanitized,
      timeout: 300,
    )
  endforeach
else
  foreach name : ['cuda_toolkit', 'cuda_compiles', 'cuda_simulated']
    skipped += {name: 'the CUDA toolkit with cuDNN is not installed'}
  endforeach
endif

foreach name, reason : skipped
  test(name, find_program('sh'), args: ['-c', 'echo "skipped: $0"; exit 77', reason], suite: slow_if_sanitized)
endforeach
