example_plugin = shared_module('kernels', 'kernels.cpp', name_prefix: '', dependencies: plugin_dep)
