import_options = cpp_std + brief

onnx_reader = static_library(
  'onednnl-onnx-proto',
  'proto.cpp',
  dependencies: [imports['onednnl.onnx.importer'], libonnx_dep],
  override_options: import_options,
)
importer_sources = files(
  'apply.cpp',
  'elementwise.cpp',
  'files.cpp',
  'indexing.cpp',
  'norms.cpp',
  'operands.cpp',
  'order.cpp',
  'products.cpp',
  'quantized.cpp',
  'recurrent.cpp',
  'reductions.cpp',
  'resize.cpp',
  'shaping.cpp',
  'signature.cpp',
  'spatial.cpp',
  'transformer.cpp',
)
onnx_importers = static_library(
  'onednnl-onnx-importers',
  custom_target(input: importer_sources, output: 'importers.cpp', kwargs: join),
  dependencies: [imports['onednnl.onnx.importer'], imports['onednnl.runtime']],
  override_options: import_options,
)
implementations += {
  'onednnl.onnx': [
    onnx_reader.extract_all_objects(recursive: false),
    onnx_importers.extract_all_objects(recursive: false),
  ],
}
onnx_lib = static_library(
  'onednnl-onnx',
  '../../modules/onnx.cpp',
  objects: [public_objects['onednnl.onnx'], implementations['onednnl.onnx']],
  link_with: onednnl_lib,
  dependencies: [imports['onednnl.onnx'], libonnx_dep.partial_dependency(link_args: true, links: true)],
  override_options: import_options,
  install: installable,
)
onnx_dep = declare_dependency(link_with: onnx_lib, dependencies: [imports['onednnl.onnx'], onednnl_dep])
meson.override_dependency('onednnl-onnx', declare_dependency(dependencies: [standard_dep, onnx_dep]))
