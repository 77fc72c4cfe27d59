models_dep = declare_dependency(
  link_with: static_library(
    'models',
    'config.cpp',
    include_directories: '..',
    dependencies: json_dep,
    override_options: glue_options,
  ),
  include_directories: '..',
  dependencies: [json_dep, onednnl_dep],
)
