# There is no cpp_std among the defaults: as a subproject we must inherit the parent's.
project(
  'onednnl',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.8',
  default_options: ['optimization=2', 'debug=false', 'warning_level=2'],
)

cxx = meson.get_compiler('cpp')
fs = import('fs')
python = find_program('python3')

oldest = {'gcc': '16', 'clang': '22'}
if not cxx.version().version_compare('>=' + oldest.get(cxx.get_id(), '999'))
  error('onednnl needs g++ 16 or clang 22 or newer, and this is', cxx.get_id(), cxx.version())
endif
cpp_std = get_option('cpp_std') == 'none' ? ['cpp_std=c++23'] : []

dnnl_dep = dependency(
  'dnnl',
  version: '>=3.13',
  method: 'cmake',
  modules: 'DNNL::dnnl',
  include_type: 'system',
)
hwy_dep = dependency('libhwy', version: '>=1.2', include_type: 'system')
json_dep = dependency('nlohmann_json', version: '>=3.11', include_type: 'system')
openmp_dep = dependency('openmp')
ranges_dep = dependency('range-v3', include_type: 'system')
zip_dep = dependency('libzip', include_type: 'system')

fuzz_dep = declare_dependency()
if get_option('fuzz')
  assert(cxx.get_id() == 'clang', 'the option fuzz needs clang')
  fuzz_dep = declare_dependency(compile_args: '-fsanitize=fuzzer-no-link')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
endif

# What the interface includes, and so what an importer's compiler must find.
interface_deps = [dependency('threads')]
if not cxx.has_header('boost/pfr/core_name.hpp')
  interface_deps += dependency('boost-pfr', include_type: 'system')
endif
if get_option('cpp_std').endswith('20') or get_option('cpp_std').endswith('2a')
  interface_deps += dependency(
    'tl-expected',
    method: 'cmake',
    modules: 'tl::expected',
    include_type: 'system',
  )
endif

subdir('modules')
subdir('src')
meson.override_dependency('onednnl', onednnl_dep)

if get_option('examples').disable_auto_if(meson.is_subproject()).allowed()
  subdir('examples')
  subdir('bench')
endif
if get_option('tests').disable_auto_if(meson.is_subproject()).allowed()
  subdir('tests')
endif
