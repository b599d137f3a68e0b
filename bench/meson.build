shared_module('native', 'plugin.cpp', name_prefix: '', dependencies: plugin_dep)
executable('round-trip', 'round_trip.cpp', dependencies: sdk_dep)
