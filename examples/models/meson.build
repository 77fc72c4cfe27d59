config_dep = declare_dependency(
  link_with: static_library(
    'config',
    'config.cpp',
    include_directories: '..',
    dependencies: json_dep,
    override_options: 'address' in get_option('b_sanitize') ? glue_options : support_options,
  ),
  include_directories: '..',
  dependencies: json_dep,
)
models_dep = declare_dependency(dependencies: [config_dep, onednnl_dep])
