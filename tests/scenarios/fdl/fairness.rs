//! Tasks without a guarantee: weights, the idle class, and starvation.

use scx_tests::prelude::*;

use super::{Busy, SETTLE, cpus, load};

pub fn scenarios() -> Vec<Scenario> {
    let four = || Machine::cpus(4);
    vec![
        Scenario::quick("nice", nice).under("fdl", &[]),
        Scenario::quick("cpu_idle", cpu_idle).under("fdl", &[]),
        Scenario::full("cpu_weight", cpu_weight)
            .on(four())
            .under("fdl", &[]),
        Scenario::full("one_task_too_many", one_task_too_many)
            .kernels(&["6.18"])
            .on(four())
            .under("fdl", &[]),
        Scenario::full("pinned_weights", pinned_weights)
            .on(four())
            .under("fdl", &[]),
        Scenario::full("weights_inside_a_bucket", weights_inside_a_bucket),
        Scenario::full("best_effort", best_effort),
        Scenario::full("crowd_at_the_floor", crowd_at_the_floor).kernels(&["6.18"]),
        Scenario::full("extreme_weights", extreme_weights).kernels(&["6.18"]),
    ]
}

fn nice(g: &mut Guest) -> Result<()> {
    let (normal, niced) = (task().hog()?, task().nice(5).hog()?);
    let window = measure(secs(5), &[&normal, &niced])?;
    g.expect("nice 0 against 5, %", window.share(&normal))
        .near(75.3, 1.0);
    Ok(())
}

fn cpu_idle(g: &mut Guest) -> Result<()> {
    let (background, normal) = (Busy::new("background", 4)?, Busy::new("normal", 1)?);
    background.cgroup.set_idle(true)?;
    g.expect("under cpu.idle, CPUs", cpus([&background.cgroup])?[0])
        .between(0.001, 0.01);

    drop(normal);
    let sleeper = task().sleeper()?;
    let window = measure(secs(3), &[&sleeper, &background.hogs])?;
    g.expect(
        "a waker's p99 beside it, us",
        window.samples(&sleeper).p99_us(),
    )
    .at_most(50.0);
    g.expect(
        "what it gets of a free CPU, %",
        window.share(&background.hogs),
    )
    .at_least(90.0);
    Ok(())
}

fn cpu_weight(g: &mut Guest) -> Result<()> {
    let (light, heavy) = (Busy::new("light", 8)?, Busy::new("heavy", 8)?);
    heavy.cgroup.set_weight(300)?;
    let [light, heavy] = cpus([&light.cgroup, &heavy.cgroup])?;
    g.expect("weight 100, %", light * 25.0).near(25.0, 5.0);
    g.expect("weight 300, %", heavy * 25.0).near(75.0, 5.0);
    Ok(())
}

fn one_task_too_many(g: &mut Guest) -> Result<()> {
    let hogs = task().count(5).hog()?;
    for share in measure(secs(20), &[&hogs])?.shares(&hogs) {
        g.expect("one of 5 hogs, %", share).near(80.0, 5.0);
    }
    Ok(())
}

fn pinned_weights(g: &mut Guest) -> Result<()> {
    let (normal, niced) = (task().cpu(0).hog()?, task().cpu(0).nice(5).hog()?);
    let free = task().count(3).hog()?;
    sleep(SETTLE);
    let window = measure(secs(5), &[&normal, &niced, &free])?;
    g.expect(
        "nice 0 against 5, pinned together",
        window.share(&normal) / window.share(&niced),
    )
    .near(3.06, 0.15);
    g.expect("idle, %", window.idle_pct()).at_most(1.0);
    Ok(())
}

/// Deadlines cut these tasks off hundreds of times a second, which must not upset their turns.
fn weights_inside_a_bucket(g: &mut Guest) -> Result<()> {
    let web = Cgroup::new("web")?;
    let (light, heavy) = (
        Busy::within(web.child("light")?, 3)?,
        Busy::within(web.child("heavy")?, 1)?,
    );
    heavy.cgroup.set_weight(300)?;
    let _tight = Busy::new("tight", 1)?;
    load(
        g,
        &[
            "/web:guaranteed_shares=512",
            "/tight:deadline_rr=500us,guaranteed_shares=400",
        ],
    )?;
    let [light, heavy] = cpus([&light.cgroup, &heavy.cgroup])?;
    g.expect("weight 300 to 100", heavy / light).near(3.0, 0.15);
    Ok(())
}

fn best_effort(g: &mut Guest) -> Result<()> {
    let (web, _fair) = (Busy::new("web", 1)?, Busy::new("fair", 4)?);
    load(g, &["/web:deadline_rr=1ms"])?;
    g.expect(
        "a deadline alone, at an equal weight, CPUs",
        cpus([&web.cgroup])?[0],
    )
    .near(0.5, 0.05);
    web.cgroup.set_weight(25)?;
    g.expect("at a quarter of it, CPUs", cpus([&web.cgroup])?[0])
        .between(0.18, 0.26);
    web.cgroup.set_idle(true)?;
    g.expect("under cpu.idle, CPUs", cpus([&web.cgroup])?[0])
        .between(0.001, 0.07);
    Ok(())
}

fn crowd_at_the_floor(g: &mut Guest) -> Result<()> {
    let crowd = task().count(100).recorder()?;
    let web = Busy::new("web", 2)?;
    load(g, &["/web:deadline_rr=1ms,guaranteed_shares=7000"])?;
    sleep(SETTLE);
    let window = measure(secs(12), &[&crowd, &web.hogs])?;
    g.expect(
        "the longest wait among 100, s",
        waits(&window, &crowd).max_us() / 1e6,
    )
    .at_most(3.0);
    // All but the fair container's floor of 5%, and what its rescues overdraw.
    g.expect("the bucket, % of a CPU", window.share(&web.hogs))
        .between(93.5, 95.0);
    Ok(())
}

fn extreme_weights(g: &mut Guest) -> Result<()> {
    let (light, heavy, _web) = (
        Cgroup::new("light")?,
        Busy::new("heavy", 4)?,
        Busy::new("web", 1)?,
    );
    light.set_weight(1)?;
    heavy.cgroup.set_weight(10_000)?;
    let niced = task().count(4).nice(19).cgroup(&light).recorder()?;
    let idle = task()
        .count(4)
        .policy(Policy::Idle)
        .cgroup(&light)
        .recorder()?;
    let fdl = load(g, &["/web:deadline_rr=1ms,guaranteed_shares=7000"])?;
    let window = measure(secs(50), &[&niced, &idle])?;
    for (name, tasks) in [("nice 19", &niced), ("SCHED_IDLE", &idle)] {
        g.expect(
            &format!("the longest wait of {name}, s"),
            waits(&window, tasks).max_us() / 1e6,
        )
        .at_most(1.2);
    }
    g.expect("rescues", fdl.counter("rescues")? as f64)
        .at_least(100.0);
    Ok(())
}
