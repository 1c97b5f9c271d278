//! Standard scheduler workloads and their measurement, for a real host or an emulated guest.
//!
//! Every task is a process of its own, killed and reaped when its [`Tasks`] is dropped. Work is
//! always CPU time, never a count of loops.
//!
//! ```no_run
//! use scx_bench::{measure, secs, task};
//!
//! let normal = task().cpu(0).hog()?;
//! let niced = task().cpu(0).nice(5).hog()?;
//! let window = measure(secs(10), &[&normal, &niced])?;
//! println!("{:.1} : {:.1}", window.share(&normal), window.share(&niced));
//! # anyhow::Ok(())
//! ```

mod builder;
mod cgroup;
mod clock;
pub mod experiments;
mod interbench;
mod pairs;
mod probe;
pub mod results;
mod runs;
mod samples;
pub mod suite;
mod sys;
mod tasks;
mod threads;
mod usage;
mod window;
mod workloads;

pub use builder::{Builder, Policy, task};
pub use cgroup::Cgroup;
pub use clock::{ms, now, secs, sleep, sleep_until, spin_until, us, wait_until, work};
pub use interbench::{Interactive, Score};
pub use probe::{Probe, Span};
pub use runs::{Turn, run_order, waits, watch_progress};
pub use samples::Samples;
pub use sys::{allowed_cpus, read, write};
pub use tasks::{Task, Tasks};
pub use usage::Usage;
pub use window::{Measurement, Window, context_switches, measure};
pub use workloads::{Make, Sleeper};
