compiler = []
foreach word : cxx.cmd_array()
  compiler += fs.name(word) == 'ccache' ? [] : word  # CMake would take it for the compiler.
endforeach
consumer_env = {'CXX': ' '.join(compiler), 'ONEDNNL_BUILD': meson.project_build_root()}

# Each of these builds the whole library again, but for the one in the default run.
consumers = [['c++20', 'wrap'], ['c++23', 'wrap'], [gcc ? 'c++23' : 'c++20', 'installed']]
if gcc
  consumers += [['c++20', 'quick'], ['c++20', 'dist']]
endif
foreach arguments : consumers
  name = 'consumer_' + '_'.join(arguments)
  test(
    name,
    python,
    args: [files('run.py'), meson.current_build_dir() / name, arguments],
    env: consumer_env,
    suite: 'quick' in arguments ? [] : 'slow',
    depends: onednnl_lib,
    priority: 1,
    timeout: 3600,
  )
endforeach
test(
  'old_tools_are_named',
  python,
  args: files('old_tools.py'),
  env: consumer_env,
  suite: slow_if_sanitized,
)

# The same program in this build, whose command also serves clang-tidy and the test of the docs.
test(
  'consumer_in_tree',
  executable('app_in_tree', 'app/main.cpp', dependencies: onednnl_dep, override_options: test_options),
)
# Never built here: clang-tidy needs a command for the module that CMake builds.
static_library(
  'own_module',
  'app/own.cppm',
  dependencies: imports['onednnl'],
  override_options: test_options,
  build_by_default: false,
)
