# The installed package. CMake compiles the interfaces' sources in each consumer, at its standard.
# Meson cannot, so pkg-config offers them as they were compiled here.
source_dir = get_option('datadir') / 'onednnl/modules'
compiled_dir = get_option('libdir') / 'onednnl'
cmake_dir = get_option('libdir') / 'cmake/onednnl'

facts = configuration_data(
  {
    'AFTER_20': before_23 ? 0 : 1,
    'AFTER_23': standard.split('++')[-1] in ['26', '2c'] ? 1 : 0,
    'CLANG': gcc ? 0 : 1,
    'COMPILER': '@0@ @1@'.format(gcc ? 'g++' : 'clang', cxx.version()),
    'COMPILER_ID': gcc ? 'GNU' : 'Clang',
    'COMPILER_MAJOR': cxx.version().split('.')[0],
    'MAP': '\n'.join(module_map),
    'OLDEST_DNNL': cmake_projects['dnnl']['oldest'],
    'ROOT': get_option('prefix') / compiled_dir,
    'SOURCES': fs.relative_to(source_dir, cmake_dir),
    'STANDARD': standard == 'none' ? 'c++23' : standard,
  },
)

if with_onnx
  install_data('../modules/onnx.cpp', install_dir: source_dir / 'onednnl-onnx')
endif
compiled = []
foreach name, own : public_units
  foreach unit : own
    custom_target(
      input: unit['sources'],
      output: unit['name'] + '.cppm',
      command: [python, join_tool, '--unmarked', '@OUTPUT@', '@INPUT@'],
      install: true,
      install_dir: source_dir / name.replace('.', '-'),
    )
    compiled += unit['bmi']
  endforeach
endforeach
meson.add_install_script(
  'sh',
  '-c',
  'install -D -m644 -t "$MESON_INSTALL_DESTDIR_PREFIX/$0" "$@"',
  compiled_dir,
  compiled,
)

configure_file(input: 'importer.h.in', output: '@BASENAME@', configuration: facts, install_dir: compiled_dir)
configure_file(input: '../modules/module.map.in', output: '@BASENAME@', configuration: facts, install_dir: compiled_dir)
configure_file(input: 'onednnlConfig.cmake.in', output: '@BASENAME@', configuration: facts, install_dir: cmake_dir)
import('cmake').write_basic_package_version_file(
  name: 'onednnl',
  version: meson.project_version(),
  install_dir: cmake_dir,
)

importer_args = ['-include${libdir}/onednnl/importer.h', '-pthread']
if gcc
  importer_args += ['-fmodules', '-fmodule-mapper=${libdir}/onednnl/module.map', '-Mno-modules']
else
  importer_args += '-fprebuilt-module-path=${libdir}/onednnl'
endif
foreach name, others : {
  'onednnl': [link_deps],
  'onednnl.onnx': [libonnx_dep.partial_dependency(link_args: true)],
  'onednnl.mpi': [openmpi_dep.partial_dependency(link_args: true)],
}
  if name in public_units
    package = name.replace('.', '-')
    core = name == 'onednnl'
    static_library(package + '-implementation', objects: implementations[name], install: true)
    import('pkgconfig').generate(
      name: package,
      description: 'import @0@;'.format(name),
      libraries: ['-L${libdir}', '-l' + package, others],
      requires: core ? [] : 'onednnl',
      extra_cflags: core ? importer_args : [],
    )
  endif
endforeach
