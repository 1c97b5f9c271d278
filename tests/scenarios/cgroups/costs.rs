//! What the cgroup controls cost, in instructions.

use scx_tests::prelude::*;

use super::nested;
use crate::overhead::timed_programs;
use crate::policies::POLICIES;

pub fn shares() -> Vec<Scenario> {
    let scenario = |policy: &'static str| {
        Scenario::full(format!("cost_{policy}"), move |g| nesting(g, policy))
            .kernels(&["6.18"])
            .needs(&[&format!("scx_{policy}"), "scx_fifo"])
    };
    POLICIES.map(scenario).into()
}

pub fn quota() -> Vec<Scenario> {
    let scenario = Scenario::full("many_cgroups", many_cgroups).kernels(&["6.18"]);
    vec![scenario.under("eevdf", &[]).needs(&["bpftool"])]
}

/// The CPU time of a pipe round trip in `group`.
fn round_trip(group: Option<&Cgroup>) -> Result<f64> {
    let pair = group
        .map_or_else(task, |group| task().cgroup(group))
        .pipe_pair()?;
    sleep(ms(30));
    let usage = measure(ms(60), &[&pair])?.usage(&pair);
    Ok(usage.cpu.as_nanos() as f64 / usage.operations as f64)
}

/// What three levels of cgroups add: with all tasks in one, and with a busy sibling.
fn added(_: &mut Guest) -> Result<[f64; 3]> {
    let levels = nested(&["slice", "pod", "container"])?;
    let (in_root, in_one) = (round_trip(None)?, round_trip(Some(&levels[0]))?);
    let flat = task().hog().and_then(|_hog| round_trip(None))?;
    let sibling = levels[1].child("sibling")?;
    let _hog = task().cgroup(&sibling).hog()?;
    Ok([
        in_root,
        in_one - in_root,
        round_trip(Some(&levels[0]))? - flat,
    ])
}

fn nesting(g: &mut Guest, policy: &str) -> Result<()> {
    // The kernel accounts for cgroups under any scheduler, which one that knows of none shows.
    let [_, accounting, _] = g.under("fifo", &[], added)?;
    let costs = g.compare(policy, &[], added)?;
    let [trip, in_one, contended] = costs.ours;
    g.expect("instructions added in one cgroup", in_one - accounting)
        .at_most(0.01 * trip);
    // Beside a hog the kernel's scheduler switches in another pattern, which hides what groups cost.
    g.expect("beside a busy sibling", contended - accounting)
        .at_most(costs.kernel[1] - accounting);
    Ok(())
}

fn many_cgroups(g: &mut Guest) -> Result<()> {
    let (mut tenants, mut per_cgroup) = (Vec::new(), Vec::new());
    for count in [100, 1000] {
        while tenants.len() < count {
            let group = Cgroup::new(&format!("small{}", tenants.len()))?;
            group.set_max(ms(1), secs(1))?;
            tenants.push((task().cgroup(&group).hog()?, group));
        }
        sleep(secs(2));
        let sleeper = task().policy(Policy::Fifo(10)).sleeper()?;
        let late = measure(secs(2), &[&sleeper])?.samples(&sleeper).max_us();
        g.expect(
            &format!("{count} cgroups: a real-time task is late by, us"),
            late,
        )
        .at_most(100.0);
        drop(sleeper);

        let spent = |programs: Vec<serde_json::Value>| -> f64 {
            programs
                .iter()
                .filter_map(|p| p["run_time_ns"].as_f64())
                .sum()
        };
        let before = spent(timed_programs(g, || Ok(()))?);
        let after = spent(timed_programs(g, || {
            sleep(secs(2));
            Ok(())
        })?);
        per_cgroup.push((after - before) / 2e3 / count as f64);
        g.expect(
            "BPF's time per cgroup, us a second",
            per_cgroup[per_cgroup.len() - 1],
        )
        .report();
    }
    g.expect(
        "that among 1,000, against 100",
        per_cgroup[1] / per_cgroup[0],
    )
    .at_most(1.2);
    Ok(())
}
