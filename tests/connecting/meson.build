executable(
  'connect-probe', 'connect_probe.cpp',
  dependencies: sdk_dep,
  override_options: test_options,
)
