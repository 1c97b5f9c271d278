//! Running tasks: waiting for them, reading their reports, ending them.

use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::wait::WaitPidFlag;

use crate::clock::{ms, now, process_cpu, sleep};
use crate::probe::{SharedProbe, Span};
use crate::samples::Samples;
use crate::sys;
use crate::usage::Usage;

/// How long killed tasks get to exit under the scheduler before they are lifted above it.
const EXIT_GRACE: Duration = ms(50);

/// One process of a workload. It stays a zombie when it ends, so that it can still be measured.
pub struct Task {
    pid: i32,
    probe: SharedProbe,
}

impl Task {
    /// Its process id.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// What it has used since its fork. Fails if the task has.
    pub fn usage(&self) -> Result<Usage> {
        self.ended(WaitPidFlag::WNOHANG)?;
        Usage::of_pid(self.pid).map(|usage| Usage {
            operations: self.probe.operations(),
            ..usage
        })
    }

    /// All that it has recorded, oldest first. Fails if the task has.
    pub fn spans(&self) -> Result<Vec<Span>> {
        self.ended(WaitPidFlag::WNOHANG)?;
        self.probe.spans()
    }

    fn ended(&self, flags: WaitPidFlag) -> Result<bool> {
        let succeeded = sys::wait(self.pid, flags | WaitPidFlag::WNOWAIT)?;
        ensure!(
            succeeded != Some(false),
            "process {} of the workload failed or was killed",
            self.pid
        );
        Ok(succeeded.is_some())
    }
}

/// Tasks that were started together. Dropping this kills and reaps them.
#[derive(Default)]
#[must_use = "the tasks are killed when this is dropped"]
pub struct Tasks {
    tasks: Vec<Task>,
    started: Duration,
}

impl Tasks {
    pub(crate) fn push(&mut self, pid: i32, probe: SharedProbe) {
        self.tasks.push(Task { pid, probe });
    }

    pub(crate) fn start(&mut self) {
        self.started = now();
        self.iter().for_each(|task| task.probe.open_gate());
    }

    /// When they were let go, on the clock of [`now`].
    pub fn started(&self) -> Duration {
        self.started
    }

    /// Waits until all have ended, and returns how long after the start each one did.
    pub fn wait(&self) -> Result<Samples> {
        let finish = |task: &Task| {
            task.ended(WaitPidFlag::empty())?;
            // Another program cannot report its end.
            Ok(task.probe.finished().unwrap_or_else(now) - self.started)
        };
        self.iter().map(finish).collect()
    }

    /// Waits until they have recorded `count` spans between them, and returns the lengths of all.
    pub fn samples(&self, count: usize) -> Result<Samples> {
        loop {
            let (mut spans, mut running) = (Vec::new(), false);
            for task in self.iter() {
                running |= !task.ended(WaitPidFlag::WNOHANG)?;
                spans.extend(task.spans()?);
            }
            if spans.len() >= count {
                return Ok(spans.iter().map(Span::length).collect());
            }
            ensure!(
                running,
                "the tasks ended after {} of {count} samples",
                spans.len()
            );
            sleep(ms(250));
        }
    }

    /// The CPU time of their threads and living descendants: for a program that forks its workers.
    pub fn family_cpu(&self) -> Result<Duration> {
        let entries = std::fs::read_dir("/proc")?.flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let is_ours = |&pid: &i32| {
            // SAFETY: no pointers.
            let group = unsafe { libc::getpgid(pid) };
            self.iter().any(|task| task.pid == group)
        };
        self.check_running()?;
        Ok(pids.filter(is_ours).map(process_cpu).sum())
    }

    /// Fails if one of them has ended.
    pub fn check_running(&self) -> Result<()> {
        for task in self.iter() {
            ensure!(
                !task.ended(WaitPidFlag::WNOHANG)?,
                "process {} ended early",
                task.pid
            );
        }
        Ok(())
    }

    /// Sends a signal to each, and to its descendants.
    pub fn signal(&self, signal: i32) {
        for task in self.iter() {
            // SAFETY: no pointers. The id cannot have been reused, as the task is not reaped yet.
            unsafe {
                if libc::killpg(task.pid, signal) != 0 {
                    libc::kill(task.pid, signal);
                }
            }
        }
    }
}

impl std::ops::Deref for Tasks {
    type Target = [Task];

    fn deref(&self) -> &[Task] {
        &self.tasks
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
        let deadline = now() + EXIT_GRACE;
        while !self.tasks.is_empty() && now() < deadline {
            sleep(ms(2));
            self.tasks
                .retain(|task| matches!(sys::wait(task.pid, WaitPidFlag::WNOHANG), Ok(None)));
        }
        // A starved or throttled task must run to die. Without the privilege, all we can do is wait.
        for straggler in self.iter() {
            sys::outrank_normal_tasks(straggler.pid);
        }
        for straggler in self.iter() {
            let _ = sys::wait(straggler.pid, WaitPidFlag::empty());
        }
    }
}
