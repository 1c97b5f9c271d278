//! Odd machines. On each, every mode must load within the verifier's budget and use every CPU.

use scx_tests::prelude::*;

use super::{MODES, Mode, for_each_mode, set_online};
use crate::loader::await_log;
use crate::overhead::expect_verified_within_budget;
use crate::policies::needing_all;

pub fn scenarios() -> Vec<Scenario> {
    let smt = || Machine::cpus(4).smt().shift(3);
    // Later kernels ignore QEMU's empty sockets unless they find a hypervisor.
    let roomy = Scenario::full("4096_possible_cpus", most_cpus)
        .on(Machine::cpus(2).possible_cpus(4096))
        .kernels(&["6.16"]);
    [
        for_each_mode("one_cpu", Machine::cpus(1), fills_the_machine),
        for_each_mode("smt_on_and_off", smt(), smt_on_and_off),
        for_each_mode("a_hole_and_no_caches", smt(), a_hole_and_no_caches),
        for_each_mode(
            "72_cpus_on_24_odd_nodes",
            Machine::cpus(72).nodes(24).odd_nodes().memory_mib(3072),
            many_cpus,
        ),
        for_each_mode(
            "pipe_pairs_on_two_nodes",
            Machine::cpus(4).nodes(2),
            pipe_pairs,
        ),
    ]
    .into_iter()
    .flatten()
    .chain([needing_all(roomy)])
    .collect()
}

fn fills_the_machine(g: &mut Guest, (_, policy, args): Mode) -> Result<()> {
    g.load(policy, args)?;
    expect_verified_within_budget(g)?;
    let hogs = task().count(2 * g.cpus()).hog()?;
    let sleeper = task().sleeper()?;
    sleep(secs(1));
    let window = measure(secs(2), &[&hogs, &sleeper])?;
    g.expect("idle, %", window.idle_pct()).at_most(1.0);
    g.expect(
        "the least that a hog got, %",
        window.shares(&hogs).into_iter().fold(f64::NAN, f64::min),
    )
    .at_least(15.0);
    g.expect(
        "the sleeper's wake-ups",
        window.samples(&sleeper).len() as f64,
    )
    .at_least(5.0);
    Ok(())
}

fn smt_on_and_off(g: &mut Guest, mode: Mode) -> Result<()> {
    for (state, summary) in [("off", "2 CPUs, 2 cores"), ("on", "4 CPUs, 2 cores")] {
        write("/sys/devices/system/cpu/smt/control", state)?;
        fills_the_machine(g, mode)?;
        await_log(&g.scheduler()?, summary)?;
        g.scheduler()?.stop()?;
    }
    Ok(())
}

fn a_hole_and_no_caches(g: &mut Guest, mode: Mode) -> Result<()> {
    let each_cache = |command| {
        format!("for cpu in 0 2 3; do {command} /sys/devices/system/cpu/cpu$cpu/cache; done")
    };
    set_online(1, false)?;
    g.sh(&each_cache("mount -t tmpfs none"))?;
    fills_the_machine(g, mode)?;
    await_log(&g.scheduler()?, "does not describe the caches")?;
    g.scheduler()?.stop()?;
    g.sh(&each_cache("umount"))?;
    set_online(1, true)
}

/// Keeping every CPU busy would be slow to emulate, so this only looks where a few tasks run.
fn many_cpus(g: &mut Guest, (_, policy, args): Mode) -> Result<()> {
    let scheduler = g.load(policy, args)?;
    await_log(&scheduler, "72 CPUs, 72 cores, 24 caches, 24 nodes")?;
    expect_verified_within_budget(g)?;
    // Past the first word of a CPU mask, and on the node without memory.
    let hogs = task().count(6).cpu(66).recorder()?;
    task().cpus(66..72).apply(&hogs)?;
    let sleepers = task().count(8).duty_cycle(us(100), ms(50))?;
    wait_until("a hog on each of 6 CPUs", secs(120), || {
        let window = measure(ms(500), &[&hogs, &sleepers])?;
        let used = |cpu| {
            hogs.iter()
                .any(|hog| window.spans(hog).last().is_some_and(|span| span.cpu == cpu))
        };
        Ok((66..72).all(used)
            && sleepers
                .iter()
                .all(|sleeper| !window.spans(sleeper).is_empty()))
    })
    .map(drop)
}

/// Maps, masks and loops are sized by the CPUs that could come. One slow boot serves every mode.
fn most_cpus(g: &mut Guest) -> Result<()> {
    let possible = read("/sys/devices/system/cpu/possible")?;
    ensure!(possible == "0-4095", "the possible CPUs are {possible}");
    MODES.into_iter().try_for_each(|mode| {
        fills_the_machine(g, mode)?;
        g.scheduler()?.stop()
    })
}

/// The clock counts all CPUs' instructions, so this shows work that grows, though not contention.
fn pipe_pairs(g: &mut Guest, (_, policy, args): Mode) -> Result<()> {
    let costs = g.compare(policy, args, |g| {
        let cost = |count| {
            let pairs = task().count(count).pipe_pair()?;
            sleep(ms(10));
            let window = measure(ms(30), &[&pairs])?;
            Ok(1.0 / window.per_second(window.usage(&pairs).operations))
        };
        [1, g.cpus() / 2, g.cpus()]
            .into_iter()
            .map(cost)
            .collect::<Result<Vec<f64>>>()
    })?;
    for (ours, kernel) in costs.ours.iter().zip(costs.kernel) {
        g.expect(
            &format!("{policy}: a round trip against the kernel's"),
            ours / kernel,
        )
        .at_most(3.0);
    }
    Ok(())
}
