training_dep = declare_dependency(
  link_with: static_library(
    'training',
    'idx.cpp',
    'report.cpp',
    include_directories: '..',
    dependencies: [dependency('indicators', include_type: 'system'), dependency('zlib')],
    override_options: glue_options,
  ),
  include_directories: '..',
)
