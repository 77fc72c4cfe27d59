# The installed package. CMake compiles the interfaces' sources in each consumer, at its standard.
# Meson cannot, so pkg-config offers them as they were compiled here.
source_dir = get_option('datadir') / 'onednnl/modules'
compiled_dir = get_option('libdir') / 'onednnl'
cmake_dir = get_option('libdir') / 'cmake/onednnl'

find_components = []
add_components = []
foreach name, row : enabled_modules
  condition = f'if(onednnl_@name@_FOUND)'
  find_components += condition
  foreach package : row.get('cmake_packages', [])
    find_components += f'  find_dependency(@package@)'
  endforeach
  targets = row.get('cmake_targets', '')
  foreach library : row.get('cmake_libraries', [])
    find_components += f'  find_library(onednnl_@library@_LIBRARY @library@ REQUIRED)'
    targets += ' "${onednnl_' + library + '_LIBRARY}"'
  endforeach
  find_components += 'endif()'
  below = row.get('needs', 'onednnl')
  if 'needs' in row
    find_components = [condition, f'  set(onednnl_@below@_FOUND TRUE)', 'endif()'] + find_components
  endif
  add_components += [condition, f'  _onednnl_add(@name@ onednnl-@name@ @below@ @targets@)', 'endif()']
endforeach

facts = configuration_data(
  {
    'ADD_COMPONENTS': '\n'.join(add_components),
    'AFTER_20': before_23 ? 0 : 1,
    'AFTER_23': standard.split('++')[-1] in ['26', '2c'] ? 1 : 0,
    'CLANG': gcc ? 0 : 1,
    'COMPILER': '@0@ @1@'.format(gcc ? 'g++' : 'clang', cxx.version()),
    'COMPILER_ID': gcc ? 'GNU' : 'Clang',
    'COMPILER_MAJOR': cxx.version().split('.')[0],
    'FIND_COMPONENTS': '\n'.join(find_components),
    'MAP': '\n'.join(module_map),
    'OLDEST_DNNL': cmake_projects['dnnl']['oldest'],
    'ROOT': get_option('prefix') / compiled_dir,
    'SOURCES': fs.relative_to(source_dir, cmake_dir),
    'STANDARD': standard == 'none' ? 'c++23' : standard,
  },
)

# The sources of onednnl.models include these lists of standard headers.
foreach folder : 'models' in enabled_modules ? ['base', 'text'] : []
  install_data('../src' / folder / 'standard.hpp', install_dir: source_dir / folder)
endforeach

compiled = []
foreach package, own : public_units
  if 'typed' in packages[package]
    custom_target(
      input: packages[package]['typed'],
      output: package + '.cpp',
      command: [python, join_tool, '--unmarked', '@OUTPUT@', '@INPUT@'],
      install: true,
      install_dir: source_dir / package,
    )
  endif
  foreach unit : own
    custom_target(
      input: unit['sources'],
      output: unit['name'] + '.cppm',
      command: [python, join_tool, '--unmarked', '@OUTPUT@', '@INPUT@'],
      install: true,
      install_dir: source_dir / package,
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
foreach package, objects : implementations
  is_core = package == 'onednnl'
  below = 'needs' in packages[package] ? 'onednnl-' + packages[package]['needs'] : 'onednnl'
  if objects.length() > 0
    static_library(package + '-implementation', objects: objects, install: true)
  endif
  import('pkgconfig').generate(
    name: package,
    description: 'import @0@;'.format(package.replace('-', '.')),
    libraries: ['-L${libdir}', '-l' + package, link_deps[package]],
    requires: is_core ? [] : below,
    extra_cflags: is_core ? importer_args : [],
  )
endforeach
