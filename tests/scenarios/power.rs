//! Frequency hints and the preference for large cores. QEMU has neither, so these check what the
//! scheduler asks for, not what hardware does.

use std::process::Command;

use scx_tests::prelude::*;

use crate::policies::{for_each_policy, on, with_each_policy};

pub fn scenarios() -> Vec<Scenario> {
    let mut all =
        vec![Scenario::quick("hint_tracks_duty_cycle", hint_tracks_duty_cycle).under("eevdf", &[])];
    let four = Machine::cpus(4).interleaved();
    all.extend(with_each_policy(
        "large_cores_first",
        large_cores_first,
        on(four, &["7.3"]),
    ));
    all.extend(with_each_policy(
        "cores_by_need",
        cores_by_need,
        on(Machine::cpus(4).nodes(2), &["7.3"]),
    ));
    all.extend(for_each_policy("a_core_each", a_core_each, |scenario| {
        scenario
            .on(Machine::cpus(4).smt().shift(3))
            .kernels(&["7.3"])
    }));
    all
}

fn hint_tracks_duty_cycle(g: &mut Guest) -> Result<()> {
    let scheduler = g.scheduler()?;
    let mean_hint = |percent: u64| -> Result<f64> {
        let _worker = task().duty_cycle(us(100 * percent), us(100 * (100 - percent)))?;
        sleep(ms(500));
        let (before, start) = (scheduler.counter("freq_hint_busy_us")?, now());
        sleep(secs(3));
        let weighted = us(scheduler.counter("freq_hint_busy_us")? - before);
        Ok(100.0 * weighted.div_duration_f64(now() - start))
    };
    for percent in [10, 50, 90] {
        // What utilisation with a half-life of 32 ms comes to at the end of each burst.
        let risen = |ms: f64| 1.0 - 0.5f64.powf(ms / 32.0);
        g.expect("the mean hint, %", mean_hint(percent)?)
            .near(100.0 * risen(percent as f64 / 10.0) / risen(10.0), 3.0);
    }
    scheduler.run(&["set", "--freq-hints", "off"])?;
    g.expect("with hints off, %", mean_hint(10)?)
        .near(100.0, 1.0);
    Ok(())
}

/// Starts two hogs on the CPUs `from`, lets them go anywhere, and expects a pair of CPUs that is
/// `better`. They never wake again, so it takes a push to move them.
fn expect_hogs_to_move(
    g: &mut Guest,
    from: [usize; 2],
    better: impl Fn([usize; 2]) -> bool,
) -> Result<()> {
    const WINDOW_MS: u64 = 1500;
    let hogs = [
        task().cpu(from[0]).recorder()?,
        task().cpu(from[1]).recorder()?,
    ];
    sleep(ms(100));
    hogs.iter()
        .try_for_each(|hog| task().cpus(0..4).apply(hog))?;
    let window = measure(ms(WINDOW_MS), &[&hogs[0], &hogs[1]])?;
    let runs = hogs.each_ref().map(|hog| window.spans(&hog[0]));
    ensure!(runs.iter().all(|runs| !runs.is_empty()), "a hog never ran");
    let cpu_at = |hog: usize, time: Duration| {
        let latest = runs[hog]
            .iter()
            .rfind(|run| run.start <= window.start + time);
        latest.map_or(from[hog], |run| run.cpu)
    };
    let well_placed =
        Vec::from_iter((0..WINDOW_MS).filter(|&at| better([0, 1].map(|hog| cpu_at(hog, ms(at))))));
    // A slice of up to 100 ms, and one more try 100 ms later.
    let first = well_placed.first().unwrap_or(&WINDOW_MS);
    g.expect("the hogs have moved after, ms", *first as f64)
        .at_most(250.0);
    // Any idle CPU may take a hog that waits for a kernel thread, until the next push.
    g.expect(
        "their time on better cores, %",
        100.0 * well_placed.len() as f64 / WINDOW_MS as f64,
    )
    .at_least(60.0);
    Ok(())
}

fn load_on_cores(g: &mut Guest, policy: &str, capacities: &str) -> Result<Scheduler> {
    let mut command = Command::new(format!("scx_{policy}"));
    g.load_with(policy, command.env("SCX_CLASSICS_CAPACITIES", capacities))
}

/// The share of its wake-ups that a task which starts on the second node has there, in percent.
fn stays_on_second_node(member: Builder, run: Duration, pause: Duration) -> Result<f64> {
    let sleeper = member.cpu(2).duty_cycle(run, pause)?;
    sleep(ms(200));
    task().cpus(0..4).apply(&sleeper)?;
    let window = measure(ms(600), &[&sleeper])?;
    let wakeups = window.spans(&sleeper[0]);
    let stayed = wakeups.iter().filter(|span| span.cpu >= 2).count();
    Ok(100.0 * stayed as f64 / wakeups.len() as f64)
}

fn cores_by_need(g: &mut Guest, policy: &str) -> Result<()> {
    let light = |member| stays_on_second_node(member, us(100), ms(2));
    let heavy = |member| stays_on_second_node(member, ms(40), ms(1));
    g.expect("the kernel keeps a light task, %", light(task())?)
        .at_least(95.0);
    let scheduler = load_on_cores(g, policy, "1024,1024,1023,1023")?;
    g.expect("nearly equal cores keep it, %", light(task())?)
        .at_least(95.0);
    g.expect("and a heavy one, %", heavy(task())?)
        .at_least(95.0);
    scheduler.stop()?;

    load_on_cores(g, policy, "1024,1024,400,400")?;
    let (boosted, capped) = (Cgroup::new("boosted")?, Cgroup::new("capped")?);
    boosted.set("cpu.uclamp.min", 60)?;
    capped.set("cpu.uclamp.max", 30)?;
    g.expect("small cores keep a light task, %", light(task())?)
        .at_least(95.0);
    g.expect("one with uclamp.min, %", light(task().cgroup(&boosted))?)
        .at_most(5.0);
    g.expect("a heavy one, %", heavy(task())?).at_most(15.0);
    g.expect("one with uclamp.max, %", heavy(task().cgroup(&capped))?)
        .at_least(95.0);
    Ok(())
}

fn large_cores_first(g: &mut Guest, policy: &str) -> Result<()> {
    let (large, small) = ([1, 2], [0, 3]);
    load_on_cores(g, policy, "400,1024,900,400")?;
    let sleepers = task().count(2).duty_cycle(ms(5), ms(3))?;
    let window = measure(secs(1), &[&sleepers])?;
    let wakeups = Vec::from_iter(sleepers.iter().flat_map(|sleeper| window.spans(sleeper)));
    let on_large = wakeups
        .iter()
        .filter(|span| large.contains(&span.cpu))
        .count();
    g.expect(
        "wake-ups on large cores, %",
        100.0 * on_large as f64 / wakeups.len() as f64,
    )
    .at_least(95.0);
    drop(sleepers);

    expect_hogs_to_move(g, small, |cpus| cpus.iter().all(|cpu| large.contains(cpu)))
}

fn a_core_each(g: &mut Guest) -> Result<()> {
    expect_hogs_to_move(g, [2, 3], |[first, second]| first / 2 != second / 2)
}
