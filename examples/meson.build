# Code that only hands work to the library is not optimised: that would take longer than it runs.
glue_options = cpp_std + ['optimization=0']
support_options = cpp_std + ['optimization=1']

examples_dep = declare_dependency(include_directories: '.', dependencies: models_dep)
subdir('training')
subdir('vision')

command_line = static_library(
  'command_line',
  'command_line.cpp',
  dependencies: dependency('CLI11', include_type: 'system'),
  override_options: glue_options,
)

executable('first', 'first.cpp', dependencies: onednnl_dep, override_options: glue_options)
# Users build these by their own files. This gives the linter a command for each.
foreach name, dep : {'chat': models_dep, 'starter': onednnl_dep}
  executable(
    name + '-program',
    name / 'main.cpp',
    dependencies: dep,
    override_options: glue_options,
    build_by_default: false,
  )
endforeach
sound_deps = [dependency('sndfile', include_type: 'system'), dependency('soxr', include_type: 'system')]
example_programs = []
supports = {
  'classify': vision_dep,
  'embed': [],
  'finetune': [training_dep, vision_dep],
  'generate': [],
  'partitions': vision_dep,
  'train': training_dep,
  'transcribe': sound_deps,
}
if is_variable('onnx_dep')
  supports += {'vad': [sound_deps, onnx_dep]}
endif
foreach name, support : supports
  example_programs += executable(
    name,
    name + '.cpp',
    link_with: command_line,
    dependencies: [examples_dep, support],
    override_options: glue_options,
  )
endforeach
