//! What a task has used, from the kernel's own accounts.

use std::time::Duration;

use anyhow::Result;
use procfs_core::{FromRead, process::Schedstat};

use crate::sys::{self, field};

/// What a task has used, not counting its children.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Time on a CPU. Up to a tick behind for a task that is running.
    pub cpu: Duration,
    /// Time spent runnable but not running, in waits that have ended.
    pub wait: Duration,
    /// Switches because it went to sleep.
    pub sleeps: u64,
    /// Switches while it was still runnable.
    pub preemptions: u64,
    /// Moves to another CPU.
    pub migrations: u64,
    /// What the workload counts: cycles, round trips, requests, yields or steps.
    pub operations: u64,
}

impl Usage {
    /// The usage of any thread since its start.
    pub fn of_pid(pid: i32) -> Result<Self> {
        let times = Schedstat::from_file(format!("/proc/{pid}/schedstat"))?;
        let sched = sys::read(format!("/proc/{pid}/sched"))?;
        Ok(Self {
            cpu: Duration::from_nanos(times.sum_exec_runtime),
            wait: Duration::from_nanos(times.run_delay),
            sleeps: field(&sched, "nr_voluntary_switches")?,
            preemptions: field(&sched, "nr_involuntary_switches")?,
            migrations: field(&sched, "se.nr_migrations")?,
            operations: 0,
        })
    }

    pub(crate) fn combine(
        self,
        other: Self,
        time: fn(Duration, Duration) -> Duration,
        count: fn(u64, u64) -> u64,
    ) -> Self {
        Self {
            cpu: time(self.cpu, other.cpu),
            wait: time(self.wait, other.wait),
            sleeps: count(self.sleeps, other.sleeps),
            preemptions: count(self.preemptions, other.preemptions),
            migrations: count(self.migrations, other.migrations),
            operations: count(self.operations, other.operations),
        }
    }
}
