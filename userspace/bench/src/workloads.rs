//! What tasks do. Each method starts the tasks that its builder describes.

use std::fs::{File, OpenOptions};
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nix::sys::wait::WaitPidFlag;

use crate::builder::Builder;
use crate::clock::{ms, now, sleep, sleep_until, spin, us, work};
use crate::probe::Probe;
use crate::sys;
use crate::tasks::Tasks;

/// A task that works, sleeps and notes how late it woke. The default is the standard sleeper.
#[derive(Clone, Debug)]
pub struct Sleeper {
    /// CPU time per cycle.
    pub work: Duration,
    /// The range of its sleeps, drawn uniformly so that it does not lock onto the tick.
    pub sleep: RangeInclusive<Duration>,
}

impl Default for Sleeper {
    fn default() -> Self {
        Self {
            work: us(100),
            sleep: ms(1)..=ms(3),
        }
    }
}

/// One job slot of a parallel build. The default is the standard make-like job without I/O.
#[derive(Clone, Debug)]
pub struct Make {
    /// How many steps it takes, one at a time. A step is a process that runs two children in turn.
    pub steps: u32,
    /// CPU time per child.
    pub work: Duration,
    /// A block device from which each child reads once, past the page cache.
    pub device: Option<PathBuf>,
}

impl Default for Make {
    fn default() -> Self {
        Self {
            steps: 20,
            work: ms(5),
            device: None,
        }
    }
}

impl Builder {
    /// Always runnable, and never in the kernel.
    pub fn hog(&self) -> Result<Tasks> {
        self.spawn(|_| {
            loop {
                spin(u64::MAX);
            }
        })
    }

    /// A hog that counts its work, in fixed numbers of instructions.
    pub fn counting_hog(&self) -> Result<Tasks> {
        self.spawn(|probe| {
            loop {
                spin(100);
                probe.count();
            }
        })
    }

    /// Uses `amount` of CPU time and ends. [`Tasks::wait`] gives the finishing times.
    pub fn job(&self, amount: Duration) -> Result<Tasks> {
        self.spawn(|_| {
            work(amount);
            Ok(())
        })
    }

    /// Works for `run` and sleeps for `pause`, for ever. Records its wake-up latencies.
    pub fn duty_cycle(&self, run: Duration, pause: Duration) -> Result<Tasks> {
        self.sleeper_with(Sleeper {
            work: run,
            sleep: pause..=pause,
        })
    }

    /// The standard sleeper: works 100 µs, sleeps 1 to 3 ms. Records its wake-up latencies.
    pub fn sleeper(&self) -> Result<Tasks> {
        self.sleeper_with(Sleeper::default())
    }

    /// A sleeper of another shape.
    pub fn sleeper_with(&self, shape: Sleeper) -> Result<Tasks> {
        self.cycle(|rng| (shape.work, uniform(rng, &shape.sleep)))
    }

    /// Request workers: each works 2 to 10 ms, then sleeps 60 ms on average (exponential).
    /// Records its wake-up latencies, and counts requests. The standard is 3, beside 2 hogs, per CPU.
    pub fn request_worker(&self) -> Result<Tasks> {
        self.cycle(|rng| {
            (
                uniform(rng, &(ms(2)..=ms(10))),
                ms(60).mul_f64(-(1.0 - rng.f64()).ln()),
            )
        })
    }

    /// Repeats the work and the sleep that `next` draws. A task's place in its group is its seed.
    fn cycle(&self, next: impl Fn(&mut Rng) -> (Duration, Duration)) -> Result<Tasks> {
        self.spawn_each(|tasks| {
            let mut rng = Rng::with_seed(tasks.len() as u64);
            self.add(tasks, |probe| {
                loop {
                    let (run, pause) = next(&mut rng);
                    work(run);
                    probe.count();
                    let due = now() + pause;
                    sleep_until(due);
                    probe.record(due, now());
                }
            })
        })
    }

    /// Calls sched_yield(2) for ever, and counts the calls.
    pub fn yielder(&self) -> Result<Tasks> {
        self.spawn(|probe| {
            loop {
                std::thread::yield_now();
                probe.count();
            }
        })
    }

    /// The mean time to fork a process that exits at once, and to reap it.
    pub fn fork_and_exit(&self, count: u32) -> Result<Duration> {
        let parent = self.spawn(|probe| time_repeats(probe, count, || run_child(|| Ok(()))))?;
        mean_of_repeats(&parent, count)
    }

    /// A make-like job with a slot per task; the standard is one per CPU. Counts steps, and records
    /// nothing. Its time is the longest of [`Tasks::wait`].
    pub fn make(&self, job: Make) -> Result<Tasks> {
        let open = |path: &PathBuf| {
            let device = OpenOptions::new()
                .read(true)
                .custom_flags(libc::O_DIRECT)
                .open(path);
            device.with_context(|| format!("opening {} for direct reads", path.display()))
        };
        let device = job.device.as_ref().map(open).transpose()?;
        let compile = || {
            work(job.work);
            device.as_ref().map_or(Ok(()), read_block)
        };
        self.spawn(|probe| {
            for _ in 0..job.steps {
                run_child(|| run_child(compile).and_then(|()| run_child(compile)))?;
                probe.count();
            }
            Ok(())
        })
    }

    /// Runs a program, such as stress-ng, without its standard output.
    pub fn program(&self, program: &str, args: &[&str]) -> Result<Tasks> {
        self.spawn(|_| {
            let error = Command::new(program)
                .args(args)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .exec();
            Err(error).with_context(|| format!("running {program}"))
        })
    }

    /// Sleeps for `pause`, then becomes a hog.
    pub fn hog_after(&self, pause: Duration) -> Result<Tasks> {
        self.spawn(|_| {
            sleep(pause);
            loop {
                spin(u64::MAX);
            }
        })
    }
}

/// Records one span for `count` runs of `step`, after a tenth as many to warm up.
pub(crate) fn time_repeats(probe: &Probe, count: u32, step: impl Fn() -> Result<()>) -> Result<()> {
    (0..count / 10).try_for_each(|_| step())?;
    let start = now();
    (0..count).try_for_each(|_| step())?;
    probe.record(start, now());
    Ok(())
}

/// The mean of the runs that one of `tasks` timed with [`time_repeats`].
pub(crate) fn mean_of_repeats(tasks: &Tasks, count: u32) -> Result<Duration> {
    tasks.wait()?;
    let total = tasks.samples(1)?[0];
    total
        .checked_div(count)
        .context("there is no mean of 0 runs")
}

fn uniform(rng: &mut Rng, range: &RangeInclusive<Duration>) -> Duration {
    *range.start()
        + range
            .end()
            .saturating_sub(*range.start())
            .mul_f64(rng.f64())
}

fn run_child(body: impl FnOnce() -> Result<()>) -> Result<()> {
    ensure!(
        sys::wait(sys::fork(body)?, WaitPidFlag::empty())? == Some(true),
        "a step's process failed"
    );
    Ok(())
}

fn read_block(device: &File) -> Result<()> {
    #[repr(align(4096))]
    struct Block([u8; 4096]);
    device
        .read_exact_at(&mut Block([0; _]).0, 0)
        .context("reading the block device")
}
