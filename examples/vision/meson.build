vision_lib = static_library(
  'vision',
  'image.cpp',
  'processor.cpp',
  'resample.cpp',
  dependencies: [
    dependency('libturbojpeg', version: '>=3.0', include_type: 'system'),
    dependency('libpng', include_type: 'system'),
    dependency('libexif', include_type: 'system'),
    config_dep,
  ],
  override_options: support_options,
)

# Users write #include "vision/image.hpp".
vision_dep = declare_dependency(link_with: vision_lib, dependencies: config_dep)
