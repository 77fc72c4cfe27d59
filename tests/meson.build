setup = {
  'env': {
    'LSAN_OPTIONS': 'print_suppressions=0:suppressions=' + meson.current_source_dir() / 'support/leaks.txt',
    # Tests run side by side, some with more threads than there are cores, so none may spin.
    'OMP_WAIT_POLICY': 'passive',
  },
  'timeout_multiplier': 3,  # For sanitizers and busy machines.
}
add_test_setup('quick', exclude_suites: 'slow', is_default: not meson.is_subproject(), kwargs: setup)
add_test_setup('full', kwargs: setup)

catch2_dep = dependency(
  'catch2',
  version: '>=3.9',
  default_options: ['tests=false'],
  include_type: 'system',
)
# The same checks, in less code.
quick_compile = ['-DCATCH_CONFIG_FAST_COMPILE']
if 'address' in get_option('b_sanitize') and not gcc
  quick_compile += '-fsanitize-address-outline-instrumentation'
endif
test_dep = declare_dependency(
  compile_args: ['-DONEDNNL_SOURCE_DIR="@0@"'.format(meson.project_source_root()), quick_compile],
  include_directories: '.',
  dependencies: catch2_dep,
  link_with: static_library(
    'test_main',
    'support/main.cpp',
    dependencies: catch2_dep,
    override_options: cpp_std,
  ),
)
# The tests' own code is not optimised: it would take longer to compile than to run.
test_options = cpp_std + ['optimization=0']
# Under sanitizers, the default run is of the library's own tests, the importer's and the models'.
slow_if_sanitized = 'address' in get_option('b_sanitize') ? ['slow'] : []
# Open MPI keeps memory until the process ends, and its patch of mmap breaks the sanitizer's.
mpi_env = {'ASAN_OPTIONS': 'detect_leaks=0', 'OMPI_MCA_memory': '^patcher'}
script_env = {
  'PYTHONPATH': ':'.join(meson.current_source_dir() / 'support', meson.project_source_root() / 'tools'),
}

test('layers', python, args: files('layers/run.py'))
test('primitives', python, args: files('layers/primitives.py'))
if not gcc
  test(
    'lambdas',
    python,
    args: [files('layers/lambdas.py'), meson.global_build_root()],
    depends: all_stamps,
    env: script_env,
    timeout: 300,
  )
  test(
    'files_compile_alone',
    find_program('sh'),
    args: [
      '-c',
      '"$0" "$1" "$2" && ninja -C "$2/files" -k0 --quiet check',
      python.full_path(),
      files('../tools/units.py'),
      meson.global_build_root(),
    ],
    suite: 'slow',
    timeout: 1800,
  )
endif
subdir('consumer')
subdir('docs')
subdir('examples')
subdir('exchange')
subdir('io')
if get_option('fuzz')
  subdir('fuzz')
else
  # Never built: clang-tidy needs a command for the file.
  static_library(
    'fuzz_source',
    ['fuzz/parser.cpp', 'fuzz/tokenizer.cpp', with_onnx ? 'fuzz/model.cpp' : []],
    cpp_args: '-DPARSER=parse_npy',
    dependencies: [imports['onednnl.io'], text_dep, found['text'], with_onnx ? onnx_dep : []],
    override_options: cpp_std,
    build_by_default: false,
  )
endif
subdir('compile_fail')
subdir('twins')
subdir('models')
subdir('reference')
subdir('harness')
if with_onnx
  subdir('onnx')
endif
subdir('runtime')
subdir('process')
subdir('ops')
subdir('graphs')
subdir('devices')
subdir('sycl')
subdir('text')
subdir('train')
subdir('promises')
subdir('soak')
