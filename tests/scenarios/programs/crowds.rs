//! Hogs that have just started, or that are one too many.

use std::fs::File;
use std::thread;

use scx_tests::prelude::*;

use super::{Row, row};

/// The sleeper's p99 beside `hogs` that a shell, idle until then, started `age` ago.
fn beside_new_hogs(hogs: usize, age: Duration) -> Result<f64> {
    const IDLE: Duration = ms(100);
    let sleepers = task().count(2).sleeper()?;
    let mut samples = Vec::new();
    // Each start gives few samples while the hogs are new.
    for _ in 0..2 {
        let _shell = task().spawn(|_| {
            sleep(IDLE);
            let _hogs = task().count(hogs).hog()?;
            loop {
                thread::park();
            }
        })?;
        sleep(IDLE + age);
        samples.extend(measure(ms(200), &[&sleepers])?.samples(&sleepers).iter());
    }
    Ok(Samples::from_iter(samples).p99_us())
}

pub fn new_hogs(policy: &str) -> Vec<Row> {
    // scx_eevdf has the kernel's rules, and the kernel's own p99 varies by more between runs.
    let limit: fn(f64) -> f64 = match policy {
        "eevdf" => |kernel| 1.35 * kernel,
        _ => |kernel| kernel,
    };
    Vec::from([(8, 200), (24, 0)].map(|(hogs, age)| {
        let label = format!("a sleeper's p99 beside {hogs} hogs that are {age} ms old, us");
        row(label, limit, move |_| beside_new_hogs(hogs, ms(age)))
    }))
}

pub fn one_too_many() -> Vec<Row> {
    Vec::from([2, 4, 10].map(|length| {
        let label = format!("jobs of {length} s: the last after the first, %");
        row(
            label,
            |kernel| kernel,
            move |g| {
                const RUNS: u32 = 4;
                let mut sum = 0.0;
                for _ in 0..RUNS {
                    let ends = task().count(g.cpus() + 1).job(secs(length))?.wait()?;
                    sum += 100.0 * (ends.max_us() / ends.min_us() - 1.0);
                }
                Ok(sum / f64::from(RUNS))
            },
        )
    }))
}

/// interbench's Audio under Compile.
pub fn audio() -> Vec<Row> {
    Vec::from([200, 500].map(|age| {
        let label = format!("% of Audio's deadlines missed, from {age} ms into Compile");
        row(
            label,
            |_| 0.0,
            move |g| {
                let disk = File::options()
                    .read(true)
                    .write(true)
                    .open(g.slow_disk()?)?;
                let _load = [
                    task().count(g.cpus()).hog()?,
                    task().writer(&disk)?,
                    task().reader(&disk)?,
                ];
                sleep(ms(age));
                Ok(100.0
                    - task()
                        .interbench(Interactive::Audio, secs(3))?
                        .deadlines_pct)
            },
        )
    }))
}
