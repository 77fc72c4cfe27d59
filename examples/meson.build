subdir('models')
subdir('text')
subdir('vision')

cli_dep = dependency('CLI11', include_type: 'system')

first_example = executable('first', 'first.cpp', dependencies: onednnl_dep, override_options: cpp_std)
classify_example = executable(
  'classify',
  'classify.cpp',
  dependencies: [cli_dep, models_dep, vision_dep],
  override_options: cpp_std,
)
