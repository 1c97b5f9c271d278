//! The experiments of `scx_bench`: each starts workloads under whichever scheduler is in force,
//! and returns its figures.

mod cost;
mod desktop;
mod latency;
mod programs;
mod shares;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

pub use latency::{DeadlineGroups, deadline_groups};

use programs::{make, nginx, postgres, redis, stress};

use crate::{Builder, Measurement, Task, allowed_cpus, suite, task};

/// Measured values, each with a label that ends in its unit.
pub type Figures = Vec<(String, f64)>;

/// What experiments are told.
pub struct Setup {
    /// The CPUs that they may use.
    pub cpus: Vec<usize>,
    /// Multiplies their lengths.
    pub scale: f64,
    /// A folder for scratch files.
    pub scratch: PathBuf,
    /// A null_blk device, which interbench's loads then use in place of a scratch file.
    pub null_disk: Option<PathBuf>,
    /// A folder of C files to compile.
    pub sources: Option<PathBuf>,
    /// Made on first use, which takes longer than a run does.
    database: OnceCell<postgres::Database>,
    redis: OnceCell<redis::Servers>,
    /// The rate at which each server was first saturated.
    first_rates: RefCell<HashMap<&'static str, f64>>,
}

impl Setup {
    /// Full-length experiments on all the CPUs that the caller may use.
    pub fn new() -> Result<Self> {
        Ok(Self {
            cpus: allowed_cpus()?,
            scale: 1.0,
            scratch: "/var/tmp".into(),
            null_disk: None,
            sources: None,
            database: OnceCell::new(),
            redis: OnceCell::new(),
            first_rates: RefCell::default(),
        })
    }

    fn time(&self, full: Duration) -> Duration {
        full.mul_f64(self.scale)
    }

    fn count(&self, full: u32) -> u32 {
        (f64::from(full) * self.scale).ceil() as u32
    }

    fn per_cpu(&self, tasks: usize) -> Builder {
        task().count(tasks * self.cpus.len())
    }

    fn pinned(&self) -> Builder {
        task().cpus(self.cpus.first().copied())
    }

    /// What `tasks` got, in percent of the machine.
    fn share(&self, window: &Measurement, tasks: &[Task]) -> f64 {
        window.share(tasks) / self.cpus.len() as f64
    }
}

/// One way to load a machine.
pub struct Experiment {
    /// What it is chosen by.
    pub name: &'static str,
    /// What it does.
    pub about: &'static str,
    /// The programs that it runs.
    pub programs: &'static [&'static str],
    /// Runs it once.
    pub run: fn(&Setup) -> Result<Figures>,
}

const fn own(
    name: &'static str,
    about: &'static str,
    run: fn(&Setup) -> Result<Figures>,
) -> Experiment {
    Experiment {
        name,
        about,
        programs: &[],
        run,
    }
}

impl Experiment {
    const fn with(self, programs: &'static [&'static str]) -> Self {
        Self { programs, ..self }
    }
}

/// Every experiment, in the order in which they run.
#[rustfmt::skip]
pub const ALL: &[Experiment] = &[
    own("switch", "A pipe round trip, and a fork with its exit, on one CPU", cost::switch),
    own("crowd", "A switch among 10 runnable threads on one CPU, and among 1,000", cost::crowd),
    own("unpinned", "A pipe round trip, and a fork with its exit, on an idle machine", cost::unpinned),
    own("saturated", "A switch while every CPU has two runnable threads", cost::saturated),
    own("pipes", "Pipe pairs, from a quarter of the CPUs to twice their number", cost::pipes),
    own("tcp", "The same over loopback TCP", cost::tcp),
    own("wakeup-hogs", "A sleeper's wake-up latency beside two hogs per CPU", latency::beside_hogs),
    own("wakeup-hackbench", "The wake-up latency of a sleeper per CPU beside hackbench", latency::beside_hackbench)
        .with(&["hackbench"]),
    own("workers", "Three request workers per CPU beside two hogs per CPU", latency::workers),
    own("deadlines", "FDL's experiment: sleepers in three cgroups beside hackbench", latency::deadlines)
        .with(&["hackbench"]),
    own("fairness", "Nice 0 against nice 5 on one CPU; two equal hogs per CPU", shares::fairness),
    own("build", "A make-like job beside a nice-19 hog per CPU", shares::build),
    own("one-too-many", "Equal jobs, one more than there are CPUs", shares::one_too_many),
    own("idle", "Idle time while there is a task for every CPU", shares::idle),
    own("interbench-none", "interbench's tasks alone", desktop::none),
    own("interbench-video", "Beside its Video task", desktop::video),
    own("interbench-x", "Beside its X task", desktop::x),
    own("interbench-burn", "Beside a hog per CPU", desktop::burn),
    own("interbench-write", "Beside a writer", desktop::write),
    own("interbench-read", "Beside a reader", desktop::read),
    own("interbench-ring", "Beside a token ring", desktop::ring),
    own("interbench-compile", "Beside Burn, Write and Read", desktop::compile),
    own("interbench-memload", "Beside a task that fills and copies memory", desktop::memload),
    own("hackbench", "hackbench with a group per CPU", stress::hackbench).with(&["hackbench"]),
    own("hackbench-threads", "The same with threads and pipes", stress::hackbench_threads).with(&["hackbench"]),
    own("stress-ng", "stress-ng's switch, futex and fork stressors", stress::stress_ng).with(&["stress-ng"]),
    own("cyclictest", "cyclictest as a normal task beside a hog per CPU", stress::cyclictest)
        .with(&["cyclictest"]),
    own("make", "make -j on the C files of --sources", make::make).with(&["make", "cc"]),
    own("pgbench", "PostgreSQL under pgbench, with two clients per CPU that read", postgres::reads)
        .with(&["initdb", "postgres", "pgbench"]),
    own("pgbench-write", "The same with clients that update, read and insert", postgres::writes)
        .with(&["initdb", "postgres", "pgbench"]),
    own("redis", "A Redis server and a redis-benchmark per CPU", redis::alone)
        .with(&["redis-server", "redis-benchmark"]),
    own("redis-make", "The same beside make -j", redis::beside_make)
        .with(&["redis-server", "redis-benchmark", "make", "cc"]),
    own("nginx", "nginx under wrk, with a worker and a thread per CPU", nginx::wrk).with(&["nginx", "wrk"]),
];

/// The name that stands for all of [`suite::PROGRAMS`].
pub const SUITE: &str = "suite";

/// The experiment of that name, or those of the suite, or else all whose names start so.
pub fn named(word: &str) -> Vec<&'static Experiment> {
    let is_exact = ALL.iter().any(|experiment| experiment.name == word);
    let matches = |&&Experiment { name, .. }: &&Experiment| match word {
        SUITE => suite::PROGRAMS.iter().any(|&(program, _)| program == name),
        _ if is_exact => name == word,
        _ => name.starts_with(word),
    };
    ALL.iter().filter(matches).collect()
}

fn figures<const N: usize>(labelled: [(&str, f64); N]) -> Result<Figures> {
    Ok(labelled
        .map(|(label, value)| (label.to_owned(), value))
        .into())
}

pub use programs::find_program;
