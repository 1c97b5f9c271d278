//! Guaranteed bandwidth: floors, hierarchy and overcommit.

use scx_tests::prelude::*;

use super::{Busy, SETTLE, cpus, cpus_over, load};

pub fn scenarios() -> Vec<Scenario> {
    let four = || Machine::cpus(4);
    // Otherwise emulated CPUs overrun their timers by more than a small share's bucket holds.
    let exact = || four().interleaved();
    vec![
        Scenario::quick("one_cpu_guarantees", one_cpu_guarantees).kernels(ALL_KERNELS),
        Scenario::quick("guarantee", guarantee).on(four()),
        Scenario::full("unused_bandwidth", unused_bandwidth)
            .on(exact())
            .kernels(&["6.18"]),
        Scenario::full("uneven_packing", uneven_packing).on(four()),
        Scenario::full("mixed_deadlines", mixed_deadlines).on(four()),
        Scenario::full("overcommit", overcommit)
            .kernels(&["6.18"])
            .on(four()),
        Scenario::full("hierarchy", hierarchy)
            .on(exact())
            .kernels(&["6.18"]),
        Scenario::full("tiny_bucket", tiny_bucket),
        Scenario::full("quota_caps_a_guarantee", quota_caps_a_guarantee),
        Scenario::full("two_nodes", two_nodes)
            .kernels(&["6.18"])
            .on(Machine::cpus(8).smt().nodes(2)),
    ]
}

fn one_cpu_guarantees(g: &mut Guest) -> Result<()> {
    let fdl = load(g, &["/a:guaranteed_shares=614", "/b:guaranteed_shares=307"])?;
    g.expect("load, s", fdl.load_time().as_secs_f64())
        .at_most(crate::policies::max_load_s(g)?);
    let (a, b, heavy) = (Busy::new("a", 1)?, Busy::new("b", 1)?, Busy::heavy(g)?);
    sleep(ms(500));
    let [a, b, heavy] = cpus_over(secs(3), [&a.cgroup, &b.cgroup, &heavy.cgroup])?;
    g.expect("0.6 guaranteed, CPUs", a).between(0.57, 0.65);
    g.expect("0.3 guaranteed, CPUs", b).between(0.285, 0.35);
    g.expect("the rest, CPUs", heavy).at_least(0.045);
    Ok(())
}

fn guarantee(g: &mut Guest) -> Result<()> {
    let (web, _heavy) = (Busy::new("web", 4)?, Busy::heavy(g)?);
    let [control] = cpus([&web.cgroup])?;
    g.expect("under the kernel's scheduler, CPUs", control)
        .at_most(0.6);
    let fdl = load(g, &["/web:deadline_rr=5ms,guaranteed_shares=2048"])?;
    g.expect("2 guaranteed, CPUs", cpus([&web.cgroup])?[0])
        .between(1.9, 2.3);
    fdl.run(&["set", "--drop-rule", "cgroup=/web"])?;
    g.expect("without the rule, CPUs", cpus([&web.cgroup])?[0])
        .at_most(0.6);
    Ok(())
}

fn unused_bandwidth(g: &mut Guest) -> Result<()> {
    let (web, heavy) = (Busy::new("web", 4)?, Busy::heavy(g)?);
    load(g, &["/web:deadline_rr=5ms,guaranteed_shares=2048"])?;
    web.hogs.signal(libc::SIGSTOP);
    g.expect(
        "the antagonist beside a sleeping bucket, CPUs",
        cpus([&heavy.cgroup])?[0],
    )
    .at_least(3.8);
    web.hogs.signal(libc::SIGCONT);
    heavy.cgroup.set_weight(200)?;
    web.cgroup.set_weight(1)?;
    g.expect("against an equal weight, CPUs", cpus([&web.cgroup])?[0])
        .near(2.0, 0.2);
    heavy.cgroup.set_weight(50)?;
    // Four fifths of the 95% that is divided by share. The rest may go to either.
    g.expect("against a quarter of it, CPUs", cpus([&web.cgroup])?[0])
        .between(0.95 * 3.03, 3.3);
    heavy.hogs.signal(libc::SIGSTOP);
    g.expect("the bucket alone, CPUs", cpus([&web.cgroup])?[0])
        .at_least(3.8);
    Ok(())
}

/// Five tasks on four CPUs: the two that share one cannot both get a fifth of the guarantee.
fn uneven_packing(g: &mut Guest) -> Result<()> {
    let (web, _heavy) = (Busy::new("web", 5)?, Busy::heavy(g)?);
    let fdl = load(g, &["/web:guaranteed_shares=3277"])?;
    let [with_loop] = cpus([&web.cgroup])?;
    g.expect("3.2 guaranteed, CPUs", with_loop)
        .at_least(0.95 * 3.2);
    fdl.run(&["set", "--max-boost", "1"])?;
    g.expect("without the loop, CPUs", cpus([&web.cgroup])?[0])
        .at_most(with_loop - 0.05);
    Ok(())
}

fn mixed_deadlines(g: &mut Guest) -> Result<()> {
    let (a, b, heavy) = (Busy::new("a", 3)?, Busy::new("b", 6)?, Busy::heavy(g)?);
    load(
        g,
        &[
            "/a:deadline_rr=1ms,guaranteed_shares=1024",
            "/b:deadline_rr=10ms,guaranteed_shares=2048",
        ],
    )?;
    let [a, b, heavy] = cpus([&a.cgroup, &b.cgroup, &heavy.cgroup])?;
    g.expect("1 guaranteed, CPUs", a).at_least(0.95);
    g.expect("2 guaranteed, CPUs", b).at_least(1.9);
    g.expect("the rest, CPUs", heavy).at_least(0.7);
    Ok(())
}

fn overcommit(g: &mut Guest) -> Result<()> {
    let [a, b, c, fair] = ["a", "b", "c", "fair"].map(|name| Busy::new(name, 8));
    let (a, b, c, fair) = (a?, b?, c?, fair?);
    let fdl = load(
        g,
        &[
            "/a:guaranteed_shares=4096",
            "/b:guaranteed_shares=2048",
            "/c:guaranteed_shares=2048",
        ],
    )?;
    sleep(SETTLE);
    let [a, b, c, fair] = cpus_over(secs(60), [&a.cgroup, &b.cgroup, &c.cgroup, &fair.cgroup])?;
    g.expect("4096 to 2048", a / b).near(2.0, 0.5);
    g.expect("4096 to the other 2048", a / c).near(2.0, 0.5);
    g.expect("unconfigured, % of the machine", fair * 25.0)
        .at_least(3.0);
    ensure!(
        fdl.log()?.matches("overcommitted").count() == 1,
        "not warned once"
    );
    Ok(())
}

fn hierarchy(g: &mut Guest) -> Result<()> {
    let parent = Cgroup::new("p")?;
    let (a, b) = (
        Busy::within(parent.child("a")?, 4)?,
        Busy::within(parent.child("b")?, 4)?,
    );
    let _heavy = Busy::heavy(g)?;
    load(
        g,
        &[
            "/p/a:guaranteed_shares=300",
            "/p/b:guaranteed_shares=100",
            "/p:guaranteed_shares=2048",
        ],
    )?;
    let [used_a, used_b] = cpus([&a.cgroup, &b.cgroup])?;
    g.expect("the family, CPUs", used_a + used_b)
        .between(1.9, 2.4);
    g.expect("300 to 100", used_a / used_b).near(3.0, 0.6);

    a.hogs.signal(libc::SIGSTOP);
    g.expect("100 with its sibling asleep, CPUs", cpus([&b.cgroup])?[0])
        .between(1.9, 2.4);

    let rest = Busy::within(parent.child("unconfigured")?, 4)?;
    let [used_b, used_rest] = cpus([&b.cgroup, &rest.cgroup])?;
    g.expect("100 beside the parent's own tasks, CPUs", used_b)
        .near(0.18, 0.08);
    g.expect("those, CPUs", used_rest).between(0.95 * 1.82, 2.2);
    Ok(())
}

/// A tight deadline must not buy bandwidth.
fn tiny_bucket(g: &mut Guest) -> Result<()> {
    let (a, b, _fair) = (
        Busy::new("a", 1)?,
        Busy::new("b", 1)?,
        Busy::new("fair", 2)?,
    );
    load(
        g,
        &[
            "/a:deadline_rr=200us,guaranteed_shares=51",
            "/b:guaranteed_shares=819",
        ],
    )?;
    let [a, b] = cpus([&a.cgroup, &b.cgroup])?;
    g.expect("0.05 guaranteed, CPUs", a)
        .between(0.95 * 0.05, 0.16);
    g.expect("0.8 guaranteed, CPUs", b).at_least(0.95 * 0.8);
    Ok(())
}

fn quota_caps_a_guarantee(g: &mut Guest) -> Result<()> {
    let (web, heavy) = (Busy::new("web", 3)?, Busy::heavy(g)?);
    web.cgroup.set_max(ms(30), ms(100))?;
    load(g, &["/web:deadline_rr=1ms,guaranteed_shares=800"])?;
    let [web, heavy] = cpus([&web.cgroup, &heavy.cgroup])?;
    g.expect("a quota of 0.3, CPUs", web).near(0.3, 0.02);
    g.expect("the rest, CPUs", heavy).at_least(0.67);
    Ok(())
}

fn two_nodes(g: &mut Guest) -> Result<()> {
    load(g, &["/web:guaranteed_shares=5120"])?;
    let (web, heavy) = (Busy::new("web", 8)?, Busy::heavy(g)?);
    for busy in [&web, &heavy] {
        task().cpu(0).apply(&busy.hogs)?;
    }
    sleep(ms(200));
    for busy in [&web, &heavy] {
        task().cpus(0..8).apply(&busy.hogs)?;
    }
    let [web, heavy] = cpus([&web.cgroup, &heavy.cgroup])?;
    g.expect("5 guaranteed, CPUs", web).at_least(0.95 * 5.0);
    g.expect("both, CPUs", web + heavy).at_least(7.8);
    Ok(())
}
