//! The default command: load the scheduler, and serve it until it stops.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use clap::ArgMatches;
use log::warn;
use scx_classics_host::Attached;
use scx_classics_host::control::SOCKET;
use scx_classics_host::server::SocketFile;

use super::{Program, survey};
use crate::bpf::open::OpenOptions;
use crate::cgroups::{self, Resolver};
use crate::claim::{Claim, Room};
use crate::config_watch::ConfigWatch;
use crate::exit::invalid;
use crate::housekeeper::Housekeeper;
use crate::lifecycle::{Lifecycle, MAX_WATCHDOG_MS, Options};
use crate::orders::{Order, Orders};
use crate::record::Record;
use crate::settings::Machine;
use crate::stats::{self, Collector};
use crate::sys::{Haste, Inotify};
use crate::topology::Topology;
use crate::tuner::Tuner;
use crate::{cli, control, logging, preflight};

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
    let path = |flag| matches.get_one::<String>(flag).map(String::as_str);
    Ok(Options {
        partial: matches.get_flag("partial"),
        exit_dump_len: matches.get_one("exit-dump-len").copied().unwrap_or(0),
        watchdog_ms,
        metrics: matches.get_one("metrics-listen").copied(),
        libbpf: OpenOptions::new(path("kconfig"), path("btf-custom-path"))?,
    })
}

pub fn run(program: &Program, matches: &ArgMatches) -> Result<()> {
    let (schema, extension) = (&program.schema, program.extension);
    let display = super::display(matches, "stats");
    if display.is_none() && matches.get_flag("json") {
        return Err(invalid("--json goes with --stats or --monitor"));
    }
    let options = options(matches)?;
    let watched = matches
        .get_one::<PathBuf>("config")
        .filter(|_| matches.get_flag("watch-config"));
    let config_watch = watched.map(|path| ConfigWatch::new(path));
    let layers = cli::initial_layers(schema, matches)?;
    let inotify = Inotify::new().map(Arc::new);
    let resolver = Resolver::new(None, inotify.as_ref().ok().cloned());
    let topology = Topology::discover()?;
    let machine = Machine::new(&topology);
    let tuner = Tuner::new(schema.clone(), extension, machine, layers, resolver)?;
    preflight::check(Path::new("/"))?;

    let orders = Orders::open()?;
    logging::move_to_thread()?;
    let replace = matches.get_flag("replace");
    let mut claim = Claim::new();
    // Whatever is in the way is found before the slow part, unless it is to be replaced after that.
    let replaceable = || replace && Attached::now().is_some_and(|other| other.ours().is_some());
    if !replaceable() {
        match claim.make_room(|pause| matches!(orders.wait(pause), Some(Order::Stop))) {
            Ok(Room::Unwanted) => return Ok(()),
            Err(error) if !replaceable() => return Err(error),
            _ => {}
        }
    }
    claim.replace = replace;
    if let Err(error) = &inotify {
        warn!("rules will miss new cgroups ({error}); raise fs.inotify.max_user_instances");
    }
    tuner.warnings().iter().for_each(|text| warn!("{text}"));

    let loading = survey::Loading::new(&tuner, &topology);
    let tuner = Arc::new(Mutex::new(tuner));
    let collector = Arc::new(Collector::new(&schema.policy).with(extension));
    let housekeeper = Housekeeper::start(tuner.clone(), inotify.ok())?;
    if let Some(watch) = config_watch {
        let housekeeper = housekeeper.clone();
        watch.start(move || housekeeper.reread())?;
    }
    let serve_metrics =
        |address| stats::http::start(listen(address)?, collector.clone(), tuner.clone());
    let inherited_address = options
        .metrics
        .filter(|&address| replace && is_predecessor_s(address));
    if inherited_address.is_none() {
        options.metrics.map_or(Ok(()), serve_metrics)?;
    }

    // The sockets' names belong to whoever is attached, so they are taken only after attaching.
    let mut sockets: Vec<SocketFile> = Vec::new();
    let serve = || {
        let carry_on = |error: &anyhow::Error| warn!("{error:#}; carrying on without it");
        let (control, statistics) = (Path::new(SOCKET), Path::new(stats::socket::SOCKET));
        let messenger = orders.messenger.clone();
        // Its threads keep this, so that root is answered promptly however busy the host is.
        let haste = Haste::start();
        let control =
            control::service::start(control, tuner.clone(), housekeeper.clone(), messenger);
        drop(haste);
        for socket in [control, stats::socket::start(statistics, collector.clone())] {
            sockets.extend(socket.inspect_err(carry_on));
        }
        let _ = inherited_address
            .map_or(Ok(()), serve_metrics)
            .inspect_err(carry_on);
        // Nothing happens unless a service manager has asked for it.
        let _ = sd_notify::notify(false, &[sd_notify::NotifyState::Ready]);
        report_losses(loading);
        display.map_or(Ok(()), |display| display.start(collector.clone()))
    };
    let lifecycle = Lifecycle {
        schema,
        load: program.load,
        extension,
        options: &options,
        orders: &orders,
        tuner: &tuner,
        collector: &collector,
        housekeeper: &housekeeper,
        claim,
        serve: Some(Box::new(serve)),
    };
    lifecycle.run()
}

/// Whether all that keeps us from `address` is the scheduler that we are to replace.
fn is_predecessor_s(address: SocketAddr) -> bool {
    let theirs = Attached::now()
        .and(Record::latest())
        .and_then(|record| record.metrics);
    theirs.is_some_and(|theirs| theirs.port() == address.port())
        && TcpListener::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
}

/// Logs what `check` would list. A large hierarchy is slow to read, so nothing waits for this.
fn report_losses(loading: survey::Loading) {
    let _ = thread::Builder::new().name("survey".into()).spawn(move || {
        let hierarchy = cgroups::mount_point();
        for finding in survey::run(loading, Path::new("/"), hierarchy.as_deref()) {
            warn!("{finding}");
        }
    });
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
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
