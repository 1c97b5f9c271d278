//! The rule key `latency`: it buys order and no CPU time, and says whether it was met.

mod targets;

use scx_tests::prelude::*;
use serde_json::Value;

use crate::cgroups::tenants::Tenant;
use crate::policies::{POLICIES, for_each_policy};

pub fn scenarios() -> Vec<Scenario> {
    let mut all = targets::scenarios();
    all.extend(
        POLICIES
            .map(|policy| Scenario::quick(format!("is_met_{policy}"), is_met).under(policy, &[])),
    );
    all.push(Scenario::quick("misses_are_explained", misses_are_explained).under("eevdf", &[]));
    all.extend(for_each_policy("buys_no_time", buys_no_time, |scenario| {
        scenario.on(Machine::cpus(1).shift(3)).kernels(&["6.18"])
    }));
    all.extend(for_each_policy(
        "tighter_first",
        tighter_first,
        |scenario| scenario.kernels(&["6.12", "7.3"]),
    ));
    all.push(Scenario::full("guarantees_hold", guarantees_hold).under("fdl", &[]));
    all
}

fn grant(g: &Guest, rule: &str) -> Result<()> {
    g.scheduler()?.run(&["set", "--rule", rule]).map(drop)
}

/// One figure of the rule with the match `rule`.
fn figure(g: &Guest, rule: &str, name: &str) -> Result<f64> {
    let stats = g.scheduler()?.stats()?;
    (stats["latency"][rule][name].as_f64()).with_context(|| format!("no {name} in {stats}"))
}

/// Beside request workers, which are as interactive as it is, and longer.
fn is_met(g: &mut Guest) -> Result<()> {
    let _rivals = [
        task().count(2).hog()?,
        task().count(4).duty_cycle(ms(3), ms(20))?,
    ];
    grant(g, "comm=service:latency=200us")?;
    let service = task().comm("service").sleeper()?;
    let waits = service.samples(1000)?;
    g.expect("p99, us", waits.p99_us()).at_most(200.0);
    g.expect("reported as met, %", figure(g, "comm=service", "met_pct")?)
        .at_least(99.0);
    g.expect(
        "reported wake-ups",
        figure(g, "comm=service", "wait_count")?,
    )
    .between(1000.0, 1200.0);
    g.scheduler()?.run(&["reset", "rules"]).map(drop)
}

fn misses_are_explained(g: &mut Guest) -> Result<()> {
    let scheduler = g.scheduler()?;
    let limited = Cgroup::new("limited")?;
    limited.set_max(ms(5), ms(50))?;
    grant(g, "cgroup=/limited:latency=200us")?;
    grant(g, "comm=greedy:latency=200us")?;
    let tasks = [
        task().count(4).hog()?,
        Tenant::Ring(8, 1).start(task().comm("greedy"))?,
        task().cgroup(&limited).count(32).sleeper_with(Sleeper {
            work: us(100),
            sleep: ms(5)..=ms(15),
        })?,
    ];
    sleep(secs(2));
    drop(tasks);
    for (rule, cause, other) in [
        ("comm=greedy", "missed_over_share", "missed_over_quota"),
        ("cgroup=/limited", "missed_over_quota", "missed_over_share"),
    ] {
        let misses = figure(g, rule, "wait_count")? - figure(g, rule, "met")?;
        let label = |what| format!("{rule}: {what}, % of {misses} misses");
        g.expect(&format!("{rule}: misses"), misses).at_least(20.0);
        g.expect(&label(cause), 100.0 * figure(g, rule, cause)? / misses)
            .at_least(70.0);
        g.expect(&label(other), 100.0 * figure(g, rule, other)? / misses)
            .at_most(20.0);
    }

    let report: Value = serde_json::from_str(&scheduler.run(&["get", "--json"])?)?;
    let rules = report["rules"].as_array().context("no rules")?;
    ensure!(
        rules
            .iter()
            .all(|rule| rule["wakeups"]["target_us"] == 200.0),
        "{report}"
    );
    ensure!(
        scheduler
            .run(&["get"])?
            .contains("wake-ups within the target")
    );
    grant(g, "comm=greedy:latency=1ms")?;
    g.expect(
        "wake-ups under a new target",
        figure(g, "comm=greedy", "wait_count")?,
    )
    .at_most(0.0);
    scheduler.run(&["reset", "rules"])?;
    ensure!(scheduler.stats()?["latency"] == serde_json::json!({}));
    Ok(())
}

fn buys_no_time(g: &mut Guest) -> Result<()> {
    let (service, other) = (Cgroup::new("service")?, Cgroup::new("other")?);
    // What the rival loses, since a tenant's threads are hard to count.
    let taken = |tenant: Tenant, rivals_cgroup: &Cgroup, length: Duration| {
        let rival = task().cgroup(rivals_cgroup).hog()?;
        let _tenant = tenant.start(task().cgroup(&service).comm("tenant"))?;
        sleep(secs(1));
        anyhow::Ok(100.0 - measure(length, &[&rival])?.share(&rival))
    };
    // A policy may give its hogs turns of 94 ms, hence the longer window. Several tokens would
    // bunch by chance, and so would not have the same due in two runs.
    let within = || taken(Tenant::Ring(64, 1), &service, secs(10));
    let plain = within()?;
    grant(g, "comm=tenant:latency=100us")?;
    for tenant in [
        Tenant::Hogs(64),
        Tenant::Ring(64, 1),
        Tenant::Ring(64, 4),
        Tenant::Sleepers(8),
    ] {
        let label = format!("{tenant:?} beside an equal cgroup, %");
        g.expect(&label, taken(tenant, &other, secs(3))?)
            .at_most(52.0);
    }
    g.expect("a ring beside a hog of its own cgroup, %", within()?)
        .at_most(plain.max(50.0) + 2.0);
    g.scheduler()?.run(&["reset", "rules"]).map(drop)
}

fn tighter_first(g: &mut Guest) -> Result<()> {
    grant(g, "comm=loose:latency=2ms")?;
    grant(g, "comm=tight:latency=100us")?;
    grant(g, "comm=equal:latency=100us")?;
    let _hog = task().hog()?;
    let loose = task().comm("loose").duty_cycle(ms(3), ms(17))?;
    let _equal = task().comm("equal").duty_cycle(us(600), ms(11))?;
    let tight = task().comm("tight").sleeper()?;
    let window = measure(secs(4), &[&loose, &tight])?;
    g.expect("the tight one's p99, us", window.samples(&tight).p99_us())
        .at_most(100.0);
    g.expect("the loose one's p99, us", window.samples(&loose).p99_us())
        .at_most(2000.0);
    g.scheduler()?.run(&["reset", "rules"]).map(drop)
}

/// Neither a bucket nor the fair container loses to a target, whichever of them has it.
fn guarantees_hold(g: &mut Guest) -> Result<()> {
    let (bucket, plain) = (Cgroup::new("bucket")?, Cgroup::new("plain")?);
    grant(
        g,
        "cgroup=/bucket:guaranteed_shares=717,deadline_rr=2ms,latency=100us",
    )?;
    grant(g, "cgroup=/plain:latency=100us")?;
    for (ring, hog, least) in [(&plain, &bucket, 0.95 * 70.0), (&bucket, &plain, 20.0)] {
        let _ring = Tenant::Ring(16, 2).start(task().cgroup(ring))?;
        let hog = task().cgroup(hog).hog()?;
        sleep(secs(2));
        g.expect(
            "a hog beside a ring with a target, %",
            measure(secs(2), &[&hog])?.share(&hog),
        )
        .at_least(least);
    }
    g.scheduler()?.run(&["reset", "rules"]).map(drop)
}
