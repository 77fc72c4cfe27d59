# Our own build with sanitizers runs where it is built, and each instruction set would take minutes.
targets_dep = declare_dependency()
if 'address' in get_option('b_sanitize') and not meson.is_subproject()
  targets_dep = declare_dependency(compile_args: ['-march=native', '-DHWY_COMPILE_ONLY_STATIC'])
endif

# Code that only checks and hands on work is built for a short compile, not for speed.
brief = get_option('optimization') in ['2', '3'] ? ['optimization=1'] : []
# Sanitizers double the time of an optimised compile, which reading and importing files never repay.
briefest = 'address' in get_option('b_sanitize') and not meson.is_subproject() ? ['optimization=0'] : brief
if get_option('fuzz')
  briefest = brief  # A fuzzer does little else.
endif

# The `sources` of an entry are of one module, or all of none, and are compiled as one unit. Those
# listed as `apart` are each a unit. `imports` has the modules that any of them import or implement.
layers = {
  'core': {
    'sources': files(
      'device/context.cpp',
      'device/device.cpp',
      'device/faults.cpp',
      'device/transfer.cpp',
      'base/digest.cpp',
      'base/error.cpp',
      'ir/eager.cpp',
      'ir/graph.cpp',
      'ir/provider.cpp',
      'device/value.cpp',
    ),
    'imports': ['onednnl.core'],
    'deps': [xxhash_dep],
  },
  # Under clang, a file compiled with -fopenmp cannot import a module that was not.
  'parallel': {'sources': files('base/parallel.cpp', 'base/process.cpp'), 'deps': [openmp_dep]},
  'io': {
    'sources': files(
      'io/checkpoint.cpp',
      'io/file.cpp',
      'io/gguf.cpp',
      'io/json.cpp',
      'io/keys.cpp',
      'io/kinds.cpp',
      'io/lora.cpp',
      'io/match.cpp',
      'io/npy.cpp',
      'io/npz.cpp',
      'io/profile.cpp',
      'io/quantized.cpp',
      'io/report.cpp',
      'io/safetensors.cpp',
      'io/settings.cpp',
      'io/shards.cpp',
      'io/source.cpp',
      'io/stored.cpp',
      'io/timings.cpp',
      'io/training.cpp',
    ),
    'apart': files('io/exchange.cpp'),
    'imports': ['onednnl.io', 'onednnl.exchange', 'onednnl.ops', 'onednnl.runtime'],
    'deps': [json_dep, zip_dep, fuzz_dep],
    'options': briefest,
  },
  'ops': {
    'sources': files(
      'ops/activations.cpp',
      'ops/apply.cpp',
      'ops/attention.cpp',
      'ops/binary.cpp',
      'ops/boxes.cpp',
      'ops/checks.cpp',
      'ops/convolutions.cpp',
      'ops/creation.cpp',
      'ops/custom.cpp',
      'ops/einsum.cpp',
      'ops/filters.cpp',
      'ops/formats.cpp',
      'ops/fourier.cpp',
      'ops/indexing.cpp',
      'ops/integers.cpp',
      'ops/losses.cpp',
      'ops/low_rank.cpp',
      'ops/norms.cpp',
      'ops/pools.cpp',
      'ops/precision.cpp',
      'ops/products.cpp',
      'ops/recurrent.cpp',
      'ops/reductions.cpp',
      'ops/sampling.cpp',
      'ops/shaping.cpp',
      'ops/signal.cpp',
      'ops/transformer.cpp',
      'ops/unary.cpp',
      'ops/views.cpp',
    ),
    'imports': ['onednnl.ops'],
    'deps': [fuzz_dep],
    'options': brief,
  },
  'passes': {
    'sources': files(
      'compile/constants.cpp',
      'compile/differentiate.cpp',
      'compile/encoded_layers.cpp',
      'compile/measure.cpp',
      'compile/merge.cpp',
      'compile/patterns/affine.cpp',
      'compile/patterns/attention.cpp',
      'compile/patterns/blocks.cpp',
      'compile/patterns/cursor.cpp',
      'compile/patterns/formula.cpp',
      'compile/patterns/functions.cpp',
      'compile/patterns/int8.cpp',
      'compile/patterns/integer_layers.cpp',
      'compile/patterns/rewriter.cpp',
      'compile/patterns/tables.cpp',
      'compile/patterns/views.cpp',
      'compile/precision.cpp',
      'compile/rewrites.cpp',
    ),
    'imports': ['onednnl.ops', 'onednnl.passes'],
    'deps': [ranges_dep],
    'options': brief,
  },
  # It runs for each new shape, and so is built for speed.
  'planner': {
    'sources': files(
      'compile/concats.cpp',
      'compile/explain.cpp',
      'compile/grouping.cpp',
      'compile/memory.cpp',
      'compile/pipeline.cpp',
      'compile/planner.cpp',
      'compile/selection.cpp',
    ),
    'imports': ['onednnl.passes'],
    'deps': [ranges_dep],
  },
  # Highway's headers take longer than most kernels. Each of these units takes about 20 s.
  'simd-products': {
    'sources': files(
      'devices/cpu/native/simd/matmul.cpp',
    ),
    'deps': [hwy_dep, targets_dep],
  },
  'simd-convolutions': {
    'sources': files('devices/cpu/native/simd/direct.cpp', 'devices/cpu/native/simd/winograd.cpp'),
    'apart': files('devices/cpu/native/simd/depthwise.cpp'),
    'deps': [hwy_dep, targets_dep],
  },
  'simd-packed': {
    'sources': files(
      'devices/cpu/native/simd/encode.cpp',
      'devices/cpu/native/simd/packed.cpp',
    ),
    'deps': [hwy_dep, targets_dep],
  },
  'simd-attention': {
    'sources': files('devices/cpu/native/simd/attention.cpp', 'devices/cpu/native/simd/attention_gradient.cpp'),
    'deps': [hwy_dep, targets_dep],
  },
  'simd-coded': {
    'sources': files('devices/cpu/native/simd/code_packing.cpp', 'devices/cpu/native/simd/coded.cpp'),
    'apart': files('devices/cpu/native/simd/stored_codes.cpp'),
    'deps': [hwy_dep, targets_dep],
  },
  'simd-integer': {
    'sources': files(
      'devices/cpu/native/simd/byte_depthwise.cpp',
      'devices/cpu/native/simd/byte_packing.cpp',
      'devices/cpu/native/simd/byte_results.cpp',
      'devices/cpu/native/simd/byte_rows.cpp',
      'devices/cpu/native/simd/integer.cpp',
    ),
    'deps': [hwy_dep, targets_dep],
  },
  'simd-light': {
    'sources': files(
      'devices/cpu/native/simd/cells.cpp',
      'devices/cpu/native/simd/copies.cpp',
      'devices/cpu/native/simd/filter_gradient.cpp',
      'devices/cpu/native/simd/pixels.cpp',
    ),
    'deps': [hwy_dep, targets_dep],
  },
  'simd-rows': {
    'sources': files(
      'devices/cpu/native/simd/blend.cpp',
      'devices/cpu/native/simd/loops.cpp',
      'devices/cpu/native/simd/rows.cpp',
    ),
    'deps': [hwy_dep, targets_dep],
  },
  'native': {
    'sources': files(
      'devices/cpu/native/attention.cpp',
      'devices/cpu/native/bytes.cpp',
      'devices/cpu/native/codes.cpp',
      'devices/cpu/native/conv.cpp',
      'devices/cpu/native/epilogue.cpp',
      'devices/cpu/native/generate.cpp',
      'devices/cpu/native/group_norm.cpp',
      'devices/cpu/native/indexing.cpp',
      'devices/cpu/native/integer.cpp',
      'devices/cpu/native/interpolation.cpp',
      'devices/cpu/native/lanes.cpp',
      'devices/cpu/native/map.cpp',
      'devices/cpu/native/matmul.cpp',
      'devices/cpu/native/packed.cpp',
      'devices/cpu/native/plain.cpp',
      'devices/cpu/native/pool.cpp',
      'devices/cpu/native/prologue.cpp',
      'devices/cpu/native/provider.cpp',
      'devices/cpu/native/recurrent.cpp',
      'devices/cpu/native/reductions.cpp',
      'devices/cpu/native/sampling.cpp',
      'devices/cpu/native/strided.cpp',
      'devices/cpu/native/sum.cpp',
      'devices/cpu/native/winograd.cpp',
    ),
    'imports': ['onednnl.cpu.native'],
  },
  'onednn': {
    'sources': files(
      'devices/cpu/onednn/attention.cpp',
      'devices/cpu/onednn/estimates.cpp',
      'devices/cpu/onednn/finite_guard.cpp',
      'devices/cpu/onednn/guards.cpp',
      'devices/cpu/onednn/lowering.cpp',
      'devices/cpu/onednn/op_table.cpp',
      'devices/cpu/onednn/packing.cpp',
      'devices/cpu/onednn/partition.cpp',
      'devices/cpu/onednn/partitioner.cpp',
      'devices/cpu/onednn/prepacked.cpp',
      'devices/cpu/onednn/primitives.cpp',
      'devices/cpu/onednn/provider.cpp',
      'devices/cpu/onednn/recurrent.cpp',
    ),
    'apart': files('devices/cpu/onednn/context.cpp'),
    'imports': ['onednnl.cpu.native', 'onednnl.cpu.onednn'],
    'deps': [dnnl_dep],
    'options': brief,
  },
  'sycl': {
    'apart': files('devices/cpu/onednn/sycl.cpp'),
    'imports': ['onednnl.cpu.onednn'],
    'deps': [dnnl_dep, sycl_dep],
    'options': brief,
  },
  'cpu': {
    'sources': files('devices/cpu/cpu.cpp', 'devices/cpu/device.cpp', 'devices/cpu/estimates.cpp'),
    'imports': ['onednnl.cpu', 'onednnl.cpu.native', 'onednnl.cpu.onednn'],
  },
  'engines': {
    'apart': files('devices/engines.cpp'),
    'imports': ['onednnl.cpu'] + (with_gpu ? ['onednnl.generated'] : []),
    'deps': [
      declare_dependency(compile_args: [with_opencl ? '-DONEDNNL_OPENCL' : [], with_cuda ? '-DONEDNNL_CUDA' : []]),
    ],
    'options': briefest,
  },
  'plan': {
    'sources': files('runtime/cache.cpp', 'runtime/spares.cpp'),
    'imports': ['onednnl.runtime.plan'],
  },
  'runtime': {
    'sources': files(
      'runtime/access.cpp',
      'runtime/captures.cpp',
      'runtime/encodings.cpp',
      'runtime/function.cpp',
      'runtime/key_cache.cpp',
      'runtime/moving.cpp',
      'runtime/recorder.cpp',
      'runtime/runner.cpp',
      'runtime/subgraph.cpp',
    ),
    'imports': [
      'onednnl.passes',
      'onednnl.runtime',
      'onednnl.runtime.leaves',
      'onednnl.runtime.plan',
    ],
    'deps': [ranges_dep],
  },
  'partitions': {
    'sources': files('runtime/bindings.cpp', 'runtime/cutting.cpp', 'runtime/partitions.cpp'),
    'imports': ['onednnl.passes', 'onednnl.runtime', 'onednnl.runtime.partitions'],
    'options': briefest,
  },
  'train': {
    'sources': files('train/optimizer.cpp', 'train/sampler.cpp', 'train/tape.cpp'),
    'imports': ['onednnl.io', 'onednnl.passes', 'onednnl.runtime.leaves', 'onednnl.train'],
    'options': brief,
  },
}

if with_gpu
  layers += {
    'generated': {
      'sources': files(
        'devices/generated/attention.cpp',
        'devices/generated/codes.cpp',
        'devices/generated/convolutions.cpp',
        'devices/generated/creation.cpp',
        'devices/generated/device.cpp',
        'devices/generated/dialects.cpp',
        'devices/generated/elementwise.cpp',
        'devices/generated/faults.cpp',
        'devices/generated/indexing.cpp',
        'devices/generated/kernel.cpp',
        'devices/generated/lines.cpp',
        'devices/generated/pool.cpp',
        'devices/generated/pools.cpp',
        'devices/generated/products.cpp',
        'devices/generated/programs.cpp',
        'devices/generated/provider.cpp',
        'devices/generated/writer.cpp',
      ),
      'imports': ['onednnl.generated', 'onednnl.ops'],
      'deps': [xxhash_dep],
      'options': briefest,
    },
  }
endif
if with_opencl
  layers += {
    'opencl': {
      'apart': files('devices/opencl/driver.cpp'),
      'imports': ['onednnl.generated'],
      'deps': [opencl_dep],
      'options': briefest,
    },
  }
endif
if with_cuda
  layers += {
    'cuda': {
      'sources': files(
        'devices/cuda/blas.cpp',
        'devices/cuda/compiler.cpp',
        'devices/cuda/descriptor.cpp',
        'devices/cuda/dnn.cpp',
        'devices/cuda/driver.cpp',
      ),
      'imports': ['onednnl.cuda', 'onednnl.ops'],
      'deps': [cuda_dep],
      'options': briefest,
    },
  }
endif

packages = {'onednnl': {'layers': layers, 'libraries': [dl_dep, dnnl_dep, hwy_dep, openmp_dep, sycl_dep, zip_dep]}}
foreach name, row : enabled_modules
  layers = {}
  if fs.is_file(name / 'meson.build')
    subdir(name)
  endif
  packages += {'onednnl-' + name: row + {'layers': layers, 'libraries': found[name]}}
endforeach

# An importer must have the interface's standard, also in a project that names none.
standard_dep = declare_dependency(compile_args: standard == 'none' ? '-std=c++23' : [])
implementations = {}  # For each package, the objects that do not depend on the standard.
link_deps = {}
foreach package, contents : packages
  objects = internal_objects.get(package, [])
  foreach name, layer : contents['layers']
    deps = layer.get('deps', [])
    foreach module : layer.get('imports', [])
      deps += imports[module]
    endforeach
    sources = layer.get('apart', [])
    if 'sources' in layer
      sources += custom_target(input: layer['sources'], output: name + '.cpp', kwargs: join)
    endif
    part = static_library(
      'onednnl-' + name,
      sources,
      dependencies: deps,
      override_options: cpp_std + layer.get('options', []),
    )
    objects += part.extract_all_objects(recursive: false)
  endforeach
  implementations += {package: objects}

  libraries = []
  foreach dep : contents['libraries']
    libraries += dep.partial_dependency(link_args: true, links: true)
  endforeach
  link_deps += {package: libraries}
  is_core = package == 'onednnl'
  interface = imports[package.replace('-', '.')]
  below = is_core ? [] : get_variable(contents.get('needs', 'onednnl') + '_dep')
  archive = static_library(
    package,
    'typed' in contents ? custom_target(input: contents['typed'], output: package + '.cpp', kwargs: join) : [],
    objects: [public_objects[package], objects],
    dependencies: [libraries, below, 'typed' in contents ? interface : []],
    override_options: cpp_std + briefest,
    install: installable,
  )
  if is_core
    onednnl_lib = archive
  endif
  dep = declare_dependency(link_with: archive, dependencies: [interface, below])
  set_variable(package.split('-')[-1] + '_dep', dep)  # onednnl_dep, onnx_dep and so on.
  meson.override_dependency(package, declare_dependency(dependencies: [standard_dep, dep]))
endforeach
