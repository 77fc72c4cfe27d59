# Builds every module interface, the internal ones too. Meson cannot order modules by itself, so each
# interface is a small library with a stamp, a header that its importers are made to include.

# The files of a module are compiled as one unit. A module's primary file comes after those of the
# modules that it imports, and its partitions may stand anywhere.
interfaces = files(
  '../src/base/dtype.cppm',
  '../src/base/dims.cppm',
  '../src/base/names.cppm',
  '../src/device/queue.cppm',
  '../src/device/device.cppm',
  '../src/device/context.cppm',
  '../src/base/rules.cppm',
  '../src/base/error.cppm',
  '../src/base/digest.cppm',
  '../src/device/value.cppm',
  '../src/device/walk.cppm',
  '../src/ir/op.cppm',
  '../src/ir/graph.cppm',
  '../src/ir/provider.cppm',
  '../src/ir/core.cppm',
  '../src/ir/partitioner.cppm',
  '../src/io/exchange.cppm',
  '../src/ops/equation.cppm',
  '../src/ops/options.cppm',
  '../src/ops/precision.cppm',
  '../src/ops/primitives.cppm',
  '../src/ops/sampling.cppm',
  '../src/ops/ops.cppm',
  '../src/compile/plan.cppm',
  '../src/compile/planner.cppm',
  '../src/compile/passes.cppm',
  '../src/devices/cpu/native/native.cppm',
  '../src/devices/cpu/onednn/onednn.cppm',
  '../src/devices/cpu/cpu.cppm',
  '../src/runtime/leaves.cppm',
  '../src/runtime/plan.cppm',
  '../src/runtime/runtime.cppm',
  '../src/runtime/partitions.cppm',
  '../src/io/io.cppm',
  '../src/train/train.cppm',
  'error.cppm',
  'verdict.cppm',
  'concepts.cppm',
  'axes.cppm',
  'engine.cppm',
  'shape.cppm',
  'call.cppm',
  'operators.cppm',
  'tensor.cppm',
  'elementwise.cppm',
  'shaping.cppm',
  'parts.cppm',
  'indexing.cppm',
  'reductions.cppm',
  'products.cppm',
  'einsum.cppm',
  'norms.cppm',
  'spatial.cppm',
  'vision.cppm',
  'signal.cppm',
  'recurrent.cppm',
  'custom.cppm',
  'losses.cppm',
  'settings.cppm',
  'model.cppm',
  'extension.cppm',
  'context.cppm',
  'files.cppm',
  'descriptor.cppm',
  'exchange.cppm',
  'onednn.cppm',
  'cudnn.cppm',
  'calibration.cppm',
  'runner.cppm',
  'signature.cppm',
  'compile.cppm',
  'ports.cppm',
  'partitions.cppm',
  'graph.cppm',
  'gradients.cppm',
  'training.cppm',
  'layers.cppm',
  'recurrent_layers.cppm',
  'key_cache.cppm',
  'transformer.cppm',
  'lora.cppm',
  'quantized.cppm',
  'transfer.cppm',
  'onednnl.cppm',
)

if with_gpu
  interfaces += files(
    '../src/devices/generated/driver.cppm',
    '../src/devices/generated/writer.cppm',
    '../src/devices/generated/generated.cppm',
    '../src/devices/cuda/cuda.cppm',
  )
endif
foreach _, row : enabled_modules
  interfaces += row['interfaces']
endforeach

gcc = cxx.get_id() == 'gcc'
bmi_dir = meson.current_build_dir()
if gcc
  module_args = ['-fmodules', '-fmodule-mapper=' + bmi_dir / 'module.map', '-Mno-modules']
else
  module_args = ['-fprebuilt-module-path=' + bmi_dir]
endif
modules_dep = declare_dependency(
  compile_args: module_args,
  include_directories: '.',
  dependencies: interface_deps,
)
internal_headers = include_directories('../src')

# An importer under clang opens an interface's sources, which an installed one must outlive.
whole = installable ? ['-Xclang', '-fmodules-embed-all-files'] : []

modules = {}
order = []
foreach file : interfaces
  imported = []
  foreach line : fs.read(file).split('\n')
    if line.startswith('export module ')
      name = line.split()[2].strip(';').split(':')[0]
      order += line.contains(':') ? [] : name
    elif (line.startswith('import ') or line.startswith('export import ')) and not line.contains(' :')
      imported += line.split(';')[0].split()[-1]
    endif
  endforeach
  module = modules.get(name, {'files': [], 'imported': []})
  modules += {name: {'files': module['files'] + file, 'imported': module['imported'] + imported}}
endforeach

imports = {}  # For each module, the dependency that lets a file import it.
stamps = {}
all_stamps = []
units = {}
module_map = []
foreach name : order
  sources = modules[name]['files']
  imported = []
  foreach other : modules[name]['imported']
    imported += other in imported ? [] : other
  endforeach

  deps = [modules_dep]
  earlier_stamps = []
  reached = {}  # Used as a set: this module, and all that it imports, however indirectly.
  foreach other : imported
    reached += units[other]['reached']
    deps += imports[other]
    earlier_stamps += stamps[other]
  endforeach

  bmi_name = name + (gcc ? '.gcm' : '.pcm')
  bmi = bmi_dir / bmi_name
  unit = static_library(
    name + '-interface',
    custom_target(input: sources, output: name + '.cppm', kwargs: join),
    cpp_args: gcc ? [] : ['-fmodule-output=' + bmi, whole],
    include_directories: internal_headers,
    dependencies: deps,
    override_options: cpp_std,
  )
  stamp = custom_target(
    input: unit,
    output: name + '.stamp',
    command: [python, files('../tools/stamp.py'), '@OUTPUT@', bmi, earlier_stamps],
  )
  stamps += {name: stamp}
  all_stamps += stamp
  imports += {
    name: declare_dependency(
      sources: stamp,
      compile_args: '-include' + name + '.stamp',
      dependencies: modules_dep,
    ),
  }
  units += {
    name: {
      'sources': sources,
      'name': name,
      'bmi': bmi,
      'objects': unit.extract_all_objects(recursive: false),
      'reached': reached + {name: true},
    },
  }
  module_map += name + ' ' + bmi_name
endforeach

# All that a tool such as clang-tidy needs before it can read an importer.
alias_target('interfaces', all_stamps)

configure_file(
  input: 'module.map.in',
  output: 'module.map',
  configuration: {'ROOT': bmi_dir, 'MAP': '\n'.join(module_map)},
)

# For each package: the interfaces that its importers need, and the objects of those and of the others.
public_units = {}
public_objects = {}
internal_objects = {}
foreach name, unit : units
  part = name.split('.').get(1, '')
  package = part in enabled_modules ? 'onednnl-' + part : 'onednnl'
  if name in units[package.replace('-', '.')]['reached']
    public_units += {package: public_units.get(package, []) + unit}
    public_objects += {package: public_objects.get(package, []) + unit['objects']}
  else
    internal_objects += {package: internal_objects.get(package, []) + unit['objects']}
  endif
endforeach
