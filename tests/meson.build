test_dep = declare_dependency(
  compile_args: '-DONEDNNL_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  include_directories: '.',
  dependencies: dependency('catch2-with-main', include_type: 'system'),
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
