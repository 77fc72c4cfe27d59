# Builds every module interface, the internal ones too. Meson cannot order modules by itself, so each
# interface is a small library with a stamp, a header that its importers are made to include.

# Each file comes after those that it imports.
interfaces = files(
  '../src/core/dtype.cppm',
  '../src/core/dims.cppm',
  '../src/core/device.cppm',
  '../src/core/rules.cppm',
  '../src/core/error.cppm',
  '../src/core/digest.cppm',
  '../src/core/value.cppm',
  '../src/core/walk.cppm',
  '../src/core/graph.cppm',
  '../src/core/executor.cppm',
  '../src/core/core.cppm',
  '../src/io/exchange.cppm',
  '../src/ops/options.cppm',
  '../src/ops/precision.cppm',
  '../src/ops/ops.cppm',
  '../src/passes/passes.cppm',
  '../src/backend/native/native.cppm',
  '../src/backend/onednn/onednn.cppm',
  '../src/runtime/leaves.cppm',
  '../src/runtime/plan.cppm',
  '../src/runtime/runtime.cppm',
  '../src/io/io.cppm',
  'error.cppm',
  'concepts.cppm',
  'engine.cppm',
  'shape.cppm',
  'call.cppm',
  'operators.cppm',
  'tensor.cppm',
  'elementwise.cppm',
  'shaping.cppm',
  'indexing.cppm',
  'reductions.cppm',
  'products.cppm',
  'norms.cppm',
  'spatial.cppm',
  'recurrent.cppm',
  'custom.cppm',
  'model.cppm',
  'files.cppm',
  'descriptor.cppm',
  'exchange.cppm',
  'onednn.cppm',
  'calibration.cppm',
  'compile.cppm',
  'graph.cppm',
  'layers.cppm',
  'recurrent_layers.cppm',
  'transformer.cppm',
  'quantized.cppm',
  'onednnl.cppm',
)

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

imports = {}  # For each module, the dependency that lets a file import it.
stamps = {}
all_stamps = []
interface_objects = []
module_map = []
foreach file : interfaces
  imported = []
  foreach line : fs.read(file).split('\n')
    if line.startswith('export module ')
      name = line.split()[2].strip(';')
    elif line.startswith('import ') or line.startswith('export import ')
      other = line.split()[-1].strip(';')
      imported += other.startswith(':') ? name.split(':')[0] + other : other
    endif
  endforeach

  deps = [modules_dep]
  earlier_stamps = []
  foreach other : imported
    deps += imports[other]
    earlier_stamps += stamps[other]
  endforeach

  stem = name.replace(':', '-')
  bmi = bmi_dir / stem + (gcc ? '.gcm' : '.pcm')
  unit = static_library(
    stem + '-interface',
    file,
    cpp_args: gcc ? [] : ['-fmodule-output=' + bmi],
    include_directories: internal_headers,
    dependencies: deps,
    override_options: cpp_std,
  )
  stamp = custom_target(
    input: unit,
    output: stem + '.stamp',
    command: [python, files('../tools/stamp.py'), '@OUTPUT@', bmi, earlier_stamps],
  )
  stamps += {name: stamp}
  all_stamps += stamp
  # Under g++, our templates see typeid and placement new only if the importer has their headers.
  headers = gcc and name == 'onednnl' ? ['-includenew', '-includetypeinfo'] : []
  imports += {
    name: declare_dependency(
      sources: stamp,
      compile_args: headers + ['-include' + stem + '.stamp'],
      dependencies: modules_dep,
    ),
  }
  interface_objects += unit.extract_all_objects(recursive: false)
  module_map += name + ' ' + bmi
endforeach

# All that a tool such as clang-tidy needs before it can read an importer.
alias_target('interfaces', all_stamps)

configure_file(
  input: 'module.map.in',
  output: 'module.map',
  configuration: {'MAP': '\n'.join(module_map)},
)
