# For packagers. Cargo does the building; scripts/setup installs what it needs. Cargo's own
# variables apply, such as CARGO_NET_OFFLINE. `meson test --suite host` needs no virtual machine.
project('scx-classics', version: '0.1.0', license: 'GPL-2.0-only', meson_version: '>= 1.0')

cargo = find_program('cargo')
cargo_args = [
  '--manifest-path', meson.project_source_root() / 'Cargo.toml',
  # Cargo finds this by itself only when the build directory is inside the checkout.
  '--config', meson.project_source_root() / '.cargo/config.toml',
  '--release', '--workspace', '--locked',
]
target = get_option('cargo_target_dir')
cargo_env = {'CARGO_TARGET_DIR': target == '' ? meson.project_build_root() / 'cargo' : target}

policies = run_command('ls', meson.project_source_root() / 'scheds', check: true).stdout().split()
bindir = get_option('prefix') / get_option('bindir')
# The schedulers have a folder that is ours alone, since upstream's scx also has a scx_eevdf. The unit
# starts them from there, and bindir has links.
schedulerdir = get_option('prefix') / get_option('libexecdir') / 'scx-classics'
schedulers = []
foreach policy : policies
  schedulers += 'scx_' + policy
endforeach
names = schedulers + ['scx-classics', 'scx_ab', 'scx_bench']
selection = []
folders = []
foreach name : names
  selection += ['--bin', name]
  folders += name in schedulers ? schedulerdir : bindir
endforeach
for_each_program = 'for p in ' + ' '.join(names) + '; do '

# Cargo decides what is stale. Under sudo it would build again as root, so there it is not asked.
programs = custom_target(
  'programs',
  output: names,
  command: [
    'sh', '-ec',
    '[ -z "${SUDO_USER:-}" ] || [ ! -e scx_ab ] || exit 0; "$@"; ' + for_each_program + 'cp -pf "$CARGO_TARGET_DIR/release/$p" .; done',
    'sh', cargo, 'build', cargo_args, selection,
  ],
  env: cargo_env,
  console: true,
  build_always_stale: true,
  install: true,
  install_dir: folders,
)
# Unlike install_symlink(), this replaces a program that was installed there before.
meson.add_install_script(
  'sh', '-ec', 'cd "${DESTDIR:-}$1"; bin=${DESTDIR:-}$2; shift 2; ln -sfr -t "$bin" "$@"',
  'sh', schedulerdir, bindir, schedulers,
)

datadir = get_option('datadir')
shared = datadir / 'scx-classics'
docdir = datadir / 'doc/scx-classics'
custom_target(
  'manual',
  input: programs,
  output: ['man1', 'completions', 'site-functions', 'vendor_completions.d', 'examples'],
  command: ['sh', '-ec', for_each_program + '"./$p" --generate .; done'],
  install: true,
  install_dir: [get_option('mandir'), datadir / 'bash-completion', datadir / 'zsh', datadir / 'fish', shared],
)
install_data('README.md', install_dir: docdir)
install_subdir('docs', install_dir: docdir)
subdir('packaging')

# Neither has a time limit here: the harness limits each scenario.
test(
  'host', cargo, args: ['test', cargo_args], suite: 'host',
  env: cargo_env + {'SCX_TEST_TIER': 'none'}, timeout: 0, is_parallel: false,
)
test(
  'scenarios', cargo, args: ['test', cargo_args, '--test', 'scenarios'], suite: 'vm',
  env: cargo_env, timeout: 0, is_parallel: false,
)
