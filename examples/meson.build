subdir('models')
subdir('text')
subdir('vision')

cli_dep = dependency('CLI11', include_type: 'system')

first_example = executable('first', 'first.cpp', dependencies: onednnl_dep, override_options: cpp_std)
example_programs = {}
foreach name, support : {'classify': vision_dep, 'embed': text_dep, 'generate': text_dep}
  example_programs += {
    name: executable(
      name,
      name + '.cpp',
      dependencies: [cli_dep, models_dep, support],
      override_options: cpp_std + ['optimization=1'],
    ),
  }
endforeach
