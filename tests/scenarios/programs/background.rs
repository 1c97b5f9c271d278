//! Work that has been told to keep out of the way, and must neither win nor starve.

use std::sync::{Mutex, mpsc};
use std::thread;

use scx_tests::prelude::*;

use super::{Row, row};
use crate::cgroups::tenants::{Tenant, start_thread};

/// What a hog loses to `rival`, in percent, from `warm_up` on.
fn hogs_loss(warm_up: Duration, rival: impl FnOnce() -> Result<Tasks>) -> Result<f64> {
    // Beside the hog, it would still be starting its threads.
    let _rival = rival()?;
    sleep(ms(300));
    let hog = task().hog()?;
    sleep(warm_up);
    Ok(100.0 - measure(secs(6), &[&hog])?.share(&hog))
}

fn take_turns(member: Builder, threads: usize, turn: Duration) -> Result<Tasks> {
    static LOCK: Mutex<()> = Mutex::new(());
    member.spawn(|_| {
        for _ in 0..threads {
            start_thread(move || {
                loop {
                    let held = LOCK.lock();
                    work(turn);
                    drop(held);
                    // Or it would take the lock again before the waiter has woken.
                    sleep(us(50));
                }
            });
        }
        loop {
            thread::park();
        }
    })
}

/// How long a program beside a hog waits for a SCHED_IDLE helper to do each `job`.
fn helpers_delays(job: Duration) -> Result<Samples> {
    let _hog = task().hog()?;
    let program = task().spawn(|probe| {
        let ((ask, asked), (answer, answered)) = (mpsc::channel(), mpsc::channel());
        start_thread(move || {
            let idle = task().policy(Policy::Idle);
            idle.apply_to_pid(0).expect("anyone may be SCHED_IDLE");
            while answer.send(()).is_ok() && asked.recv().is_ok() {
                work(job);
            }
        });
        answered.recv()?;
        loop {
            let start = now();
            ask.send(())?;
            answered.recv()?;
            probe.record(start, now());
        }
    })?;
    program.samples(20)
}

pub fn classes() -> Vec<Row> {
    let mut rows = Vec::new();
    let niced = || task().nice(19);
    for (threads, turn, warm_up) in [(16, ms(2), secs(6)), (64, us(300), secs(1))] {
        let label = format!("% lost to {threads} niced threads under one lock");
        rows.push(row(
            label,
            |_| 15.0,
            move |_| hogs_loss(warm_up, || take_turns(niced(), threads, turn)),
        ));
    }
    for (threads, warm_up) in [(20, secs(6)), (64, secs(1))] {
        let label = format!("% lost to a ring of {threads} niced threads");
        rows.push(row(
            label,
            |_| 15.0,
            move |_| hogs_loss(warm_up, || Tenant::Ring(threads, 1).start(niced())),
        ));
    }
    for hogs in [4, 32, 128] {
        let label = format!("% lost to {hogs} SCHED_IDLE hogs");
        // Their weights add up, under the kernel's scheduler too.
        rows.push(row(
            label,
            |kernel| (kernel + 2.0).max(12.0),
            move |_| hogs_loss(secs(3), || task().count(hogs).policy(Policy::Idle).hog()),
        ));
    }
    for job in [us(200), ms(1)] {
        let label = format!("ms that a SCHED_IDLE helper takes over {job:?}");
        rows.push(row(
            &label,
            |_| 400.0,
            move |_| Ok(helpers_delays(job)?.mean_us() / 1e3),
        ));
        // By its weight alone, 1 ms takes 340 ms and up to a slice more.
        rows.push(row(
            label + ", at most",
            |kernel| (1.5 * kernel).max(400.0),
            move |_| Ok(helpers_delays(job)?.max_us() / 1e3),
        ));
    }
    rows
}

/// A make-like job's time beside a niced hog per CPU, against its time alone.
fn build_slowdown(g: &Guest, child: Duration, warm_up: Duration) -> Result<f64> {
    let time = || {
        let job = Make {
            steps: (ms(400).div_duration_f64(child) as u32).clamp(3, 100),
            work: child,
            device: None,
        };
        anyhow::Ok(task().count(g.cpus()).make(job)?.wait()?.max_us())
    };
    let alone = time()?;
    let _hogs = task().count(g.cpus()).nice(19).hog()?;
    sleep(warm_up);
    Ok(time()? / alone)
}

pub fn builds() -> Vec<Row> {
    let cases = [
        (1, 2000),
        (5, 0),
        (20, 0),
        (20, 2000),
        (200, 500),
        (2000, 2000),
    ];
    Vec::from(cases.map(|(child, warm_up)| {
        let label = format!("children of {child} ms, hogs {warm_up} ms old: time against alone");
        row(
            label,
            |_| 1.15,
            move |g| build_slowdown(g, ms(child), ms(warm_up)),
        )
    }))
}
