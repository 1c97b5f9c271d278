//! Load, attach, watch, detach; and again when CPUs come or go.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use libbpf_rs::{ErrorKind, MapCore, MapFlags};
use log::{debug, info, warn};
use scx_classics_host::{Attached, SchedExt, ops_name};
use scx_utils::libbpf_clap_opts::LibbpfOpts;
use scx_utils::{SCX_ECODE_ACT_RESTART, ScxExitKind};

use crate::bpf::publish::Publisher;
use crate::bpf::skeleton::{Exit, Load, Loaded, Plan, c_text};
use crate::exit::Status;
use crate::extension::Extension;
use crate::housekeeper::Housekeeper;
use crate::record::{self, Record};
use crate::settings::{Machine, Schema};
use crate::stats::Collector;
use crate::sys::{self, Signal, Signals, lock};
use crate::topology::Topology;
use crate::tuner::Tuner;
use crate::{bpf, ejections, kernel, output};

/// The longest that the kernel allows.
pub const MAX_WATCHDOG_MS: u32 = 30_000;

/// The kernel does not announce an ejection or a new CPU, so the loader looks this often.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// CPUs that come online together are less than this apart.
const HOTPLUG_QUIET: Duration = Duration::from_millis(500);

/// A scheduler that has just been told to stop gets this long to start detaching.
const PREDECESSOR_GRACE: Duration = Duration::from_secs(1);
/// The longest wait for another loader to finish loading or leaving.
const CLAIM_WITHIN: Duration = Duration::from_secs(60);
const CLAIM_INTERVAL: Duration = Duration::from_millis(20);

/// The flags that concern loading.
pub struct Options {
    pub partial: bool,
    pub exit_dump_len: u32,
    pub watchdog_ms: u32,
    pub libbpf: LibbpfOpts,
}

impl Options {
    /// How to load `policy` on the machine as it is now.
    pub fn plan(&self, policy: &str) -> Result<Plan> {
        let hotplug_seq = SchedExt::read().hotplug_seq;
        Ok(Plan {
            topology: Topology::discover()?,
            open_options: self.libbpf.clone().into_bpf_open_opts(),
            name: ops_name(policy),
            timeout_ms: self.watchdog_ms,
            exit_dump_len: self.exit_dump_len,
            hotplug_seq,
            partial: self.partial,
        })
    }
}

/// Has the kernel verify the BPF.
pub fn verify(load: Load, plan: &Plan) -> Result<Box<dyn Loaded>> {
    load(plan).map_err(|error| {
        // The verifier's refusal is EACCES, which has the same kind as EPERM.
        let denied = error
            .downcast_ref::<libbpf_rs::Error>()
            .map(libbpf_rs::Error::kind);
        let text = format!("{error:#}");
        if denied == Some(ErrorKind::PermissionDenied) && text.contains("(os error 1)") {
            return Status::NoPrivilege.because(
                "the kernel does not permit this process to load BPF; run it as root, outside \
                 any user namespace or seccomp filter",
            );
        }
        error
    })
}

/// Keeps our other loaders from starting, for as long as it is held.
pub struct Claim {
    _lock: Option<File>,
}

/// Waits until no scheduler is attached or on its way. Returns `None` if told to stop meanwhile.
pub fn claim(signals: &Signals) -> Result<Option<Claim>> {
    // Without a writable /run, the kernel still lets only one attach.
    let file = record::open_lock().ok();
    let started = Instant::now();
    loop {
        let contended = |file: &File| matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if SchedExt::read().is_disabled() && !file.as_ref().is_some_and(contended) {
            return Ok(Some(Claim { _lock: file }));
        }
        if let Some(attached) = Attached::now().filter(|_| started.elapsed() > PREDECESSOR_GRACE) {
            return Err(already_running(&attached));
        }
        if started.elapsed() > CLAIM_WITHIN {
            let message = "another scheduler is stuck starting or stopping; end its process first";
            return Err(Status::OtherScheduler.because(message));
        }
        if signals.wait(CLAIM_INTERVAL) == Some(Signal::Stop) {
            return Ok(None);
        }
    }
}

fn already_running(attached: &Attached) -> anyhow::Error {
    let name = attached.describe();
    Status::OtherScheduler.because(format!(
        "{name} is already running, and was left untouched; stop it first"
    ))
}

enum Next {
    Stop,
    Restart,
}

/// The main thread's view of the process.
pub struct Lifecycle<'a> {
    pub schema: &'a Arc<Schema>,
    pub extension: Option<&'static dyn Extension>,
    pub options: &'a Options,
    pub signals: &'a Signals,
    pub tuner: &'a Mutex<Tuner>,
    pub collector: &'a Collector,
    pub housekeeper: &'a Housekeeper,
}

impl Lifecycle<'_> {
    /// Runs the scheduler until it is stopped or ejected. `serve` is called once it first attaches.
    pub fn run(&self, load: Load, serve: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut serve = Some(serve);
        for restarts in 0.. {
            let plan = self.options.plan(self.schema.policy.name)?;
            let attached = &mut || serve.take().map_or(Ok(()), |serve| serve());
            match self.session(&mut *verify(load, &plan)?, &plan, restarts, attached)? {
                Next::Stop => break,
                Next::Restart => info!("the CPUs changed; restarting"),
            }
        }
        info!("detached");
        Ok(())
    }

    /// One attachment, from start to end.
    fn session(
        &self,
        bpf: &mut dyn Loaded,
        plan: &Plan,
        restarts: u64,
        attached: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Next> {
        self.prepare(bpf, plan)?;
        let _exit_hook = bpf::syscall_exit::start(bpf.contents())?;
        if self.stop_requested(Duration::ZERO) {
            return Ok(Next::Stop);
        }
        // The kernel makes this comparison too, but not before the first hotplug since boot.
        let outdated = || SchedExt::read().hotplug_seq != plan.hotplug_seq;
        let link = match bpf.attach() {
            Ok(link) => link,
            Err(_) if outdated() => return Ok(Next::Restart),
            Err(error) => return Err(explain_refusal(bpf, error)),
        };
        let mut record = Record {
            scheduler: self.schema.program(),
            pid: std::process::id(),
            enable_seq: SchedExt::read().enable_seq,
            since: output::timestamp(SystemTime::now()),
            restarts,
            ejected: false,
        };
        let _ = record.save();
        attached()?;
        let up_to_date = !outdated();
        let current = || up_to_date && bpf.exit().is_none() && !bpf.has_new_cpus();
        if current() {
            info!("running as {} on {}", plan.name, plan.topology.summary());
        }
        sys::trim_heap();

        let mut stopping = false;
        while !stopping && current() {
            stopping = self.stop_requested(WATCH_INTERVAL);
        }
        if outdated() {
            await_last_cpu(bpf);
        }
        let ended_by_kernel = bpf.exit().is_some();
        // This returns once every task is back with the kernel's scheduler.
        drop(link);

        // An ejection just before a stop is still reported.
        match bpf.exit() {
            Some(exit) if exit.kind == ScxExitKind::SysRq as i32 => {
                Err(Status::SysRq.because("unloaded by SysRq-S"))
            }
            Some(exit) if exit.kind >= ScxExitKind::Error as i32 => {
                let error = self.report_ejection(bpf, &exit);
                record.ejected = true;
                let _ = record.save();
                Err(error)
            }
            _ if stopping => Ok(Next::Stop),
            Some(exit) if ended_by_kernel && exit.code as u64 & *SCX_ECODE_ACT_RESTART != 0 => {
                Ok(Next::Restart)
            }
            Some(exit) if ended_by_kernel => {
                info!("{}", describe(&exit));
                Ok(Next::Stop)
            }
            _ => Ok(Next::Restart),
        }
    }

    fn prepare(&self, bpf: &dyn Loaded, plan: &Plan) -> Result<()> {
        let topology = &plan.topology;
        if topology.caches_guessed {
            warn!("sysfs does not describe the caches; assuming one for each node and package");
        }
        topology.cpus.iter().for_each(|cpu| debug!("{cpu:?}"));
        bpf::write_topology(bpf.contents(), topology)?;
        self.collector.follow(bpf.contents())?;
        if let Some(extension) = self.extension {
            extension.follow(&|name| bpf::map(bpf.contents(), name))?;
        }
        let publisher = Publisher::new(self.schema.clone(), bpf.contents())?;
        lock(self.tuner).retarget(Box::new(publisher), Machine::new(topology))
    }

    /// Waits for a signal, for `timeout` at most.
    fn stop_requested(&self, timeout: Duration) -> bool {
        let signal = self.signals.wait(timeout);
        if signal == Some(Signal::Reread) {
            self.housekeeper.reread();
        }
        signal == Some(Signal::Stop)
    }

    /// Prints and stores the kernel's dump.
    fn report_ejection(&self, bpf: &dyn Loaded, exit: &Exit) -> anyhow::Error {
        let dump = bpf::map(bpf.contents(), ".data.uei_dump").ok();
        let dump = dump.and_then(|map| map.lookup(&[0; 4], MapFlags::ANY).ok().flatten());
        let dump = c_text(dump.unwrap_or_default());
        let rule = "=".repeat(80);
        output::to_stderr(&format!("\nDEBUG DUMP\n{rule}\n\n{dump}\n{rule}\n\n"));

        let reason = describe(exit);
        let release = kernel::read("/proc/sys/kernel/osrelease").unwrap_or_default();
        let name = ops_name(self.schema.policy.name);
        let settings = lock(self.tuner).report().to_toml();
        let text = format!("{reason}\n{name} on Linux {release}\n\n{settings}\n{dump}");
        let directory = Path::new(ejections::DIRECTORY);
        let kept = match ejections::save(directory, &self.schema.program(), &text) {
            Ok(path) => format!("the dump is in {}", path.display()),
            Err(error) => format!(
                "the dump cannot be kept in {}: {error}",
                directory.display()
            ),
        };
        let mut message = format!("ejected by the kernel: {reason}; {kept}");
        if exit.kind == ScxExitKind::ErrorStall as i32 {
            message += &match ejections::real_time_hog(&dump) {
                Some(hog) => format!(
                    "; the real-time task {hog} held a CPU on which others waited: unpin them, or limit it"
                ),
                None => "; a real-time task that never leaves its CPU can cause this".to_owned(),
            };
        }
        Status::Ejected.because(message)
    }
}

/// Waits until no more CPUs come online. Linux 6.12 deadlocks if it unloads a scheduler while it
/// starts a CPU for the first time: the CPU's new threads join the fair class, which cannot run
/// until the unload gets the hotplug lock.
fn await_last_cpu(bpf: &dyn Loaded) {
    let mut seen = None;
    while bpf.exit().is_none() && seen != Some(SchedExt::read().hotplug_seq) {
        seen = Some(SchedExt::read().hotplug_seq);
        std::thread::sleep(HOTPLUG_QUIET);
        sys::wait_out_hotplug();
    }
}

/// On one line, whatever a task's name holds.
fn describe(exit: &Exit) -> String {
    let text = match exit.message.trim() {
        "" => exit.reason.clone(),
        message => format!("{} ({message})", exit.reason),
    };
    text.replace(char::is_control, " ")
}

fn explain_refusal(bpf: &dyn Loaded, error: anyhow::Error) -> anyhow::Error {
    if let Some(exit) = bpf.exit() {
        return anyhow!("the scheduler failed to start: {}", describe(&exit));
    }
    // Someone else's loader, which does not take our lock, may have won a race.
    while SchedExt::read().state == "enabling" {
        std::thread::sleep(CLAIM_INTERVAL);
    }
    match Attached::now() {
        Some(attached) => already_running(&attached),
        None => error.context("the kernel refused the scheduler, and dmesg may say why"),
    }
}
