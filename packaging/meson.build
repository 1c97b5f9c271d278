units = get_option('prefix') / 'lib/systemd/system'

configure_file(
  input: 'systemd/scx-classics@.service.in',
  output: 'scx-classics@.service',
  configuration: {
    'bindir': schedulerdir,
    # Under /usr/local too, the operator's files belong in /etc.
    'sysconfdir': '/' / get_option('sysconfdir'),
  },
  install_dir: units,
)

install_data('monitoring/dashboard.json', 'monitoring/alerts.yml', install_dir: shared / 'monitoring')
install_subdir('ansible', install_dir: shared)
install_subdir('kubernetes', install_dir: shared)
