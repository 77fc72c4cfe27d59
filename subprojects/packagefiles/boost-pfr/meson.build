project('boost-pfr', version: '1.91.0')

headers_dep = declare_dependency(include_directories: 'include')
