add_test_setup('quick', exclude_suites: 'slow', is_default: not meson.is_subproject())
add_test_setup('full')

catch2_dep = dependency('catch2', version: '>=3.9', include_type: 'system')
test_dep = declare_dependency(
  compile_args: '-DONEDNNL_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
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

subdir('examples')
subdir('exchange')
subdir('io')
if get_option('fuzz')
  subdir('fuzz')
endif
subdir('compile_fail')
subdir('models')
subdir('runtime')
