//! What tasks and CPUs did during a window of time.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;

use crate::clock::{now, sleep};
use crate::probe::Span;
use crate::samples::Samples;
use crate::sys::{self, field};
use crate::tasks::Task;
use crate::usage::Usage;

/// The time that a CPU had nothing to run.
#[derive(Clone, Copy, Default)]
struct Idle {
    total: Duration,
    in_iowait: Duration,
}

/// Reads each online CPU's idle time, which the kernel gives in hundredths of a second.
fn idle_times() -> Result<HashMap<usize, Idle>> {
    let parse = |line: &str| {
        let mut words = line.strip_prefix("cpu")?.split(' ').map(str::parse::<u64>);
        let cpu = words.next()?.ok()? as usize;
        let [idle, iowait] =
            [words.nth(3)?.ok()?, words.next()?.ok()?].map(|n| Duration::from_millis(n * 10));
        Some((
            cpu,
            Idle {
                total: idle + iowait,
                in_iowait: iowait,
            },
        ))
    };
    Ok(sys::read("/proc/stat")?.lines().filter_map(parse).collect())
}

/// How many context switches the machine has made since its boot.
pub fn context_switches() -> Result<u64> {
    field(&sys::read("/proc/stat")?, "ctxt")
}

/// A measurement under way, for when there is something to do meanwhile. See [`measure`].
pub struct Window<'a> {
    start: Duration,
    tasks: Vec<(&'a Task, Usage)>,
    idle: HashMap<usize, Idle>,
}

impl<'a> Window<'a> {
    /// Starts to measure these groups of tasks, and the machine.
    pub fn open(groups: &[&'a [Task]]) -> Result<Self> {
        let start = now();
        let idle = idle_times()?;
        let tasks = groups
            .iter()
            .copied()
            .flatten()
            .map(|task| Ok((task, task.usage()?)));
        Ok(Self {
            start,
            idle,
            tasks: tasks.collect::<Result<_>>()?,
        })
    }

    /// Ends the measurement.
    pub fn close(self) -> Result<Measurement> {
        let end = now();
        let mut idle = idle_times()?;
        idle.retain(|cpu, _| self.idle.contains_key(cpu));
        for (cpu, after) in &mut idle {
            after.total = after.total.saturating_sub(self.idle[cpu].total);
            after.in_iowait = after.in_iowait.saturating_sub(self.idle[cpu].in_iowait);
        }
        let mut tasks = HashMap::new();
        for (task, before) in &self.tasks {
            let usage =
                task.usage()?
                    .combine(*before, Duration::saturating_sub, u64::saturating_sub);
            tasks.insert(task.pid(), (usage, Vec::new()));
        }
        // Copying samples takes a while, so it comes after every reading.
        for (task, _) in &self.tasks {
            let mut spans = task.spans()?;
            spans.retain(|span| span.end >= self.start && span.start < end);
            tasks.entry(task.pid()).or_default().1 = spans;
        }
        Ok(Measurement {
            start: self.start,
            elapsed: end - self.start,
            tasks,
            idle,
        })
    }
}

/// Measures these groups of tasks, and the machine, for `length`.
pub fn measure(length: Duration, groups: &[&[Task]]) -> Result<Measurement> {
    let window = Window::open(groups)?;
    sleep(length);
    window.close()
}

/// What happened in a window. Asking about a task that was not measured panics.
pub struct Measurement {
    /// When the window opened, on the clock of [`now`].
    pub start: Duration,
    /// How long it was open.
    pub elapsed: Duration,
    tasks: HashMap<i32, (Usage, Vec<Span>)>,
    idle: HashMap<usize, Idle>,
}

impl Measurement {
    fn of(&self, task: &Task) -> &(Usage, Vec<Span>) {
        self.tasks
            .get(&task.pid())
            .expect("the task was not among those measured")
    }

    /// What the tasks used between them.
    pub fn usage(&self, tasks: &[Task]) -> Usage {
        let add = |sum: Usage, task| {
            sum.combine(
                self.of(task).0,
                Duration::saturating_add,
                u64::saturating_add,
            )
        };
        tasks.iter().fold(Usage::default(), add)
    }

    /// The tasks' CPU time, in percent of one CPU.
    pub fn share(&self, tasks: &[Task]) -> f64 {
        self.percent(self.usage(tasks).cpu)
    }

    /// Each task's CPU time, in percent of one CPU.
    pub fn shares(&self, tasks: &[Task]) -> Vec<f64> {
        tasks.chunks(1).map(|task| self.share(task)).collect()
    }

    /// A count as a rate.
    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.elapsed.as_secs_f64()
    }

    /// Preemptions per operation: for request workers, per request.
    pub fn preemptions_per_operation(&self, tasks: &[Task]) -> f64 {
        let usage = self.usage(tasks);
        usage.preemptions as f64 / usage.operations as f64
    }

    /// A task's spans that overlap the window, oldest first.
    pub fn spans(&self, task: &Task) -> &[Span] {
        &self.of(task).1
    }

    /// The lengths of the tasks' spans: wake-up latencies, or a recorder's runs.
    pub fn samples(&self, tasks: &[Task]) -> Samples {
        tasks
            .iter()
            .flat_map(|task| self.spans(task))
            .map(Span::length)
            .collect()
    }

    /// Idle time, waits for I/O included, in percent of the whole machine.
    pub fn idle_pct(&self) -> f64 {
        self.percent(self.idle.values().map(|idle| idle.total).sum()) / self.idle.len() as f64
    }

    /// One CPU's idle time in percent; NaN if it was offline.
    pub fn cpu_idle_pct(&self, cpu: usize) -> f64 {
        self.idle
            .get(&cpu)
            .map_or(f64::NAN, |idle| self.percent(idle.total))
    }

    /// How long CPUs idled while one of their tasks waited for I/O.
    pub fn iowait(&self) -> Duration {
        self.idle.values().map(|idle| idle.in_iowait).sum()
    }

    fn percent(&self, time: Duration) -> f64 {
        100.0 * time.as_secs_f64() / self.elapsed.as_secs_f64()
    }
}
