# There is no cpp_std among the defaults: as a subproject we must inherit the parent's.
project(
  'onednnl',
  'cpp',
  version: '0.2.0',
  meson_version: '>=1.8',
  default_options: ['optimization=2', 'debug=false', 'b_ndebug=true', 'warning_level=2'],
)

cxx = meson.get_compiler('cpp')
fs = import('fs')
python = find_program('python3')
# For a custom_target that makes one unit of several files: most of a unit's cost is its headers.
join_tool = files('tools/join.py')
join = {'command': [python, join_tool, '@OUTPUT@', '@INPUT@']}
if cxx.get_id() == 'gcc'
  # It takes the files of a joined unit for headers.
  add_project_arguments('-Wno-subobject-linkage', language: 'cpp')
endif

oldest = {'gcc': '16', 'clang': '22'}
if not cxx.version().version_compare('>=' + oldest.get(cxx.get_id(), '999'))
  error('onednnl needs g++ 16 or clang 22 or newer, and this is', cxx.get_id(), cxx.version())
endif

standard = get_option('cpp_std')
before_23 = standard.endswith('++20') or standard.endswith('++2a')
if standard != 'none' and standard.split('++')[-1][0] != '2'
  error('onednnl needs C++20 or newer: set cpp_std to c++20 or c++23, not', standard)
endif
cpp_std = standard == 'none' ? ['cpp_std=c++23'] : []

if 'undefined' in get_option('b_sanitize')
  add_project_arguments('-fno-sanitize-recover=undefined', language: 'cpp')
endif

forced = get_option('force_fallback_for')
if get_option('wrap_mode') == 'forcefallback'
  forced = ['boost-pfr', 'dnnl', 'libhwy', 'libzip', 'range-v3']
endif

# These fall back on their own CMake builds. A wrap cannot pass CMake options, so we do it here.
cmake_projects = {
  'dnnl': {
    'title': 'oneDNN',
    'oldest': '3.13',
    'lookup': {'method': 'cmake', 'modules': 'DNNL::dnnl'},
    'target': 'dnnl',
    'link_args': ['-fopenmp'],  # Meson loses this one when it reads oneDNN's CMake files.
    'options': {
      'ONEDNN_BUILD_EXAMPLES': false,
      'ONEDNN_BUILD_GRAPH': true,
      'ONEDNN_BUILD_TESTS': false,
      'ONEDNN_CPU_RUNTIME': 'OMP',
    },
  },
  'libhwy': {
    'title': 'Highway',
    'oldest': '1.3',
    'target': 'hwy',
    'options': {'HWY_ENABLE_CONTRIB': false, 'HWY_ENABLE_EXAMPLES': false, 'HWY_ENABLE_TESTS': false},
  },
  'libzip': {
    'title': 'libzip',
    'oldest': '1.10',
    'target': 'zip',
    'options': {
      'BUILD_DOC': false,
      'BUILD_EXAMPLES': false,
      'BUILD_OSSFUZZ': false,
      'BUILD_REGRESS': false,
      'BUILD_TOOLS': false,
    },
  },
}
# An installed package refers to installed libraries, so a build with fallbacks makes none.
installable = not meson.is_subproject()
found = {}

# A oneDNN for SYCL takes the place of the usual one, whose soname it has.
sycl_root = get_option('sycl')
sycl_dep = declare_dependency()
if sycl_root != ''
  installable = false
  sycl_lib = sycl_root / 'lib'
  sycl_paths = declare_dependency(
    compile_args: ['-isystem', sycl_root / 'include'],
    link_args: ['-Wl,-rpath,' + sycl_lib, '-Wl,-rpath-link,' + sycl_lib],
  )
  if not fs.is_file(sycl_root / 'include/sycl/sycl.hpp') or not cxx.has_header_symbol(
    'oneapi/dnnl/dnnl_config.h',
    'DNNL_WITH_SYCL',
    dependencies: sycl_paths,
  )
    error('the option sycl names a folder with the include and lib of SYCL and of a oneDNN for it')
  endif
  found += {'dnnl': declare_dependency(dependencies: [sycl_paths, cxx.find_library('dnnl', dirs: sycl_lib)])}
  sycl_dep = declare_dependency(
    compile_args: ['-DONEDNNL_SYCL', '-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING'],
    dependencies: [sycl_paths, cxx.find_library('sycl', dirs: sycl_lib)],
  )
endif

foreach name, project : cmake_projects
  if name in found
    continue
  endif
  dep = dependency(
    name in forced ? '' : name,
    required: name not in forced and get_option('wrap_mode') == 'nofallback',
    allow_fallback: false,
    kwargs: project.get('lookup', {}),
  )
  if dep.found() and not dep.version().version_compare('>=' + project['oldest'])
    error(
      'onednnl needs @0@ @1@ or newer, and found @2@. Install that, or pass --force-fallback-for=@3@'.format(
        project['title'],
        project['oldest'],
        dep.version(),
        name,
      ),
    )
  elif dep.found() and name == 'dnnl'
    runtime = cxx.get_define(
      'DNNL_CPU_RUNTIME',
      prefix: '#include <oneapi/dnnl/dnnl_config.h>',
      dependencies: dep,
    )
    if runtime != '2u'  # DNNL_RUNTIME_OMP
      error(
        'onednnl needs a oneDNN that was built with ONEDNN_CPU_RUNTIME=OMP. Install that, or pass --force-fallback-for=dnnl',
      )
    endif
  elif not dep.found()
    installable = false
    cmake = import('cmake')
    options = cmake.subproject_options()
    options.add_cmake_defines(project['options'], {'CMAKE_BUILD_TYPE': 'Release'})
    foreach flag : project.get('link_args', [])
      options.append_link_args(flag)
    endforeach
    options.set_install(false)
    options.set_override_option('warning_level', '0')
    dep = cmake.subproject(name, options: options).dependency(project['target'])
  endif
  found += {name: dep.as_system()}
endforeach
dnnl_dep = found['dnnl']
hwy_dep = found['libhwy']
zip_dep = found['libzip']

json_dep = dependency('nlohmann_json', version: '>=3.11', include_type: 'system')
xxhash_dep = dependency('libxxhash', version: '>=0.8').partial_dependency(compile_args: true, includes: true).as_system()
openmp_dep = dependency('openmp')
dl_dep = dependency('dl')
# range-v3's CMake package makes Meson warn about flags for MSVC, so its headers are tried first.
ranges_dep = declare_dependency()
if 'range-v3' in forced or not cxx.has_header('range/v3/version.hpp')
  ranges_dep = dependency('range-v3', include_type: 'system')
endif

fuzz_dep = declare_dependency()
if get_option('fuzz')
  assert(cxx.get_id() == 'clang', 'the option fuzz needs clang')
  fuzz_dep = declare_dependency(compile_args: '-fsanitize=fuzzer-no-link')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'cpp')
endif

# What the interface includes, and so what an importer's compiler must find.
interface_deps = [dependency('threads')]
if 'boost-pfr' in forced or not cxx.has_header('boost/pfr/core_name.hpp')
  interface_deps += dependency('boost-pfr', include_type: 'system')
endif
if before_23
  interface_deps += dependency(
    'tl-expected',
    method: 'cmake',
    modules: 'tl::expected',
    include_type: 'system',
  )
endif

# A row makes the module onednnl.NAME, if its libraries and the module that it `needs` are there. It has
# an option of that name, and src/NAME/meson.build sets its `layers`. The `typed` sources depend on the
# standard, as interfaces do, and are compiled as one unit.
optional_modules = {
  'onnx': {
    'interfaces': files('src/onnx/importer.cppm', 'modules/onnx.cppm'),
    'typed': files('modules/onnx.cpp'),
    'libraries': ['ONNX'],
    'lookup': {
      'version': '>=1.22',
      'method': 'cmake',
      'modules': ['ONNX::onnx', 'ONNX::onnx_proto', 'protobuf::libprotobuf'],
    },
    'cmake_packages': ['Protobuf CONFIG', 'ONNX'],
    'cmake_targets': 'ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf',
  },
  'mpi': {
    'interfaces': files('src/mpi/ranks.cppm', 'modules/mpi.cppm'),
    'libraries': ['ompi-c'],
    'cmake_packages': ['MPI COMPONENTS CXX'],
    'cmake_targets': 'MPI::MPI_CXX',
  },
  'text': {
    'interfaces': files(
      'src/text/config.cppm',
      'src/text/generation.cppm',
      'src/text/pipeline.cppm',
      'src/text/steps.cppm',
      'src/text/vocabulary.cppm',
      'src/text/core.cppm',
      'modules/text.cppm',
    ),
    'typed': files('modules/text.cpp'),
    'libraries': ['libpcre2-8', 'libutf8proc'],
    'cmake_libraries': ['pcre2-8', 'utf8proc'],
  },
  'models': {
    'needs': 'text',
    'interfaces': files(
      'src/models/reading.cppm',
      'modules/models/language.cppm',
      'modules/models/options.cppm',
      'modules/models/sentences.cppm',
      'modules/models/whisper.cppm',
      'modules/models/models.cppm',
    ),
    'typed': files(
      'src/models/bert.cpp',
      'src/models/generator.cpp',
      'src/models/gpt2.cpp',
      'src/models/llama.cpp',
      'src/models/llama_files.cpp',
      'src/models/log_mel.cpp',
      'src/models/pooling.cpp',
      'src/models/reading.cpp',
      'src/models/rotary.cpp',
      'src/models/sentences.cpp',
      'src/models/transcriber.cpp',
      'src/models/transcript_tokens.cpp',
      'src/models/whisper.cpp',
    ),
  },
}
enabled_modules = {}
foreach name, row : optional_modules
  wanted = get_option(name).disable_auto_if(meson.is_subproject())
  wanted = wanted.require(
    'needs' not in row or row['needs'] in enabled_modules,
    error_message: 'it needs the option ' + row.get('needs', ''),
  )
  deps = []
  foreach library : row.get('libraries', [])
    deps += dependency(library, include_type: 'system', required: wanted, kwargs: row.get('lookup', {}))
    wanted = wanted.disable_if(not deps[-1].found())
  endforeach
  found += {name: deps}
  enabled_modules += wanted.allowed() ? {name: row} : {}
endforeach
with_onnx = 'onnx' in enabled_modules
openmpi_dep = found['mpi'][0]

# A GPU engine needs only headers. Its libraries are opened at run time.
opencl_dep = dependency(
  'OpenCL-Headers',
  include_type: 'system',
  required: get_option('opencl').disable_auto_if(meson.is_subproject()),
)
with_opencl = opencl_dep.found()
cuda_args = []
foreach folder : get_option('nvidia_headers')
  cuda_args += ['-isystem', folder]
endforeach
cuda_dep = declare_dependency(compile_args: cuda_args)
with_cuda = cxx.has_header_symbol(
  'cudnn.h',
  'CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR',
  prefix: '#include <cuda.h>\n#include <nvrtc.h>\n#include <cublasLt.h>',
  dependencies: cuda_dep,
  required: get_option('cuda').disable_auto_if(meson.is_subproject()),
)
with_gpu = with_opencl or with_cuda

subdir('modules')
subdir('src')
if with_onnx
  subdir('src/cli')
endif
if installable
  subdir('packaging')
endif

examples = get_option('examples').disable_auto_if(meson.is_subproject())
if examples.require('models' in enabled_modules, error_message: 'they need the option models').allowed()
  subdir('examples')
  subdir('bench')
endif
if get_option('tests').disable_auto_if(meson.is_subproject()).allowed()
  subdir('tests')
endif
