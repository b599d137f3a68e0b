cmake_dir = get_option('libdir') / 'cmake/tracewire'
lib_to_include = run_command(
  'realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to',
  get_option('prefix') / get_option('libdir'), get_option('prefix') / get_option('includedir'),
  check: true,
).stdout().strip()

# Meson's own module for these would need CMake in order to build.
foreach file : ['tracewireConfig.cmake', 'tracewireConfigVersion.cmake']
  configure_file(
    input: file + '.in', output: file,
    configuration: {'lib_to_include': lib_to_include, 'version': meson.project_version()},
    install_dir: cmake_dir,
  )
endforeach
