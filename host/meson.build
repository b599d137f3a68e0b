signature_lib = static_library(
  'signature', 'signature.cpp', 'type.cpp', 'type_words.cpp',
  dependencies: wire_dep,
  gnu_symbol_visibility: 'hidden',
)
signature_dep = declare_dependency(link_with: signature_lib, dependencies: wire_dep)

host_lib = static_library(
  'host', 'function.cpp',
  dependencies: [signature_dep, threads_dep],
  gnu_symbol_visibility: 'hidden',
)
host_dep = declare_dependency(link_with: host_lib, dependencies: [signature_dep, threads_dep])
