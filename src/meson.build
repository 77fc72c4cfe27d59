# For each layer: its sources, the modules that they import or implement, and other dependencies.
layers = {
  'core': {
    'sources': files(
      'core/device.cpp',
      'core/digest.cpp',
      'core/error.cpp',
      'core/graph.cpp',
      'core/value.cpp',
    ),
    'imports': ['onednnl.core'],
  },
  # Under clang, a file compiled with -fopenmp cannot import a module that was not.
  'parallel': {'sources': files('core/parallel.cpp'), 'deps': [openmp_dep]},
  'ops': {
    'sources': files(
      'ops/creation.cpp',
      'ops/elementwise.cpp',
      'ops/emit.cpp',
      'ops/indexing.cpp',
      'ops/norms.cpp',
      'ops/products.cpp',
      'ops/recurrent.cpp',
      'ops/reductions.cpp',
      'ops/shaping.cpp',
      'ops/spatial.cpp',
    ),
    'imports': ['onednnl.ops'],
  },
}

objects = interface_objects
foreach name, layer : layers
  deps = layer.get('deps', [])
  foreach module : layer.get('imports', [])
    deps += imports[module]
  endforeach
  part = static_library(
    'onednnl-' + name,
    layer['sources'],
    dependencies: deps,
    override_options: cpp_std + layer.get('options', []),
  )
  objects += part.extract_all_objects(recursive: false)
endforeach

link_deps = []
foreach dep : [dnnl_dep, hwy_dep, openmp_dep, zip_dep]
  link_deps += dep.partial_dependency(link_args: true, links: true)
endforeach
onednnl_lib = static_library('onednnl', objects: objects, dependencies: link_deps)
onednnl_dep = declare_dependency(link_with: onednnl_lib, dependencies: imports['onednnl'])
