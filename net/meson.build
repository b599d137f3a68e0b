net_deps = [wire_dep, tls_dep, dependency('libmd')]
net_lib = static_library(
  'net', 'sha256.cpp',
  dependencies: net_deps,
  gnu_symbol_visibility: 'hidden',
)
net_dep = declare_dependency(link_with: net_lib, dependencies: net_deps)
