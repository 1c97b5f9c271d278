//! When tasks had a CPU: as a hog notes it itself, or as a watcher sees it.

use std::time::Duration;

use anyhow::Result;

use crate::builder::{Builder, Policy, task};
use crate::clock::{now, process_cpu, rescale, sleep, spin, us};
use crate::probe::Span;
use crate::samples::Samples;
use crate::sys::own_switches;
use crate::tasks::{Task, Tasks};
use crate::window::Measurement;

/// How often the recorder reads the clock: a run seems up to this much shorter than it was.
const STEP: Duration = us(10);
/// A longer step means that something else ran: an interrupt, or another task.
const GAP: Duration = us(25);

/// The time, and how many switches came before it.
fn time_and_switches() -> (Duration, i64) {
    loop {
        let switches = own_switches();
        let time = now();
        if own_switches() == switches {
            return (time, switches);
        }
    }
}

impl Builder {
    /// Starts hogs that record each of their runs as a span.
    ///
    /// Any other task ends a run, a kernel thread too; an interrupt does not.
    pub fn recorder(&self) -> Result<Tasks> {
        self.spawn(|probe| {
            let (mut last, mut switches) = time_and_switches();
            let mut laps = 1;
            probe.record(last, last);
            loop {
                spin(laps);
                let mut time = now();
                if time - last <= GAP {
                    laps = rescale(laps, time - last, STEP);
                } else {
                    laps = laps.div_ceil(2);
                    let before = switches;
                    (time, switches) = time_and_switches();
                    if switches != before {
                        probe.record(time, time);
                    }
                }
                probe.extend(time);
                last = time;
            }
        })
    }
}

/// A time for which one recorder ran with no other recorder in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// Which one, counting through the groups that were passed.
    pub task: usize,
    /// From the start of its first run to the end of its last.
    pub span: Span,
    /// The sum of those runs.
    pub ran: Duration,
}

/// The order in which recorders that share one CPU ran during a measurement. The window cuts
/// the first turn and the last one short.
pub fn run_order(measurement: &Measurement, groups: &[&[Task]]) -> Vec<Turn> {
    let mut turns = Vec::new();
    for (index, task) in groups.iter().copied().flatten().enumerate() {
        let runs = measurement.spans(task).iter();
        turns.extend(runs.map(|&span| Turn {
            task: index,
            span,
            ran: span.length(),
        }));
    }
    turns.sort_by_key(|turn| turn.span.start);
    turns.dedup_by(|next, turn| {
        let same = next.task == turn.task;
        if same {
            turn.span.end = next.span.end;
            turn.ran += next.ran;
        }
        same
    });
    turns
}

/// The waits between recorders' runs during a measurement.
///
/// The stretches before a task's first run and after its last count as waits, so that
/// starvation cannot hide.
pub fn waits(measurement: &Measurement, tasks: &[Task]) -> Samples {
    let mut waits = Vec::new();
    for task in tasks {
        let mut since = measurement.start;
        for run in measurement.spans(task) {
            waits.extend(run.start.checked_sub(since));
            since = run.end;
        }
        waits.push((measurement.start + measurement.elapsed).saturating_sub(since));
    }
    waits.into_iter().collect()
}

/// Starts a real-time task that looks at `tasks` once per `step`, and each time records since when
/// each has gained no CPU time. So its longest sample is their longest wait, to within a step.
///
/// Unlike [`waits`], this needs nothing from the tasks. On several emulated CPUs a short turn can
/// pass while the emulator runs the others, and a recorder then misses it.
pub fn watch_progress(tasks: &[&Task], step: Duration) -> Result<Tasks> {
    let pids = Vec::from_iter(tasks.iter().map(|task| task.pid()));
    task().policy(Policy::Fifo(80)).spawn(|probe| {
        let mut seen = vec![(Duration::ZERO, now()); pids.len()];
        loop {
            for (&pid, (cpu, since)) in pids.iter().zip(&mut seen) {
                probe.record(*since, now());
                let used = process_cpu(pid);
                if used != *cpu {
                    (*cpu, *since) = (used, now());
                }
            }
            sleep(step);
        }
    })
}
