//! scx_4bsd. The expected figures come from a model of each mode.

use scx_tests::prelude::*;

use super::common::{
    Rivals, counter, finishing_spread, io_workers, longest_wait_ms, workers_share,
};
use super::{Body, Classic, Fixed, Mode, in_both_modes, in_mode, only_in};

/// --max-wait-ms, and 4 rescue turns' worth of the guard's budget.
const WAIT_BOUND_MS: f64 = 1000.0 + 4.0 * 31.5;

pub fn scenarios() -> Vec<Scenario> {
    let fixed = |name, cpus, body| only_in(Fixed, "4bsd", name, cpus, body);
    let mut all = vec![
        Scenario::quick("nice_matters", nice_matters).under("4bsd", &[]),
        fixed("sleep_boost", 1, sleep_boost),
        fixed("workers_on_4", 4, workers),
        fixed("shards_rotate", 4, shards_rotate),
        fixed("two_shards_rotate", 8, two_shards_rotate),
        fixed("fuzz_saves_migrations", 4, fuzz_saves_migrations),
        only_in(Classic, "4bsd", "forwarding", 4, forwarding),
    ];
    for (name, cpus, body) in [
        ("a_parent_pays", 1, a_parent_pays as Body),
        ("sleeper_flood", 1, sleeper_flood),
        ("pinned_pair", 8, pinned_pair),
        ("niced_half_from_rest", 8, niced_half_from_rest),
        ("starved_queues", 4, starved_queues),
        ("one_job_too_many_on_4", 4, one_job_too_many),
        ("one_job_too_many_on_8", 8, one_job_too_many),
    ] {
        all.extend(in_both_modes("4bsd", name, cpus, body));
    }
    // These load the scheduler beside their hogs, so that its load average starts out settled.
    for (name, cpus, body) in [
        ("nice_on_1", 1, nice as Body),
        ("nice_on_4", 4, nice),
        ("nice_on_8", 8, nice),
        ("niced_half", 8, niced_half),
    ] {
        all.extend(Mode::BOTH.map(|mode| in_mode(mode, name, cpus, body)));
    }
    all
}

fn nice_matters(g: &mut Guest) -> Result<()> {
    g.expect(
        "nice 19 against 0, %",
        Rivals::start()?.share((0, 19), secs(10))?,
    )
    .between(0.7, 4.0);
    g.expect("promotions", counter(g, "promotions")?)
        .at_least(10.0);
    Ok(())
}

/// In classic mode the same two hogs split a CPU differently on a larger machine.
fn nice(g: &mut Guest, mode: Mode) -> Result<()> {
    let rivals = Rivals::start()?;
    g.load("4bsd", mode.args())?;
    let levels = [(0, 0), (0, 5), (0, 10), (0, 19), (-20, 0), (-20, 19)];
    let expected = match (mode, g.cpus()) {
        (Fixed, _) => [50.0, 26.0, 11.0, 2.0, 28.5, 0.8],
        (Classic, 1) => [50.0, 43.0, 38.0, 28.0, 26.0, 2.4],
        (Classic, 4) => [50.0, 38.0, 31.0, 6.0, 0.0, 0.0],
        (Classic, _) => [50.0, 32.0, 16.0, 0.0, 0.0, 0.0],
    };
    let mut shares = Vec::new();
    for (levels, expected) in levels.into_iter().zip(expected) {
        let share = rivals.share(levels, secs(10))?;
        let tolerance = if levels == (0, 0) { 3.0 } else { 7.0 };
        g.expect(&format!("the second of nice {levels:?}, %"), share)
            .near(expected, tolerance);
        shares.push(share);
    }
    ensure!(
        shares[..4].is_sorted_by(|a, b| a > b),
        "a wider gap did not cost more: {shares:?}"
    );
    Ok(())
}

/// An ordinary `nice -n 19`, which would have a faithful port ejected.
fn pinned_pair(g: &mut Guest, mode: Mode) -> Result<()> {
    let (_normal, niced) = (task().cpu(0).hog()?, task().cpu(0).nice(19).recorder()?);
    sleep(secs(10));
    let before = counter(g, "rescues")?;
    let window = measure(secs(50), &[&niced])?;
    let rescues = counter(g, "rescues")? - before;
    g.expect("nice 19, %", window.share(&niced))
        .between(0.7, mode.pick(1.5, 4.0));
    g.expect("its longest wait, ms", longest_wait_ms(&window, &niced))
        .at_most(WAIT_BOUND_MS);
    g.expect("rescues", rescues)
        .between(mode.pick(40.0, 0.0), mode.pick(60.0, 5.0));
    Ok(())
}

fn half_niced() -> Result<(Tasks, Tasks)> {
    Ok((task().count(8).hog()?, task().count(8).nice(19).hog()?))
}

/// Usage has to build up first, which in classic mode takes about 26 s.
fn niced_half_from_rest(g: &mut Guest, _: Mode) -> Result<()> {
    let (_normal, niced) = half_niced()?;
    let shares = measure(secs(10), &[&niced])?.shares(&niced);
    g.expect(
        "the least of them, %",
        shares.into_iter().fold(f64::INFINITY, f64::min),
    )
    .at_least(1.0);
    Ok(())
}

fn niced_half(g: &mut Guest, mode: Mode) -> Result<()> {
    let (_normal, niced) = half_niced()?;
    g.load("4bsd", mode.args())?;
    // Classic usage rises until it meets its limit, 2367 ticks on 8 CPUs.
    sleep(secs(mode.pick(45, 8)));
    g.expect(
        "the niced half, %",
        measure(secs(15), &[&niced])?.share(&niced) / 8.0,
    )
    .between(mode.pick(18.0, 0.7), mode.pick(42.0, 4.0));
    Ok(())
}

/// No sleeper uses enough to sink to the level of nice 19.
fn sleeper_flood(g: &mut Guest, _: Mode) -> Result<()> {
    let hog = task().nice(19).recorder()?;
    let _flood = task().count(40).duty_cycle(ms(2), ms(8))?;
    let window = measure(secs(60), &[&hog])?;
    g.expect("the hog, %", window.share(&hog)).at_least(0.7);
    g.expect("its longest wait, ms", longest_wait_ms(&window, &hog))
        .at_most(WAIT_BOUND_MS);
    // Its load average would carry over to the next scenario.
    g.scheduler()?.stop()
}

/// The idle class under load, and a CPU's own queue against equals in the shared one.
fn starved_queues(g: &mut Guest, _: Mode) -> Result<()> {
    let _hogs = task().count(8).hog()?;
    let (idle, pinned) = (
        task().policy(Policy::Idle).recorder()?,
        task().cpu(0).recorder()?,
    );
    let window = measure(secs(20), &[&idle, &pinned])?;
    g.expect("SCHED_IDLE, %", window.share(&idle)).at_most(2.5);
    g.expect("its longest wait, ms", longest_wait_ms(&window, &idle))
        .at_most(WAIT_BOUND_MS);
    g.expect("the pinned hog's, ms", longest_wait_ms(&window, &pinned))
        .at_most(WAIT_BOUND_MS);
    Ok(())
}

fn one_job_too_many(g: &mut Guest, _: Mode) -> Result<()> {
    g.expect(
        "last over first",
        finishing_spread(g, task().count(g.cpus() + 1))?,
    )
    .at_most(1.05);
    Ok(())
}

fn shards_rotate(g: &mut Guest) -> Result<()> {
    g.scheduler()?.run(&["set", "--shard-cpus", "1"])?;
    g.expect("last over first", finishing_spread(g, task().count(5))?)
        .at_most(1.08);
    g.expect("pulls", counter(g, "balance_pulls")?)
        .at_least(20.0);
    Ok(())
}

fn two_shards_rotate(g: &mut Guest) -> Result<()> {
    g.scheduler()?.run(&["set", "--shard-cpus", "4"])?;
    one_job_too_many(g, Fixed)
}

fn workers(g: &mut Guest) -> Result<()> {
    g.expect("workers beside nice 19, %", workers_share(g, 19)?)
        .at_least(65.0);
    Ok(())
}

/// A boost matters to a worker whose own priority would not preempt the hog.
fn sleep_boost(g: &mut Guest) -> Result<()> {
    g.expect("a worker beside nice 19, %", workers_share(g, 19)?)
        .at_least(70.0);
    g.expect("boosts", counter(g, "sleep_boosts")?)
        .at_least(1000.0);
    let (_hog, worker) = (task().nice(-20).hog()?, io_workers(g, 1, us(800))?);
    let share = || {
        sleep(secs(5));
        anyhow::Ok(measure(secs(5), &[&worker])?.share(&worker))
    };
    let boosted = share()?;
    g.scheduler()?.run(&["set", "--sleep-boost", "none"])?;
    g.expect("one beside nice -20 without them, %", share()?)
        .at_most(boosted - 3.0);
    Ok(())
}

/// Children that each run for 50 ms count as one hog, or in classic mode as worse than one.
fn a_parent_pays(g: &mut Guest, mode: Mode) -> Result<()> {
    let hog = task().hog()?;
    let _make = task().make(Make {
        steps: 1000,
        work: ms(50),
        device: None,
    })?;
    sleep(secs(5));
    g.expect(
        "a hog beside them, %",
        measure(secs(10), &[&hog])?.share(&hog),
    )
    .between(mode.pick(75.0, 45.0), mode.pick(99.0, 70.0));
    Ok(())
}

fn fuzz_saves_migrations(g: &mut Guest) -> Result<()> {
    let hogs = task().count(16).hog()?;
    let migrations = |fuzz| {
        g.scheduler()?.run(&["set", "--runq-fuzz", fuzz])?;
        sleep(secs(5));
        anyhow::Ok(measure(secs(10), &[&hogs])?.usage(&hogs).migrations as f64)
    };
    let plain = migrations("1")?;
    g.expect(
        "migrations with a fuzz of 8, against 1",
        migrations("8")? / plain,
    )
    .at_most(0.7);
    Ok(())
}

/// A fork and an exit each wake a task from a busy CPU.
fn forwarding(g: &mut Guest) -> Result<()> {
    let _make = task().make(Make {
        steps: 1000,
        ..Make::default()
    })?;
    sleep(secs(1));
    let delivered = counter(g, "forwards_delivered")?;
    g.expect("wake-ups forwarded", delivered)
        .between(100.0, counter(g, "forwards_requested")?);
    g.scheduler()?.run(&["set", "--forward-wakeup", "off"])?;
    let before = counter(g, "forwards_delivered")?;
    sleep(secs(1));
    g.expect(
        "and with forwarding off",
        counter(g, "forwards_delivered")? - before,
    )
    .at_most(0.0);
    Ok(())
}
