project('starter', 'cpp', default_options: ['cpp_std=c++23'])

executable('starter', 'main.cpp', dependencies: dependency('onednnl'))
