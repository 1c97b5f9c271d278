//! scx_ule. The expected figures come from a model of each mode.

use scx_tests::prelude::*;

use super::common::{
    Rivals, counter, finishing_spread, io_workers, longest_wait_ms, workers_share,
};
use super::{Body, Classic, Fixed, Mode, in_both_modes, only_in};

pub fn scenarios() -> Vec<Scenario> {
    let mut all = vec![
        Scenario::quick("nice_matters", nice_matters).under("ule", &[]),
        Scenario::quick(
            "a_parent_pays_for_its_children",
            a_parent_pays_for_its_children,
        )
        .under("ule", &[]),
        Scenario::full(
            "batch_guard_follows_its_setting",
            batch_guard_follows_its_setting,
        )
        .under("ule", &[]),
        only_in(
            Classic,
            "ule",
            "stealing_and_balancing",
            4,
            stealing_and_balancing,
        ),
        Scenario::full("classic_preemption", classic_preemption).under("ule", Classic.args()),
    ];
    for (name, body) in [
        ("nice", nice as Body),
        ("niced_hog_waits", niced_hog_waits),
        ("worker_against_an_equal", worker_against_an_equal),
        ("interactive_flood", interactive_flood),
        ("starved_classes", starved_classes),
        ("a_sleeper_turns_batch", a_sleeper_turns_batch),
        ("io_is_no_sleep", io_is_no_sleep),
        ("slices_shrink_with_load", slices_shrink_with_load),
    ] {
        all.extend(in_both_modes("ule", name, 1, body));
    }
    for cpus in [1, 4, 8] {
        all.extend(in_both_modes(
            "ule",
            &format!("workers_on_{cpus}"),
            cpus,
            workers,
        ));
    }
    for cpus in [2, 4, 8] {
        let name = format!("one_job_too_many_on_{cpus}");
        all.extend(in_both_modes("ule", &name, cpus, one_job_too_many));
    }
    all
}

fn nice_matters(g: &mut Guest) -> Result<()> {
    let share = Rivals::start()?.share((0, 19), secs(12))?;
    g.expect("nice 19 against 0, %", share).between(1.0, 6.0);
    let niced_s = counter(g, "runtime_niced_ns")? / 1e9;
    g.expect("counted as niced, s", niced_s)
        .near(0.42 * share, 0.5);
    g.expect("counted as batch, s", counter(g, "runtime_batch_ns")? / 1e9)
        .near(42.0 - niced_s, 1.0);
    Ok(())
}

fn nice(g: &mut Guest, mode: Mode) -> Result<()> {
    let rivals = Rivals::start()?;
    for (levels, classic, fixed) in [
        ((0, 0), (47.0, 53.0), (47.0, 53.0)),
        ((0, 5), (40.0, 53.0), (29.0, 39.0)),
        ((0, 10), (40.0, 53.0), (11.0, 21.0)),
        ((0, 19), (40.0, 53.0), (1.0, 6.0)),
        ((-20, 0), (41.0, 53.0), (11.0, 23.0)),
        ((-20, 19), (27.0, 39.0), (0.5, 4.0)),
    ] {
        let (low, high) = mode.pick(classic, fixed);
        let share = rivals.share(levels, secs(15))?;
        g.expect(&format!("the second of nice {levels:?}, %"), share)
            .between(low, high);
    }
    Ok(())
}

fn niced_hog_waits(g: &mut Guest, mode: Mode) -> Result<()> {
    let (_normal, niced) = (task().hog()?, task().nice(19).recorder()?);
    sleep(secs(15));
    let wait = longest_wait_ms(&measure(secs(30), &[&niced])?, &niced);
    g.expect("nice 19's longest wait, ms", wait)
        .at_most(mode.pick(300.0, 1200.0));
    Ok(())
}

/// The fault that sinks a build: each short wait costs a classic worker a niced hog's whole slice.
fn workers(g: &mut Guest, mode: Mode) -> Result<()> {
    let (low, high) = mode.pick((0.0, 30.0), (75.0, 100.0));
    g.expect("workers beside nice 19, %", workers_share(g, 19)?)
        .between(low, high);
    Ok(())
}

fn worker_against_an_equal(g: &mut Guest, mode: Mode) -> Result<()> {
    let (low, high) = mode.pick((0.0, 30.0), (40.0, 60.0));
    g.expect("a worker beside nice 0, %", workers_share(g, 0)?)
        .between(low, high);
    Ok(())
}

fn one_job_too_many(g: &mut Guest, mode: Mode) -> Result<()> {
    let spread = finishing_spread(g, task().count(g.cpus() + 1))?;
    // Classic mode rotates by chance. Two jobs that shared a CPU throughout would take 1.5.
    g.expect("last over first", spread)
        .at_most(mode.pick(1.48, 1.08));
    Ok(())
}

/// Tasks that each mostly sleep, and together fill the CPU. Returns a hog's share and longest wait.
fn hog_under_flood() -> Result<(f64, f64)> {
    let hog = task().recorder()?;
    sleep(secs(1));
    let _flood = task().count(8).duty_cycle(ms(2), ms(8))?;
    sleep(secs(5));
    let window = measure(secs(55), &[&hog])?;
    Ok((window.share(&hog), longest_wait_ms(&window, &hog)))
}

fn interactive_flood(g: &mut Guest, mode: Mode) -> Result<()> {
    let (share, wait) = hog_under_flood()?;
    let rescues = g.expect("rescues", counter(g, "rescues")?);
    match mode {
        Classic => rescues.at_least(10.0),
        Fixed => rescues.at_most(0.0),
    }
    g.expect("the hog, %", share)
        .near(mode.pick(0.3, 2.9), mode.pick(0.2, 1.0));
    g.expect("its longest wait, ms", wait)
        .at_most(mode.pick(5100.0, 700.0));
    Ok(())
}

/// With enough batch tasks one is always overdue, and together they get the guard's whole share.
fn batch_guard_follows_its_setting(g: &mut Guest) -> Result<()> {
    let hogs = task().count(40).policy(Policy::Batch).hog()?;
    let _flood = task().count(8).duty_cycle(ms(2), ms(8))?;
    for percent in [20, 40] {
        g.scheduler()?
            .run(&["set", "--batch-guard-pct", &percent.to_string()])?;
        sleep(secs(2));
        let share = measure(secs(10), &[&hogs])?.share(&hogs);
        g.expect("batch tasks, %", share).near(percent.into(), 3.0);
    }
    Ok(())
}

/// Nice -20 sleepers are in the best bucket, and fill the CPU.
fn starved_classes(g: &mut Guest, mode: Mode) -> Result<()> {
    let idle = task().policy(Policy::Idle).recorder()?;
    let _flood = task().count(8).nice(-20).duty_cycle(ms(2), ms(8))?;
    // Within the 1.4% that nice 19 is due. Past that it would wait as a batch task.
    let worse = task().nice(19).duty_cycle(us(500), ms(50))?;
    // Starting up took it past that.
    sleep(secs(2));
    let window = measure(secs(45), &[&idle, &worse])?;
    g.expect(
        "SCHED_IDLE's longest wait, ms",
        longest_wait_ms(&window, &idle),
    )
    .at_most(mode.pick(5100.0, 2200.0));
    // 24 + 15.75 + 1.25 x 8 x 15.75 ms is fixed mode's bound for 9 interactive tasks.
    let wait = window.samples(&worse).max_us() / 1e3;
    g.expect("a worse interactive task's longest wait, ms", wait)
        .at_most(mode.pick(5100.0, 197.0));
    Ok(())
}

fn a_sleeper_turns_batch(g: &mut Guest, _: Mode) -> Result<()> {
    let _convert = task().hog_after(secs(5))?;
    sleep(secs(4));
    let before = counter(g, "runtime_interactive_ns")?;
    sleep(secs(7));
    g.expect(
        "interactive for, s",
        (counter(g, "runtime_interactive_ns")? - before) / 1e9,
    )
    .between(1.5, 3.0);
    Ok(())
}

/// The part of the next 3 s of run time that is interactive, in percent.
fn interactive_pct(g: &Guest) -> Result<f64> {
    let read = || {
        anyhow::Ok((
            counter(g, "runtime_interactive_ns")?,
            counter(g, "runtime_batch_ns")?,
        ))
    };
    let before = read()?;
    sleep(secs(3));
    let after = read()?;
    let (interactive, batch) = (after.0 - before.0, after.1 - before.1);
    Ok(100.0 * interactive / (interactive + batch))
}

/// A task that spends most of its time waiting for a disk.
fn io_is_no_sleep(g: &mut Guest, mode: Mode) -> Result<()> {
    let _reader = io_workers(g, 1, us(200))?;
    sleep(secs(6));
    g.expect("interactive, %", interactive_pct(g)?)
        .near(mode.pick(100.0, 0.0), 10.0);
    Ok(())
}

/// Each child is too short-lived to turn batch by itself, and the parent only sleeps.
fn a_parent_pays_for_its_children(g: &mut Guest) -> Result<()> {
    let _make = task().make(Make {
        steps: 1000,
        work: ms(50),
        device: None,
    })?;
    sleep(secs(2));
    g.expect("interactive, %", interactive_pct(g)?)
        .at_most(10.0);
    Ok(())
}

fn slices_shrink_with_load(g: &mut Guest, mode: Mode) -> Result<()> {
    for (count, ticks) in [(3, 6.0), (5, 3.0), (8, 2.0)] {
        let hogs = task().count(count).recorder()?;
        sleep(secs(4));
        let run = measure(secs(12), &[&hogs])?.samples(&hogs).p50_us() / 1e3;
        let slice = ticks * 7.874 * mode.pick(1.0, 15.0 / 16.0);
        g.expect(&format!("a run among {count}, ms"), run)
            .near(slice, 0.04 * slice);
    }
    Ok(())
}

/// Hogs start on one CPU and are then let go, so that only the mechanism under test spreads them.
fn stealing_and_balancing(g: &mut Guest) -> Result<()> {
    let released = |settings: &[&str]| {
        g.scheduler()?.run(&[&["set"], settings].concat())?;
        let hogs = task().count(8).cpu(0).hog()?;
        sleep(secs(4));
        task().cpus(0..4).apply(&hogs)?;
        sleep(secs(8));
        let window = measure(secs(2), &[&hogs])?;
        anyhow::Ok((
            window.idle_pct(),
            window.shares(&hogs).into_iter().fold(0.0, f64::max),
        ))
    };
    let (idle, _) = released(&["--steal-idle", "off", "--balance", "off"])?;
    g.expect("neither: idle, %", idle).near(75.0, 2.0);
    let (idle, most) = released(&["--steal-idle", "on"])?;
    g.expect("stealing: idle, %", idle).at_most(1.0);
    g.expect("stealing: the luckiest hog, %", most)
        .at_least(95.0);
    let (idle, most) = released(&["--steal-idle", "off", "--balance", "on"])?;
    g.expect("balancing: idle, %", idle).at_most(1.0);
    g.expect("balancing: the luckiest hog, %", most)
        .at_most(60.0);
    Ok(())
}

/// An I/O completion counts as a wake-up from another CPU, where the threshold applies.
fn classic_preemption(g: &mut Guest) -> Result<()> {
    // Both are interactive. The reader is the better one, and the other runs a tenth of the time.
    let reader = io_workers(g, 1, us(50))?;
    let _other = task().nice(15).duty_cycle(ms(10), ms(90))?;
    for (threshold, low, high) in [("48", 7.0, 11.0), ("255", 0.0, 1.0)] {
        g.scheduler()?
            .run(&["set", "--preempt-thresh", threshold])?;
        sleep(secs(2));
        let waited = measure(secs(3), &[&reader])?.usage(&reader).wait;
        g.expect(
            &format!("the reader's waits at {threshold}, %"),
            100.0 * waited.div_duration_f64(secs(3)),
        )
        .between(low, high);
    }
    let refused = g.scheduler()?.try_run(&["set", "--static-boost", "1"])?;
    ensure!(
        refused.code != Some(0) && refused.stderr.contains("88 to 223"),
        "{refused:?}"
    );
    Ok(())
}
