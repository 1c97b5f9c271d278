//! Slices and deadlines on one CPU.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use scx_tests::prelude::*;

use super::{iso, set};

pub fn scenarios() -> Vec<Scenario> {
    let scenarios = [
        Scenario::quick("equal_hogs", equal_hogs).kernels(ALL_KERNELS),
        Scenario::quick("nice_and_renice", nice_and_renice),
        Scenario::quick("sleeper_preempts", sleeper_preempts),
        Scenario::quick("quota", quota),
        Scenario::full("no_bonus_beyond_a_fair_share", no_bonus_beyond_a_fair_share),
        Scenario::full("renice_preempts", renice_preempts),
        Scenario::quick("fork_splits_the_slice", fork_splits_the_slice),
        Scenario::full("live_slices", live_slices),
        Scenario::full("yield_types", yield_types),
    ];
    scenarios.map(|one| one.under("muqss", &[])).into()
}

fn expect_equal_turns(g: &Guest, label: &str, run_ms: f64, tolerance: f64) -> Result<()> {
    let hogs = task().count(2).recorder()?;
    let window = measure(secs(1), &[&hogs])?;
    for share in window.shares(&hogs) {
        g.expect(&format!("{label}: share, %"), share)
            .near(50.0, 3.0);
    }
    let median_ms = window.samples(&hogs).p50_us() / 1e3;
    g.expect(&format!("{label}: median run, ms"), median_ms)
        .near(run_ms, tolerance);
    Ok(())
}

fn equal_hogs(g: &mut Guest) -> Result<()> {
    expect_equal_turns(g, "2 hogs", 6.3, 0.2)
}

fn live_slices(g: &mut Guest) -> Result<()> {
    set(g, &["--rr-interval", "2"])?;
    expect_equal_turns(g, "--rr-interval 2", 2.1, 0.2)?;
    set(g, &["--slice-us", "5000"])?;
    expect_equal_turns(g, "--slice-us 5000", 5.0, 0.2)?;
    set(g, &["--slice-timer", "off"])?;
    expect_equal_turns(g, "without the timer", 8.0, 0.2)
}

fn nice_and_renice(g: &mut Guest) -> Result<()> {
    let (normal, niced) = (task().hog()?, task().hog()?);
    for (nice, share, tolerance) in [
        (1, 50.0, 3.0),
        (5, 20.0, 4.0),
        (10, 8.3, 2.0),
        (19, 2.9, 1.0),
        (-5, 75.0, 3.0),
    ] {
        task().nice(nice).apply(&niced)?;
        let window = measure(secs(3), &[&normal, &niced])?;
        g.expect(&format!("nice {nice} against 0, %"), window.share(&niced))
            .near(share, tolerance);
    }
    Ok(())
}

/// The deadline moves at once: a task need not wait for its old one, nor may it finish its slice.
fn renice_preempts(g: &mut Guest) -> Result<()> {
    set(g, &["--rr-interval", "100"])?;
    let (first, second) = (task().hog()?, task().nice(19).hog()?);
    sleep(ms(500));
    for (nice, winner) in [(-20, &second), (19, &first)] {
        task().nice(nice).apply(&second)?;
        let share = measure(ms(40), &[winner])?.share(winner);
        g.expect(
            &format!("the better task, right after a renice to {nice}, %"),
            share,
        )
        .at_least(85.0);
    }
    Ok(())
}

fn sleeper_preempts(g: &mut Guest) -> Result<()> {
    let _hogs = task().count(4).hog()?;
    let audio = task().interbench(Interactive::Audio, secs(5))?;
    g.expect(
        "2.5 ms in 50 beside 4 hogs: deadlines met, %",
        audio.deadlines_pct,
    )
    .at_least(99.0);
    let median_us = |policy| -> Result<f64> {
        let sleeper = task().policy(policy).sleeper_with(Sleeper {
            work: us(2500),
            sleep: ms(45)..=ms(50),
        })?;
        Ok(sleeper.samples(60)?.p50_us())
    };
    g.expect("its median latency, us", median_us(Policy::Normal)?)
        .at_most(500.0);
    g.expect("as SCHED_BATCH, us", median_us(Policy::Batch)?)
        .at_least(1000.0);
    Ok(())
}

/// The task wants 40% of the CPU. A frame that is late costs it the next period too.
fn no_bonus_beyond_a_fair_share(g: &mut Guest) -> Result<()> {
    for burst in [us(300), ms(4)] {
        let (_hogs, napper) = (task().count(2).hog()?, task().duty_cycle(burst, us(50))?);
        let share = measure(secs(3), &[&napper])?.share(&napper);
        g.expect(
            &format!("bursts of {burst:?} beside 2 hogs, with top-ups, %"),
            share,
        )
        .between(25.0, 36.0);
    }
    set(g, &["--top-up", "off"])?;
    for (count, video, label, frames_pct, deadlines_pct) in [
        (1, task(), "beside 1 hog", 98.0, 98.0),
        (2, task(), "beside 2 hogs", 61.0, 36.0),
        (2, iso(), "as ISO beside 2 hogs", 100.0, 100.0),
    ] {
        let hogs = task().count(count).hog()?;
        let window = Window::open(&[&hogs])?;
        let score = video.interbench(Interactive::Video, secs(10))?;
        let frames = (100.0 - window.close()?.share(&hogs)) / 0.4;
        g.expect(&format!("{label}: periods with a frame, %"), frames)
            .near(frames_pct, 2.0);
        let tolerance = if deadlines_pct < 100.0 { 2.0 } else { 1.0 };
        g.expect("deadlines met, %", score.deadlines_pct)
            .near(deadlines_pct, tolerance);
    }
    Ok(())
}

/// Spins until another task has had the CPU, and returns when that began.
fn end_of_turn() -> Duration {
    loop {
        let before = now();
        spin_until(before + us(20));
        if now() - before > ms(1) {
            return before;
        }
    }
}

fn fork_splits_the_slice(g: &mut Guest) -> Result<()> {
    let _hog = task().hog()?;
    let parent = task().spawn(|probe| {
        for _ in 0..20 {
            // The second turn starts with a whole slice.
            end_of_turn();
            let parent_went_on = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    if !parent_went_on.load(Relaxed) {
                        probe.record(now(), end_of_turn());
                    }
                });
                parent_went_on.store(true, Relaxed);
            });
        }
        Ok(())
    })?;
    parent.wait()?;
    let turns = parent.samples(0)?;
    g.expect(
        "children that ran before their parent, of 20",
        turns.len() as f64,
    )
    .at_least(19.0);
    g.expect("a child's first turn, ms", turns.p50_us() / 1e3)
        .near(3.1, 0.2);
    Ok(())
}

fn yield_types(g: &mut Guest) -> Result<()> {
    for (yield_type, low, high) in [("0", 45.0, 55.0), ("1", 45.0, 55.0), ("2", 0.0, 5.0)] {
        set(g, &["--yield-type", yield_type])?;
        let (_hog, yielder) = (task().hog()?, task().yielder()?);
        let share = measure(ms(300), &[&yielder])?.share(&yielder);
        g.expect(
            &format!("--yield-type {yield_type}: a yielder beside a hog, %"),
            share,
        )
        .between(low, high);
    }
    // A batch task gets a new deadline whenever it passes through the scheduler, which shows
    // whether a yield does.
    for (yield_type, low, high) in [("0", 45.0, 55.0), ("1", 0.0, 5.0)] {
        set(g, &["--yield-type", yield_type])?;
        let (_hog, yielder) = (task().hog()?, task().policy(Policy::Batch).yielder()?);
        let share = measure(ms(300), &[&yielder])?.share(&yielder);
        g.expect(
            &format!("--yield-type {yield_type}: a batch yielder, %"),
            share,
        )
        .between(low, high);
    }
    Ok(())
}

fn quota(g: &mut Guest) -> Result<()> {
    let group = Cgroup::new("limited")?;
    group.set_max(ms(20), ms(100))?;
    let (_hog, limited) = (task().hog()?, task().count(2).cgroup(&group).hog()?);
    g.expect(
        "2 hogs under a cpu.max of 20%, %",
        measure(secs(3), &[&limited])?.share(&limited),
    )
    .near(20.0, 1.5);
    Ok(())
}
