net_deps = [wire_dep, tls_dep, dependency('libmd')]
net_lib = static_library(
  'net', 'sha256.cpp', tls_dep.found() ? 'tls.cpp' : 'tls_absent.cpp',
  dependencies: net_deps,
  gnu_symbol_visibility: 'hidden',
)
net_dep = declare_dependency(link_with: net_lib, dependencies: net_deps)
