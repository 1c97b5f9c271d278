//! The guest's part: what a scenario can do inside its machine.

mod audit;
mod figure;
mod kernel_log;
mod runner;
mod scheduler;

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, ensure};
use scx_bench::{read, write};

pub use figure::Figure;
pub use runner::run;
pub use scheduler::{Scheduler, enable_seq};

use crate::protocol::{Event, Plan};

/// A scenario's handle on its machine.
///
/// The scenario's own thread is SCHED_FIFO, so that no workload starves it; it should sleep, not
/// spin. The processes and threads that it starts are normal ones.
pub struct Guest<'a> {
    plan: &'a Plan,
    orders: &'a Receiver<String>,
    /// Every scheduler of this scenario, the latest last.
    schedulers: Vec<Scheduler>,
    missed: RefCell<Vec<String>>,
    allowed_messages: Vec<String>,
    allowed_reports: Vec<String>,
    ejection_allowed: bool,
}

/// What one workload measured under the kernel's scheduler, and under ours.
pub struct Compared<T> {
    /// The control.
    pub kernel: T,
    /// The scheduler under test.
    pub ours: T,
}

impl Guest<'_> {
    /// Starts `scx_POLICY` and waits until it is attached. It runs until it is stopped or the
    /// scenario ends; then the harness proves that it stayed attached and exits cleanly.
    pub fn load(&mut self, policy: &str, args: &[&str]) -> Result<Scheduler> {
        self.load_with(policy, Command::new(format!("scx_{policy}")).args(args))
    }

    /// Like [`load`](Self::load), with a command that has its own environment or wrapper.
    pub fn load_with(&mut self, policy: &str, command: &mut Command) -> Result<Scheduler> {
        let scheduler = Scheduler::start(policy, command)?;
        self.schedulers.push(scheduler.clone());
        scheduler.await_attach()?;
        Ok(scheduler)
    }

    /// Like [`load`](Self::load), but takes over from the running scheduler, which must end well.
    pub fn replace(&mut self, policy: &str, args: &[&str]) -> Result<Scheduler> {
        let predecessor = self.scheduler()?;
        predecessor.audit(false)?;
        let successor = self.load(policy, &[&["--replace"], args].concat())?;
        predecessor.await_replacement().map(|()| successor)
    }

    /// The scheduler that is running.
    pub fn scheduler(&self) -> Result<Scheduler> {
        let running = self
            .schedulers
            .iter()
            .rfind(|scheduler| scheduler.is_running());
        running.cloned().context("no scheduler is loaded")
    }

    /// Runs `workload` under the kernel's scheduler, then under `scx_POLICY`, which it stops again.
    pub fn compare<T>(
        &mut self,
        policy: &str,
        args: &[&str],
        mut workload: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Compared<T>> {
        ensure!(
            scheduler::is_disabled(),
            "the control needs the kernel's scheduler, but another is loaded"
        );
        let kernel = workload(self).context("under the kernel's scheduler")?;
        Ok(Compared {
            kernel,
            ours: self.under(policy, args, workload)?,
        })
    }

    /// Loads `scx_POLICY`, runs `workload` and stops the scheduler.
    pub fn under<T>(
        &mut self,
        policy: &str,
        args: &[&str],
        workload: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let scheduler = self.load(policy, args)?;
        let measured = workload(self).with_context(|| format!("under scx_{policy}"))?;
        scheduler.stop()?;
        Ok(measured)
    }

    /// Starts an assertion on a figure, which is printed with its limit and the scheduler's name.
    /// A miss lets the scenario go on, and fails it at its end.
    pub fn expect(&self, label: &str, value: f64) -> Figure<'_> {
        let label = match self.scheduler() {
            Ok(scheduler) => format!("{}: {label}", scheduler.policy()),
            Err(_) => label.to_owned(),
        };
        Figure::new(label, value, &self.missed)
    }

    /// Runs a program to its end, whatever its exit status.
    pub fn try_run(&self, program: &str, args: &[&str]) -> Result<Output> {
        Output::of(Command::new(program).args(args))
    }

    /// Runs a program that must succeed, and returns its standard output.
    pub fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        self.try_run(program, args)?.success()
    }

    /// Runs a script with busybox's shell, stopping at the first command that fails.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.run("sh", &["-ec", script])
    }

    /// How many CPUs are online.
    pub fn cpus(&self) -> usize {
        // SAFETY: no pointers.
        unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as usize }
    }

    /// The kernel's major and minor version.
    pub fn kernel(&self) -> Result<(u32, u32)> {
        let release = read("/proc/sys/kernel/osrelease")?;
        let mut numbers = release
            .split(|c: char| !c.is_ascii_digit())
            .map_while(|number| number.parse().ok());
        numbers
            .next()
            .zip(numbers.next())
            .with_context(|| format!("no version in {release:?}"))
    }

    /// How many timer interrupts `cpu` has taken since boot. No CPU before it may be offline.
    pub fn timer_interrupts(&self, cpu: usize) -> Result<f64> {
        let table = read("/proc/interrupts")?;
        let mut rows = table.lines().map(str::trim_start);
        let counts = rows.find_map(|row| row.strip_prefix("LOC:"));
        let count = counts.and_then(|counts| counts.split_whitespace().nth(cpu));
        Ok(count.context("no count of timer interrupts")?.parse()?)
    }

    /// A block device on which each direct read waits 1 ms for I/O.
    pub fn slow_disk(&self) -> Result<PathBuf> {
        let device = PathBuf::from("/dev/nullb0");
        if !device.exists() {
            // A kernel that has the driver built in takes these from its command line.
            self.sh("insmod /modules/configfs.ko || true; insmod /modules/null_blk.ko irqmode=2 completion_nsec=1000000")?;
        }
        Ok(device)
    }

    /// Sends every task that can move to CPU 0, and stops the kernel's periodic visits to the
    /// others. This outlasts the scenario.
    pub fn keep_to_first_cpu(&self) -> Result<()> {
        write("/sys/devices/virtual/workqueue/cpumask", 1)?;
        write("/proc/sys/vm/stat_interval", 3600)?;
        self.sh(
            "[ ! -e /proc/sys/kernel/watchdog ] || echo 0 >/proc/sys/kernel/watchdog
            cd /proc; for pid in [0-9]*; do taskset -ap 1 $pid || true; done >/dev/null 2>&1",
        )
        .map(drop)
    }

    /// Lets the kernel log warnings that contain this text. Its reports of bugs still count.
    pub fn allow_kernel_message(&mut self, text: &str) {
        assert!(!text.trim().is_empty(), "name the message that is allowed");
        self.allowed_messages.push(text.to_owned());
    }

    /// Lets the kernel log the ejection of a scheduler that the scenario did not load itself.
    pub fn allow_ejection(&mut self) {
        self.ejection_allowed = true;
    }

    /// Lets the kernel report a bug of its own, if a line of the report has this text.
    pub fn allow_kernel_report(&mut self, text: &str) {
        assert!(!text.trim().is_empty(), "name the report that is allowed");
        self.allowed_reports.push(text.to_owned());
    }

    /// Which of the scenario's guests this is, from 0.
    pub fn index(&self) -> usize {
        self.plan.index
    }

    /// The policy and the settings that were given to `scripts/run`.
    pub fn demo_args(&self) -> Vec<String> {
        self.plan.demo_args.clone()
    }

    /// Sends a message to the scenario's host half.
    pub fn signal_host(&self, message: &str) {
        runner::send(&Event::Signal(message.to_owned()));
    }

    /// Waits for the host half's next message. `None` means that it has returned.
    pub fn wait_for_host(&self) -> Option<String> {
        self.orders.recv().ok()
    }
}

/// How a program ended.
#[derive(Debug)]
pub struct Output {
    /// Its command line.
    pub command: String,
    /// Its exit status; `None` if a signal killed it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Runs a command to its end.
    pub fn of(command: &mut Command) -> Result<Self> {
        let output = command
            .stdin(Stdio::null())
            .output()
            .with_context(|| format!("running {command:?}"))?;
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Self {
            command: format!("{command:?}"),
            code: output.status.code(),
            stdout,
            stderr,
        })
    }

    /// Its standard output if it succeeded, or else an error with all that it printed.
    pub fn success(self) -> Result<String> {
        let Self {
            command,
            code,
            stdout,
            stderr,
        } = self;
        ensure!(
            code == Some(0),
            "{command} ended with status {code:?}:\n{stdout}{stderr}"
        );
        Ok(stdout)
    }
}
