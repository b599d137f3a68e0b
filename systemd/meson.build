prefix = get_option('prefix')
shared_dir = get_option('datadir') / 'tracewire'
config_dir = prefix / get_option('sysconfdir') / 'tracewire'

# With no TLS, only the board itself may reach the port.
unit_settings = {
  'bindir': prefix / get_option('bindir'),
  'workerdir': prefix / worker_dir,
  'datadir': prefix / shared_dir,
  'configdir': config_dir,
  'port': tls_dep.found() ? '7411' : '127.0.0.1:7411',
  'protocol': tls_dep.found() ? 'tls' : 'tcp',
}
foreach unit : ['tracewired.service', 'tracewired.socket']
  configure_file(
    input: unit + '.in', output: unit,
    configuration: unit_settings,
    install_dir: 'lib/systemd/system',
  )
endforeach
install_data('tracewire.sysusers', rename: 'tracewire.conf', install_dir: 'lib/sysusers.d')
install_data('tracewire-reload', install_dir: worker_dir)
install_subdir('drop-ins', install_dir: shared_dir)
meson.add_install_script('install-config', files('tracewired.toml'), config_dir)

install_man('tracewired.8')
install_data(
  'tracewired.bash',
  rename: 'tracewired',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
