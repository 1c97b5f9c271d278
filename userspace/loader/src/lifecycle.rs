//! Load, attach, watch, detach; and again when CPUs come or go, or a successor fails.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, TryLockError};
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use libbpf_rs::{ErrorKind, MapCore, MapFlags};
use log::{debug, info, warn};
use scx_classics_host::{Attached, SchedExt, ops_name};
use scx_utils::{SCX_ECODE_ACT_RESTART, ScxExitKind};

use crate::bpf::open::OpenOptions;
use crate::bpf::publish::Publisher;
use crate::bpf::skeleton::{Exit, Load, Loaded, Plan, c_text};
use crate::claim::{self, Claim, Room};
use crate::exit::Status;
use crate::extension::Extension;
use crate::housekeeper::Housekeeper;
use crate::orders::{Order, Orders};
use crate::record::{Pulse, Record};
use crate::settings::{Machine, Schema};
use crate::stats::Collector;
use crate::sys::{self, Haste, lock};
use crate::topology::Topology;
use crate::tuner::Tuner;
use crate::{bpf, ejections, kernel, logging, output};

/// The longest that the kernel allows.
pub const MAX_WATCHDOG_MS: u32 = 30_000;

/// The kernel does not announce an ejection or a new CPU, so the loader looks this often.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// CPUs that come online together are less than this apart.
const HOTPLUG_QUIET: Duration = Duration::from_millis(500);

/// The flags that concern loading.
pub struct Options {
    pub partial: bool,
    pub exit_dump_len: u32,
    pub watchdog_ms: u32,
    pub libbpf: OpenOptions,
    pub metrics: Option<SocketAddr>,
}

impl Options {
    /// How to load `policy` on the machine as it is now.
    pub fn plan(&self, policy: &str) -> Result<Plan> {
        let hotplug_seq = SchedExt::read().hotplug_seq;
        Ok(Plan {
            topology: Topology::discover()?,
            libbpf: self.libbpf.clone(),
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

/// Verified BPF, and the machine that it was fitted to.
struct Candidate {
    bpf: Box<dyn Loaded>,
    plan: Plan,
}

enum Next {
    Stop,
    /// With the BPF, if it could be verified while the last was still attached.
    Restart(Option<Box<Candidate>>),
}

/// The main thread's view of the process.
pub struct Lifecycle<'a> {
    pub schema: &'a Arc<Schema>,
    pub load: Load,
    pub extension: Option<&'static dyn Extension>,
    pub options: &'a Options,
    pub orders: &'a Orders,
    pub tuner: &'a Mutex<Tuner>,
    pub collector: &'a Collector,
    pub housekeeper: &'a Housekeeper,
    pub claim: Claim,
    /// Called once, when the scheduler is attached and any predecessor has gone.
    pub serve: Option<Box<dyn FnOnce() -> Result<()> + 'a>>,
}

impl Lifecycle<'_> {
    /// Runs the scheduler until it is stopped, replaced or ejected.
    pub fn run(mut self) -> Result<()> {
        let mut ready = None;
        for restarts in 0.. {
            let candidate = ready.take().map_or_else(|| self.candidate(), Ok)?;
            match self.session(*candidate, restarts)? {
                Next::Stop => break,
                Next::Restart(next) => ready = next,
            }
        }
        info!("detached");
        Ok(())
    }

    /// All that is slow about a start. None of it touches the scheduler that is attached.
    fn candidate(&self) -> Result<Box<Candidate>> {
        // On a restart the host is waiting for us, and a busy one would take minutes over this.
        let _haste = self.serve.is_none().then(Haste::start);
        let plan = self.options.plan(self.schema.policy.name)?;
        let mut bpf = verify(self.load, &plan)?;
        bpf.set_probes(true)?;
        Ok(Box::new(Candidate { bpf, plan }))
    }

    /// One attachment, from start to end.
    fn session(&mut self, candidate: Candidate, restarts: u64) -> Result<Next> {
        let Candidate { mut bpf, plan } = candidate;
        self.prepare(&*bpf, &plan)?;
        let exit_hook = bpf::syscall_exit::start(bpf.contents())?;
        let haste = Haste::start();
        // The kernel makes this comparison too, but not before the first hotplug since boot.
        let outdated = || SchedExt::read().hotplug_seq != plan.hotplug_seq;
        if outdated() {
            return Ok(restart(None));
        }
        let predecessor = match self.claim.make_room(|pause| self.told_to_stop(pause))? {
            Room::Vacant => None,
            Room::Yielded(predecessor) => Some(predecessor),
            Room::Unwanted => return Ok(Next::Stop),
        };
        let link = match bpf.attach() {
            Ok(link) => link,
            Err(_) if outdated() => return Ok(restart(None)),
            Err(error) => return Err(explain_refusal(&*bpf, error)),
        };
        drop(haste);
        let mut record = Record {
            scheduler: self.schema.program(),
            pid: std::process::id(),
            enable_seq: SchedExt::read().enable_seq,
            since: output::timestamp(SystemTime::now()),
            restarts,
            ejected: false,
            metrics: self.options.metrics,
        };
        let mut pulse = Pulse::start(record.save().ok());
        self.claim.settle(predecessor);
        self.serve.take().map_or(Ok(()), |serve| serve())?;
        let up_to_date = !outdated();
        let current = |bpf: &dyn Loaded| up_to_date && bpf.exit().is_none() && !bpf.has_new_cpus();
        if current(&*bpf) {
            info!("running as {} on {}", plan.name, plan.topology.summary());
        }
        bpf.set_probes(false)?;
        sys::trim_heap();

        let mut order = None;
        while matches!(order, None | Some(Order::Resume)) && current(&*bpf) {
            // A tuner that stays locked answers nobody.
            if !matches!(self.tuner.try_lock(), Err(TryLockError::WouldBlock)) {
                pulse.beat();
            }
            order = self.next_order(WATCH_INTERVAL);
        }
        drop(pulse);

        let mut next = None;
        let mut fitted_to = plan.hotplug_seq;
        while bpf.exit().is_none() && SchedExt::read().hotplug_seq != fitted_to {
            await_last_cpu(&*bpf);
            if order.is_some() || !bpf.has_new_cpus() || bpf.exit().is_some() {
                break;
            }
            fitted_to = next.insert(self.candidate()?).plan.hotplug_seq;
        }
        let haste = Haste::start();
        let ended_by_kernel = bpf.exit().is_some();
        // This returns once every task is back with the kernel's scheduler.
        drop(link);
        drop(exit_hook);

        // An ejection just before a stop is still reported.
        match (bpf.exit(), order) {
            (Some(exit), _) if exit.kind == ScxExitKind::SysRq as i32 => {
                Err(Status::SysRq.because("unloaded by SysRq-S"))
            }
            (Some(exit), _) if exit.kind >= ScxExitKind::Error as i32 => {
                record.ejected = true;
                let _ = record.save();
                Err(self.report_ejection(&*bpf, &exit))
            }
            (_, Some(Order::Stop)) => Ok(Next::Stop),
            (_, Some(Order::Yield(successor, detached))) => {
                // Its timers would go on firing under the successor.
                drop(bpf);
                let _ = detached.send(());
                drop(haste);
                Ok(self.await_successor(successor))
            }
            (Some(exit), _)
                if ended_by_kernel && exit.code as u64 & *SCX_ECODE_ACT_RESTART == 0 =>
            {
                info!("{}", describe(&exit));
                Ok(Next::Stop)
            }
            _ => Ok(restart(next)),
        }
    }

    /// Stands by, with every setting, until the successor has attached or failed.
    fn await_successor(&self, pid: i32) -> Next {
        info!("making way for pid {pid}");
        loop {
            match self.next_order(WATCH_INTERVAL) {
                Some(Order::Stop) => return Next::Stop,
                Some(Order::Resume) => break,
                _ => {}
            }
        }
        if !claim::await_vacancy(|pause| self.told_to_stop(pause)) {
            return Next::Stop;
        }
        warn!("pid {pid} did not take over; attaching again");
        Next::Restart(None)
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
            // For the threads that it starts, as for the housekeeper.
            let _haste = Haste::start();
            extension.follow(&|name| bpf::map(bpf.contents(), name))?;
        }
        let targets = self.collector.targets.clone();
        let publisher = Publisher::new(self.schema.clone(), targets, bpf.contents())?;
        lock(self.tuner).retarget(Box::new(publisher), Machine::new(topology))
    }

    fn next_order(&self, timeout: Duration) -> Option<Order> {
        let order = self.orders.wait(timeout);
        if let Some(Order::Reread) = order {
            self.housekeeper.reread();
            return None;
        }
        order
    }

    /// For while nothing is attached. Whoever asks us to yield is turned away, and tries again.
    fn told_to_stop(&self, timeout: Duration) -> bool {
        matches!(self.next_order(timeout), Some(Order::Stop))
    }

    /// Stores and prints the kernel's dump.
    fn report_ejection(&self, bpf: &dyn Loaded, exit: &Exit) -> anyhow::Error {
        let dump = bpf::map(bpf.contents(), ".data.uei_dump").ok();
        let dump = dump.and_then(|map| map.lookup(&[0; 4], MapFlags::ANY).ok().flatten());
        let dump = c_text(dump.unwrap_or_default());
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
        let rule = "=".repeat(80);
        logging::write(&format!("\nDEBUG DUMP\n{rule}\n\n{dump}\n{rule}\n\n"));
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

fn restart(next: Option<Box<Candidate>>) -> Next {
    info!("the CPUs changed; restarting");
    Next::Restart(next)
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
        std::thread::sleep(claim::INTERVAL);
    }
    match Attached::now() {
        Some(attached) => claim::already_running(&attached),
        None => error.context("the kernel refused the scheduler, and dmesg may say why"),
    }
}
