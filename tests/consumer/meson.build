# Each of these builds the whole library again, so only one is in the default run.
foreach std : ['c++20', 'c++23']
  test(
    'consumer_' + std,
    python,
    args: [files('run.py'), meson.current_build_dir() / std, std],
    env: {'CXX': ' '.join(cxx.cmd_array())},
    suite: gcc and std == 'c++20' ? [] : 'slow',
    is_parallel: false,
    timeout: 3600,
  )
endforeach

# The same program in this build, whose command also serves clang-tidy and the test of the docs.
test(
  'consumer_in_tree',
  executable('app_in_tree', 'app/main.cpp', dependencies: onednnl_dep, override_options: test_options),
)
