//! What each policy costs: instructions, the verifier's work, memory, and the tick.

use scx_tests::prelude::*;
use serde_json::Value;

use crate::policies::{POLICIES, for_each_policy, max_load_s, needing_all};

/// Each policy's pipe round trip on Linux 6.18, against scx_fifo's. Lower one when it improves.
const RECORDED: [f64; POLICIES.len()] = [1.224, 1.246, 1.237, 1.197, 1.227];

/// A quarter of what the verifier allows.
const MAX_VERIFIED: f64 = 250_000.0;

const TRIPS: u32 = 2000;

pub fn scenarios() -> Vec<Scenario> {
    let guard = Scenario::quick("has_not_grown", has_not_grown).kernels(&["6.18"]);
    let mut all = vec![needing_all(guard).needs(&["scx_fifo"])];
    all.extend(for_each_policy(
        "memory_stays_flat",
        memory_stays_flat,
        |scenario| {
            scenario
                .on(Machine::cpus(2).shift(3))
                .kernels(&["6.18"])
                .needs(&["bpftool"])
        },
    ));
    all.extend(for_each_policy(
        "lone_task_is_left_alone",
        lone_task,
        |scenario| {
            scenario
                .on(Machine::cpus(2).boot_arg("nohz_full=1"))
                .kernels(&["6.12", "6.18", "7.3"])
        },
    ));
    all.extend(POLICIES.map(|policy| {
        Scenario::bench(format!("profile_{policy}"), profile)
            .under(policy, &[])
            .needs(&["bpftool"])
    }));
    all
}

fn round_trip(_: &mut Guest) -> Result<f64> {
    sleep(ms(300));
    Ok(task().pipe_round_trip(TRIPS)?.as_nanos() as f64)
}

fn has_not_grown(g: &mut Guest) -> Result<()> {
    let floor = g.under("fifo", &[], round_trip)?;
    g.expect("scx_fifo's instructions per round trip", floor)
        .report();
    for (policy, recorded) in POLICIES.into_iter().zip(RECORDED) {
        g.under(policy, &[], |g| {
            let ratio = round_trip(g)? / floor;
            g.expect("against that", ratio).at_most(1.05 * recorded);
            g.expect("load, s", g.scheduler()?.load_time().as_secs_f64())
                .at_most(max_load_s(g)?);
            expect_verified_within_budget(g)
        })?;
    }
    Ok(())
}

pub fn expect_verified_within_budget(g: &Guest) -> Result<()> {
    let largest = g
        .scheduler()?
        .fd_figures("verified_insns")?
        .into_iter()
        .fold(0.0, f64::max);
    g.expect("instructions verified in its largest program", largest)
        .at_most(MAX_VERIFIED);
    Ok(())
}

/// Tasks and cgroups come and go, with quotas and weights so that BPF keeps state for them.
fn memory_stays_flat(g: &mut Guest) -> Result<()> {
    let maps: Vec<Value> = serde_json::from_str(&g.run("bpftool", &["-j", "map"])?)?;
    let tasks = maps
        .iter()
        .find(|map| map["name"] == "tasks")
        .context("no map of tasks")?;
    g.expect(
        "bytes per task",
        tasks["bytes_value"].as_f64().unwrap_or(f64::NAN),
    )
    .at_most(256.0);

    let footprint = || -> Result<[f64; 2]> {
        for round in 0..40 {
            let group = Cgroup::new(&format!("passing-{round}"))?;
            group.set_max(ms(50), ms(100))?;
            task().count(2).cgroup(&group).job(ms(5))?.wait()?;
            g.scheduler()?.stats()?;
        }
        sleep(secs(3));
        let pages = read(format!("/proc/{}/statm", g.scheduler()?.pid()))?;
        let resident: f64 = pages.split(' ').nth(1).context("no statm")?.parse()?;
        Ok([
            g.scheduler()?.fd_figures("memlock")?.iter().sum(),
            4096.0 * resident,
        ])
    };
    let (first, second) = (footprint()?, footprint()?);
    g.expect("growth of BPF's maps, bytes", second[0] - first[0])
        .at_most(0.0);
    g.expect("growth of the loader, bytes", second[1] - first[1])
        .at_most(65_536.0);
    Ok(())
}

/// Timer interrupts on CPU 1 in 5 s, once it has settled.
fn timer_interrupts(g: &Guest) -> Result<f64> {
    sleep(secs(1));
    let before = g.timer_interrupts(1)?;
    sleep(secs(5));
    Ok(g.timer_interrupts(1)? - before)
}

fn lone_task(g: &mut Guest) -> Result<()> {
    g.keep_to_first_cpu()?;
    let group = Cgroup::new("lone")?;
    let hog = task().cpu(1).cgroup(&group).hog()?;
    g.expect("timer interrupts, alone", timer_interrupts(g)?)
        .at_most(0.0);

    let rival = task().cpu(1).cgroup(&group).hog()?;
    sleep(secs(3));
    g.expect(
        "its share beside a rival, %",
        measure(secs(6), &[&hog])?.share(&hog),
    )
    .near(50.0, 8.0);
    drop(rival);
    g.expect("timer interrupts, alone again", timer_interrupts(g)?)
        .at_most(0.0);

    group.set_max(ms(20), ms(100))?;
    sleep(ms(1500));
    g.expect(
        "its share under a quota, %",
        measure(secs(4), &[&hog])?.share(&hog),
    )
    .near(20.0, 2.0);
    Ok(())
}

/// The BPF programs as bpftool lists them, having been timed during `work`.
pub fn timed_programs(g: &Guest, work: impl FnOnce() -> Result<()>) -> Result<Vec<Value>> {
    write("/proc/sys/kernel/bpf_stats_enabled", 1)?;
    work()?;
    write("/proc/sys/kernel/bpf_stats_enabled", 0)?;
    Ok(serde_json::from_str(&g.run("bpftool", &["-j", "prog"])?)?)
}

/// Where a pipe round trip's instructions go, by callback. Timing a call adds to it.
fn profile(g: &mut Guest) -> Result<()> {
    let whole = round_trip(g)?;
    g.expect("a round trip", whole).report();
    for program in timed_programs(g, || task().pipe_round_trip(TRIPS).map(drop))? {
        let figure = |name: &str| program[name].as_f64().unwrap_or(0.0);
        // A tenth as many again were run to warm up.
        let calls = figure("run_cnt") / (1.1 * f64::from(TRIPS));
        if calls > 0.1 {
            let each = figure("run_time_ns") / figure("run_cnt");
            println!(
                "{}: {calls:.2} calls of {each:.0} instructions",
                program["name"]
            );
        }
    }
    Ok(())
}
