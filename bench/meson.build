# peers/ is a project of its own, which run.py builds.
shared_module('native', 'plugin.cpp', name_prefix: '', dependencies: plugin_dep)
executable('sdk-client', 'sdk_client.cpp', dependencies: sdk_dep)
executable('floor', 'floor.cpp', dependencies: threads_dep)
