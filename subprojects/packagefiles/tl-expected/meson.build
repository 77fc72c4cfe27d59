project('tl-expected', version: '1.3.1')

headers_dep = declare_dependency(include_directories: 'include')
