project('app', 'cpp')

executable('app', 'main.cpp', dependencies: dependency('onednnl'))
