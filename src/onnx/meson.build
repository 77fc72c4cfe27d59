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
layers = {
  'onnx-proto': {
    'apart': files('proto.cpp'),
    'imports': ['onednnl.onnx.importer'],
    'deps': [found['onnx']],
    'options': briefest,
  },
  'onnx-importers': {
    'sources': importer_sources,
    'imports': ['onednnl.onnx.importer', 'onednnl.runtime'],
    'options': briefest,
  },
}
