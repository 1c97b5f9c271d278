//! The default command: load the scheduler, and serve it until it stops.

use std::fs::File;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use clap::ArgMatches;
use log::warn;
use scx_classics_host::control::SOCKET;
use scx_classics_host::server::SocketFile;
use scx_utils::libbpf_clap_opts::LibbpfOpts;

use super::{Program, survey};
use crate::cgroups::{self, Resolver};
use crate::exit::invalid;
use crate::housekeeper::Housekeeper;
use crate::lifecycle::{self, Lifecycle, MAX_WATCHDOG_MS, Options};
use crate::settings::{Machine, Schema};
use crate::stats::{self, Collector};
use crate::sys::{Inotify, Signals};
use crate::topology::Topology;
use crate::tuner::Tuner;
use crate::{cli, control, preflight};

pub fn options(matches: &ArgMatches) -> Result<Options> {
    let watchdog_ms = match env::var_os("SCX_TIMEOUT_MS") {
        None => MAX_WATCHDOG_MS,
        Some(text) => match text.to_string_lossy().parse() {
            Ok(0) => MAX_WATCHDOG_MS,
            Ok(millis @ ..=MAX_WATCHDOG_MS) => millis,
            _ => {
                return Err(invalid(format!(
                    "SCX_TIMEOUT_MS takes milliseconds up to {MAX_WATCHDOG_MS}, not {text:?}"
                )));
            }
        },
    };
    let readable = |name: &str| -> Result<Option<String>> {
        let path = matches.get_one::<String>(name);
        if let Some((path, Err(error))) = path.map(|path| (path, File::open(path))) {
            return Err(invalid(format!("--{name}: cannot read {path}: {error}")));
        }
        Ok(path.cloned())
    };
    Ok(Options {
        partial: matches.get_flag("partial"),
        exit_dump_len: matches.get_one("exit-dump-len").copied().unwrap_or(0),
        watchdog_ms,
        libbpf: LibbpfOpts {
            kconfig: readable("kconfig")?,
            btf_custom_path: readable("btf-custom-path")?,
            ..LibbpfOpts::default()
        },
    })
}

pub fn run(program: &Program, matches: &ArgMatches) -> Result<()> {
    let (schema, extension) = (&program.schema, program.extension);
    let display = super::display(matches, "stats");
    if display.is_none() && matches.get_flag("json") {
        return Err(invalid("--json goes with --stats or --monitor"));
    }
    let options = options(matches)?;
    let layers = cli::initial_layers(schema, matches)?;
    let inotify = Inotify::new().map(Arc::new);
    let resolver = Resolver::new(None, inotify.as_ref().ok().cloned());
    let machine = Machine::new(&Topology::discover()?);
    let tuner = Tuner::new(schema.clone(), extension, machine, layers, resolver)?;
    preflight::check(Path::new("/"), options.libbpf.kconfig.is_some())?;

    let signals = Signals::block()?;
    let Some(_claim) = lifecycle::claim(&signals)? else {
        return Ok(());
    };
    let metrics = matches.get_one("metrics-listen").map(listen).transpose()?;
    if let Err(error) = &inotify {
        warn!("rules will miss new cgroups ({error}); raise fs.inotify.max_user_instances");
    }
    tuner.warnings().iter().for_each(|text| warn!("{text}"));

    let tuner = Arc::new(Mutex::new(tuner));
    let collector = Arc::new(Collector::new(&schema.policy).with(extension));
    let config = matches.get_one::<PathBuf>("config").cloned();
    let housekeeper = Housekeeper::start(tuner.clone(), inotify.ok(), config)?;
    if let Some(listener) = metrics {
        stats::http::start(listener, collector.clone(), tuner.clone())?;
    }

    // The sockets' names belong to whoever is attached, so they are taken only after attaching.
    let mut sockets: Vec<SocketFile> = Vec::new();
    let lifecycle = Lifecycle {
        schema,
        extension,
        options: &options,
        signals: &signals,
        tuner: &tuner,
        collector: &collector,
        housekeeper: &housekeeper,
    };
    lifecycle.run(program.load, || {
        let (control, statistics) = (Path::new(SOCKET), Path::new(stats::socket::SOCKET));
        for socket in [
            control::service::start(control, tuner.clone(), housekeeper.clone()),
            stats::socket::start(statistics, collector.clone()),
        ] {
            sockets.extend(socket.inspect_err(|error| warn!("{error:#}; carrying on without it")));
        }
        // Nothing happens unless a service manager has asked for it.
        let _ = sd_notify::notify(false, &[sd_notify::NotifyState::Ready]);
        report_losses(schema.clone());
        display.map_or(Ok(()), |display| display.start(collector.clone()))
    })
}

/// Logs what `check` would list. A large hierarchy is slow to read, so nothing waits for this.
fn report_losses(schema: Arc<Schema>) {
    let _ = thread::Builder::new().name("survey".into()).spawn(move || {
        let hierarchy = cgroups::mount_point();
        for finding in survey::run(&schema.policy, Path::new("/"), hierarchy.as_deref()) {
            warn!("{finding}");
        }
    });
}

fn listen(address: &SocketAddr) -> Result<TcpListener> {
    // A predecessor that has just detached holds the port until its process is gone.
    let mut result = TcpListener::bind(address);
    for _ in 0..20 {
        if result
            .as_ref()
            .is_err_and(|e| e.kind() == ErrorKind::AddrInUse)
        {
            thread::sleep(Duration::from_millis(50));
            result = TcpListener::bind(address);
        }
    }
    result.with_context(|| format!("cannot serve metrics on {address}; choose another address"))
}
