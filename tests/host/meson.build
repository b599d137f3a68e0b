test(
  'host',
  executable(
    'host_test', 'chain_test.cpp', 'signature_test.cpp', 'stack_test.cpp',
    dependencies: [host_dep, catch2_main_dep],
    override_options: test_options,
  ),
  suite: 'host',
)
