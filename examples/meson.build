# Code that only hands work to the library is not optimised: that would take longer than it runs.
glue_options = cpp_std + ['optimization=0']
support_options = cpp_std + ['optimization=1']

subdir('models')
subdir('text')
subdir('training')
subdir('vision')

command_line = static_library(
  'command_line',
  'command_line.cpp',
  dependencies: dependency('CLI11', include_type: 'system'),
  override_options: glue_options,
)

executable('first', 'first.cpp', dependencies: onednnl_dep, override_options: glue_options)
# Users build it by its own files. This gives the linter a command for it.
executable(
  'starter-program',
  'starter/main.cpp',
  dependencies: onednnl_dep,
  override_options: glue_options,
  build_by_default: false,
)
sndfile_dep = dependency('sndfile', include_type: 'system')
example_programs = []
supports = {
  'classify': vision_dep,
  'embed': text_dep,
  'finetune': [training_dep, vision_dep],
  'generate': text_dep,
  'partitions': vision_dep,
  'train': training_dep,
  'transcribe': [sndfile_dep, text_dep],
}
if is_variable('onnx_dep')
  supports += {'vad': [sndfile_dep, onnx_dep]}
endif
foreach name, support : supports
  example_programs += executable(
    name,
    name + '.cpp',
    link_with: command_line,
    dependencies: [models_dep, support],
    override_options: glue_options,
  )
endforeach
