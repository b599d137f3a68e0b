worker_lib = static_library(
  'worker',
  'control.cpp', 'line.cpp', 'output.cpp', 'scheduler.cpp',
  'served.cpp', 'worker.cpp',
  dependencies: host_dep.partial_dependency(compile_args: true, includes: true),
)
