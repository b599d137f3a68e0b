project('outside', 'cpp', default_options: ['cpp_std=c++17'])

executable('client', 'client.cpp', dependencies: dependency('tracewire'))
shared_module('halves', 'halves.cpp', name_prefix: '', dependencies: dependency('tracewire-plugin'))
