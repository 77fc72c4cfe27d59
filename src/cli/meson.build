# The program only hands its arguments to the library, and CLI11 is slow to optimise.
program_options = cpp_std + ['optimization=0']

commands_dep = declare_dependency(
  include_directories: '.',
  link_with: static_library(
    'onednnl-commands',
    'commands.cpp',
    dependencies: onnx_dep,
    override_options: program_options,
  ),
)
onednnl_program = executable(
  'onednnl',
  'main.cpp',
  cpp_args: '-DONEDNNL_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [
    commands_dep,
    dependency('CLI11', include_type: 'system', required: not meson.is_subproject(), disabler: true),
  ],
  override_options: program_options,
  install: true,
)
