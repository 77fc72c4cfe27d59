project('xxhash', version: '0.8.3')

headers_dep = declare_dependency(include_directories: '.')
