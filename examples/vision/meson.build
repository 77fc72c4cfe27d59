sources = files(
  'image.cpp',
  'processor.cpp',
  'resample.cpp',
)
vision_lib = static_library(
  'vision',
  custom_target(input: sources, output: 'vision.cpp', kwargs: join),
  dependencies: [
    dependency('libturbojpeg', version: '>=3.0', include_type: 'system'),
    dependency('libpng', include_type: 'system'),
    dependency('libexif', include_type: 'system'),
    json_dep,
    text_dep,
  ],
  override_options: support_options,
)

# Users write #include "vision/image.hpp".
vision_dep = declare_dependency(link_with: vision_lib, include_directories: '..', dependencies: text_dep)
