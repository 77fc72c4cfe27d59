project('range-v3', version: '0.12.0')

headers_dep = declare_dependency(include_directories: 'include')
