//! Who had each CPU lately, from `bpf/history.h`.

use std::mem::offset_of;
use std::ops::Range;

use super::mapped::Mapped;
use super::{Comm, types};
use crate::host;

const RUNS_AT: usize = offset_of!(types::history, runs);
const RUNS: u64 = ((size_of::<types::history>() - RUNS_AT) / size_of::<types::run>()) as u64;
const MARK_UNIT_NS: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Idle,
    Normal,
    Realtime,
}

/// One task's turn on a CPU.
#[derive(Clone, Debug)]
pub struct Run {
    pub span: Range<u64>,
    pub role: Role,
    pub subject: Option<usize>,
    pub cgroup: u64,
    pub comm: Comm,
    pub pid: u32,
    /// In the whole turn, also outside `span`; unknown while it lasts.
    pub interrupts_ns: Option<u64>,
}

pub struct Histories(pub(super) Mapped<types::history>);

impl Histories {
    /// Before recording: a CPU is idle unless a task turns out to be running on it.
    pub fn begin(&self) {
        for cpu in 0..self.0.len() {
            let idle_until = offset_of!(types::history, idle_until);
            self.0.write(cpu, idle_until, u64::MAX);
        }
        self.follow_hotplug();
    }

    /// An offline CPU would seem idle.
    pub fn follow_hotplug(&self) {
        let online = host::online_cpus();
        for cpu in 0..self.0.len() {
            let is_online = u32::from(online.binary_search(&(cpu as u32)).is_ok());
            self.0
                .write(cpu, offset_of!(types::history, online), is_online);
        }
    }

    /// The runs on `cpu` that are still remembered, cut to `window`, in order.
    pub fn runs(&self, cpu: usize, window: &Range<u64>) -> Vec<Run> {
        let latest: u64 = self.0.read(cpu, offset_of!(types::history, latest));
        let mut runs = Vec::new();
        let mut next: Option<types::mark> = None;
        for number in (latest.saturating_sub(RUNS - 1)..=latest).rev() {
            let at = RUNS_AT + (number % RUNS) as usize * size_of::<types::run>();
            let run: types::run = self.0.read(cpu, at);
            let end = next.map_or(u64::MAX, |mark| mark.at);
            // The second means that the CPU has overwritten this one since.
            if end <= window.start || run.from.at > end {
                break;
            }
            if run.from.at < window.end {
                let growth = |mark: types::mark| mark.interrupts.wrapping_sub(run.from.interrupts);
                runs.push(Run {
                    span: run.from.at.max(window.start)..end.min(window.end),
                    role: match run.role {
                        0 => Role::Idle,
                        1 => Role::Normal,
                        _ => Role::Realtime,
                    },
                    subject: usize::from(run.subject).checked_sub(1),
                    cgroup: run.cgroup,
                    comm: Comm(run.comm),
                    pid: run.pid,
                    interrupts_ns: next.map(|mark| u64::from(growth(mark)) * MARK_UNIT_NS),
                });
            }
            next = Some(run.from);
        }
        runs.reverse();
        runs
    }
}
