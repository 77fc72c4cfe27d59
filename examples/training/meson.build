sources = files(
  'idx.cpp',
  'report.cpp',
)
training_dep = declare_dependency(
  link_with: static_library(
    'training',
    custom_target(input: sources, output: 'training.cpp', kwargs: join),
    include_directories: '..',
    dependencies: [dependency('indicators', include_type: 'system'), dependency('zlib')],
    override_options: glue_options,
  ),
  include_directories: '..',
)
