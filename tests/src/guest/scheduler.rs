//! A scheduler under test, and the proof that it stayed attached.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use scx_bench::{read, secs, wait_until};
use serde_json::Value;

use super::{Output, audit};

/// Where each loader's output goes.
pub const LOG_FOLDER: &str = "/var/log/schedulers";
const STATS_SOCKET: &str = "/var/run/scx/root/stats";
/// Long enough for the verifier on a slow clock, or on a busy host.
const PATIENCE: Duration = secs(600);

fn sysfs(file: &str) -> Result<String> {
    read(format!("/sys/kernel/sched_ext/{file}"))
}

/// How many schedulers the kernel has loaded since it booted.
pub fn enable_seq() -> Result<u64> {
    Ok(sysfs("enable_seq")?.parse()?)
}

pub fn is_disabled() -> bool {
    sysfs("state").is_ok_and(|state| state == "disabled")
}

/// A running loader. Dropping the handle does not stop it.
#[derive(Clone)]
pub struct Scheduler(Rc<Loader>);

struct Loader {
    policy: String,
    child: RefCell<Child>,
    log: PathBuf,
    /// The kernel's count of attachments after the last one that was expected.
    enable_seq: Cell<u64>,
    load_time: Cell<Duration>,
    /// The statistics when the current scenario took it over from an earlier one.
    inherited: RefCell<Value>,
    changed: Cell<bool>,
    ended: Cell<bool>,
    expected_to_end: Cell<bool>,
}

impl Scheduler {
    pub(super) fn start(policy: &str, command: &mut Command) -> Result<Self> {
        static LOADS: AtomicU32 = AtomicU32::new(0);
        let state = sysfs("state").context("this kernel has no sched_ext")?;
        ensure!(
            state == "disabled" || command.get_args().any(|arg| arg == "--replace"),
            "cannot load scx_{policy}: sched_ext is {state}"
        );
        let log = PathBuf::from(format!(
            "{LOG_FOLDER}/{:03}-scx_{policy}",
            LOADS.fetch_add(1, Ordering::Relaxed)
        ));
        let output = File::options().append(true).create(true).open(&log)?;
        let enable_seq = Cell::new(enable_seq()?);
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn();
        Ok(Self(Rc::new(Loader {
            policy: policy.to_owned(),
            child: RefCell::new(child.with_context(|| {
                format!("starting scx_{policy}: is it among the scenario's needs?")
            })?),
            log,
            enable_seq,
            load_time: Cell::default(),
            inherited: RefCell::default(),
            changed: Cell::new(false),
            ended: Cell::new(false),
            expected_to_end: Cell::new(false),
        })))
    }

    pub(super) fn await_attach(&self) -> Result<()> {
        let took = wait_until("the scheduler to attach", PATIENCE, || {
            if let Some(status) = self.exit_status()? {
                self.0.ended.set(true);
                bail!(
                    "scx_{} ended with {status} before it attached",
                    self.policy()
                );
            }
            Ok(enable_seq()? > self.0.enable_seq.get() && sysfs("state")? == "enabled")
        })?;
        self.0.load_time.set(took);
        self.0.enable_seq.set(self.0.enable_seq.get() + 1);
        self.assert_attached()
    }

    /// The name that it was loaded by.
    pub fn policy(&self) -> &str {
        &self.0.policy
    }

    /// The loader's process id.
    pub fn pid(&self) -> i32 {
        self.0.child.borrow().id() as i32
    }

    /// How long it last took to attach, to within 10 ms.
    pub fn load_time(&self) -> Duration {
        self.0.load_time.get()
    }

    /// All that the loader has printed.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.0.log)?).into_owned())
    }

    /// Runs its program with other arguments, such as `set`, whatever the exit status.
    pub fn try_run(&self, args: &[&str]) -> Result<Output> {
        self.0.changed.set(true);
        Output::of(Command::new(format!("scx_{}", self.policy())).args(args))
    }

    /// Like [`try_run`](Self::try_run), but it must succeed. Returns the standard output.
    pub fn run(&self, args: &[&str]) -> Result<String> {
        self.try_run(args)?.success()
    }

    /// Its statistics since it was loaded, from the scx_stats socket.
    pub fn stats(&self) -> Result<Value> {
        let mut socket = None;
        wait_until("the statistics socket", secs(60), || {
            self.assert_attached()?;
            socket = UnixStream::connect(STATS_SOCKET).ok();
            Ok(socket.is_some())
        })?;
        let (mut socket, mut line) = (socket.context("no socket")?, String::new());
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(b"{\"req\":\"stats\",\"args\":{\"target\":\"total\"}}\n")?;
        BufReader::new(socket)
            .read_line(&mut line)
            .context("reading the statistics")?;
        let mut reply: Value =
            serde_json::from_str(&line).with_context(|| format!("the statistics were {line:?}"))?;
        ensure!(reply["errno"] == 0, "the statistics were refused: {line}");
        Ok(reply["args"]["resp"].take())
    }

    /// How far a counter has risen during this scenario. Read gauges from [`stats`](Self::stats).
    pub fn counter(&self, name: &str) -> Result<u64> {
        let stats = self.stats()?;
        let total = stats[name]
            .as_u64()
            .with_context(|| format!("no counter {name} in {stats}"))?;
        Ok(total.saturating_sub(self.0.inherited.borrow()[name].as_u64().unwrap_or(0)))
    }

    /// Sends the loader a signal.
    pub fn signal(&self, signal: i32) -> Result<()> {
        self.0.changed.set(true);
        ensure!(
            self.exit_status()?.is_none(),
            "scx_{} has already exited",
            self.policy()
        );
        // SAFETY: no pointers. The child is not reaped, so the id is still its own.
        let sent = unsafe { libc::kill(self.pid(), signal) } == 0;
        ensure!(sent, "cannot send signal {signal}");
        Ok(())
    }

    /// Fails unless it has been attached ever since it was loaded. The harness calls this itself.
    pub fn assert_attached(&self) -> Result<()> {
        let policy = self.policy();
        let lost = format!("scx_{policy} did not stay attached");
        if let Some(status) = self.exit_status()? {
            bail!("{lost}: it ended with {status}");
        }
        let state = sysfs("state")?;
        ensure!(state == "enabled", "{lost}: sched_ext is {state}");
        let (ops, name) = (
            sysfs("root/ops")?,
            policy.split('+').next().unwrap_or(policy),
        );
        ensure!(
            ops == name || ops.starts_with(&format!("{name}_")),
            "{lost}: {ops} is running"
        );
        let (seen, expected) = (enable_seq()?, self.0.enable_seq.get());
        ensure!(
            seen == expected,
            "{lost}: enable_seq went from {expected} to {seen}"
        );
        Ok(())
    }

    /// Declares one restart, as after a CPU's hotplug, and waits until it is attached again.
    pub fn await_restart(&self) -> Result<()> {
        self.0.changed.set(true);
        self.0.inherited.take();
        self.await_attach()
    }

    /// Declares any number of restarts so far, waits until it is attached, and returns the number.
    pub fn accept_restarts(&self) -> Result<u64> {
        let before = self.0.enable_seq.get();
        self.0.changed.set(true);
        self.0.inherited.take();
        wait_until("the scheduler to attach again", PATIENCE, || {
            self.0.enable_seq.set(enable_seq()?);
            Ok(self.exit_status()?.is_some() || self.assert_attached().is_ok())
        })?;
        self.assert_attached()?;
        Ok(self.0.enable_seq.get() - before)
    }

    /// Declares that it ends, by ejection or by a signal, and waits until it has and is detached.
    pub fn await_exit(&self) -> Result<ExitStatus> {
        self.0.expected_to_end.set(true);
        self.reap()
    }

    /// The values of a field of /proc/PID/fdinfo, for all the loader's files that have it.
    pub fn fd_figures(&self, field: &str) -> Result<Vec<f64>> {
        let values = audit::fd_fields(self.pid(), [field])?;
        ensure!(!values.is_empty(), "the loader has no file with {field}");
        Ok(values.iter().map(|[value]| *value as f64).collect())
    }

    /// Proves that it stayed attached and, if it is one of ours, that its accounts are right.
    /// `drained` says that the workloads are gone.
    pub(super) fn audit(&self, drained: bool) -> Result<()> {
        self.assert_attached()?;
        if !sysfs("root/ops")?.ends_with("_scx_classics") {
            return Ok(());
        }
        audit::check(self.pid(), drained)
    }

    /// Proves that it stayed attached, and that it detaches and exits with 0 on SIGINT.
    pub fn stop(&self) -> Result<()> {
        self.audit(false)?;
        self.signal(libc::SIGINT)?;
        let status = self.reap()?;
        ensure!(
            status.success(),
            "scx_{} ended with {status} on SIGINT",
            self.policy()
        );
        Ok(())
    }

    /// Proves that it ends with 0 now that another has taken over.
    pub(super) fn await_replacement(&self) -> Result<()> {
        wait_until("the predecessor to exit", PATIENCE, || {
            Ok(self.exit_status()?.is_some())
        })?;
        self.0.ended.set(true);
        let status = self.exit_status()?.context("no exit status")?;
        ensure!(
            status.success(),
            "scx_{} ended with {status} when replaced",
            self.policy()
        );
        Ok(())
    }

    fn reap(&self) -> Result<ExitStatus> {
        wait_until("the loader to exit", PATIENCE, || {
            Ok(self.exit_status()?.is_some() && is_disabled())
        })?;
        self.0.ended.set(true);
        self.exit_status()?.context("no exit status")
    }

    fn exit_status(&self) -> Result<Option<ExitStatus>> {
        Ok(self.0.child.borrow_mut().try_wait()?)
    }

    /// Not yet stopped, as far as the scenario knows.
    pub(super) fn is_running(&self) -> bool {
        !self.0.ended.get()
    }

    pub(super) fn was_expected_to_end(&self) -> bool {
        self.0.expected_to_end.get()
    }

    pub(super) fn is_unchanged(&self) -> bool {
        !self.0.changed.get()
    }

    /// Passes it on to the next scenario, whose counters start at 0.
    pub(super) fn hand_over(&self) -> Result<()> {
        self.0.inherited.replace(self.stats()?);
        Ok(())
    }

    /// Ends it by whatever it takes, after giving it time to print the kernel's dump.
    pub(super) fn kill(&self) {
        let _ = self.signal(libc::SIGINT);
        let _ = wait_until("its exit", secs(30), || Ok(self.exit_status()?.is_some()));
        let _ = self.signal(libc::SIGKILL);
        let _ = self.reap();
    }
}
