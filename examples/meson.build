subdir('text')
subdir('vision')

first_example = executable('first', 'first.cpp', dependencies: onednnl_dep, override_options: cpp_std)
