//! `cpu.weight` and `cpu.idle`, whatever a cgroup's threads do.

use scx_tests::prelude::*;

use super::cpus_used;
use super::tenants::Tenant::{self, Barrier, Heirs, Hogs, Ring, Sleepers};
use super::tenants::enter_a_session;
use crate::policies::{MODES, POLICIES, for_each_policy};

/// From Linux 7.3 the default counts a weight once per busy CPU.
pub const ONCE_PER_CGROUP: [&str; 3] = ["set", "--cgroup-mode", "smp"];

const IDLE: u32 = 0;

pub fn scenarios() -> Vec<Scenario> {
    let mut all = vec![Scenario::full("one_cpu_under_the_kernel", |g| {
        one_cpu(g, &ONE_CPU[..5])
    })];
    all.extend(POLICIES.map(|policy| {
        Scenario::quick(format!("examples_{policy}"), |g| one_cpu(g, &ONE_CPU[..2]))
            .under(policy, &[])
    }));
    for (mode, policy, args) in MODES {
        let scenario =
            |name: &str, body| Scenario::full(format!("{name}_{mode}"), body).under(policy, args);
        all.push(scenario(
            "one_cpu",
            (|g| one_cpu(g, ONE_CPU)) as fn(&mut Guest) -> _,
        ));
        all.push(scenario("four_cpus", four_cpus).on(Machine::cpus(4).interleaved()));
    }
    all.extend(for_each_policy("no_savings", no_savings, |s| {
        s.on(Machine::cpus(4))
    }));
    all.extend(for_each_policy("a_blocked_cpuset", a_blocked_cpuset, |s| {
        s.on(Machine::cpus(4))
    }));
    all.extend(for_each_policy("sessions", sessions, |s| {
        s.kernels(&["6.18", "7.3"])
    }));
    all.extend(for_each_policy("turned_off", turned_off, |s| s));
    all.extend(for_each_policy("a_light_service", a_light_service, |s| s));
    all.extend(for_each_policy(
        "a_greedy_sibling",
        beside_a_greedy_sibling,
        |s| s,
    ));
    all.extend(for_each_policy("many_children", many_children, |s| s));
    all
}

/// The weight and tenant of a cgroup, the number of hogs in a sibling of weight 100, and the CPUs
/// that the first is due.
type Case = (u32, Tenant, usize, f64);

const ONE_CPU: &[Case] = &[
    (100, Hogs(1), 7, 0.5),
    (10, Ring(50, 1), 1, 0.091),
    (1, Ring(50, 1), 1, 0.0099),
    (IDLE, Ring(50, 1), 1, 0.0029),
    (100, Ring(64, 4), 1, 0.5),
    (100, Hogs(200), 1, 0.5),
    (10_000, Hogs(1), 20, 0.99),
    (300, Ring(5, 1), 8, 0.75),
    (25, Sleepers(16), 1, 0.2),
    (50, Barrier(8), 2, 0.333),
    (25, Heirs(2, Duration::ZERO), 1, 0.2),
];

const FOUR_CPUS: &[Case] = &[
    (100, Hogs(1), 12, 1.0),
    (300, Hogs(4), 4, 3.0),
    (1000, Hogs(3), 16, 3.0),
    (10, Hogs(16), 4, 0.364),
    (IDLE, Hogs(8), 3, 1.0),
    (25, Sleepers(16), 4, 0.8),
    (25, Ring(64, 4), 4, 0.8),
    (100, Ring(20, 1), 8, 1.0),
];

fn expect_case(g: &Guest, &(weight, tenant, hogs, due): &Case) -> Result<()> {
    let (a, b) = (Cgroup::new("a")?, Cgroup::new("b")?);
    let _tasks = [
        tenant.start(task().cgroup(&a))?,
        Hogs(hogs).start(task().cgroup(&b))?,
    ];
    // Threads are slow to start at the least weights.
    sleep(ms(100));
    match weight {
        IDLE => a.set_idle(true)?,
        _ => a.set_weight(weight)?,
    }
    sleep(ms(400));
    let cpus = g.cpus() as f64;
    let used = cpus_used(&[&a, &b], secs(2))?;
    let label = format!("{tenant:?} at weight {weight} beside {hogs} hogs");
    // Two points, or for a tiny share half a point.
    let tolerance = if due < 0.02 { 0.005 } else { 0.02 };
    g.expect(&format!("{label}, CPUs"), used[0])
        .near(due, tolerance * cpus);
    g.expect("    both", used[0] + used[1])
        .at_least(0.97 * cpus);
    Ok(())
}

fn one_cpu(g: &mut Guest, cases: &[Case]) -> Result<()> {
    cases.iter().try_for_each(|case| expect_case(g, case))
}

fn four_cpus(g: &mut Guest) -> Result<()> {
    g.scheduler()?.run(&ONCE_PER_CGROUP)?;
    FOUR_CPUS.iter().try_for_each(|case| expect_case(g, case))
}

/// A cgroup that could not use its share has nothing to spend once it can, and the tasks of one
/// that yields still take turns.
fn no_savings(g: &mut Guest) -> Result<()> {
    g.scheduler()?.run(&ONCE_PER_CGROUP)?;
    for (hogs_before, cpus_before) in [(0, "0-3"), (1, "0-3"), (8, "0")] {
        let (saver, other) = (Cgroup::new("saver")?, Cgroup::new("other")?);
        saver.set_cpuset(cpus_before)?;
        let others = task().count(8).cgroup(&other).hog()?;
        let _early = task().count(hogs_before).cgroup(&saver).hog()?;
        let least = measure(secs(5), &[&others])?
            .shares(&others)
            .into_iter()
            .fold(100.0, f64::min);
        g.expect("the least of the other's 8 hogs, %", least)
            .at_least(20.0);

        saver.set_cpuset("0-3")?;
        let _late = task().count(8 - hogs_before).cgroup(&saver).hog()?;
        let label = format!("after {hogs_before} hogs on {cpus_before}: the other in 1 s, CPUs");
        let least = if cpus_before == "0" { 1.6 } else { 1.85 };
        g.expect(&label, cpus_used(&[&other], secs(1))?[0])
            .between(least, 2.15);
    }
    Ok(())
}

/// A heavy cgroup's hog is on the only CPU that a light one may use, and has to move.
fn a_blocked_cpuset(g: &mut Guest) -> Result<()> {
    g.scheduler()?.run(&ONCE_PER_CGROUP)?;
    // With few hogs in the sibling a CPU is idle, and with many the sibling has the share.
    for sibling_hogs in [2, 3, 9] {
        let (heavy, light) = (Cgroup::new("heavy")?, Cgroup::new("light")?);
        let (confined, sibling) = (light.child("confined")?, light.child("sibling")?);
        heavy.set_weight(1000)?;
        heavy.set_cpuset("3")?;
        confined.set_cpuset("3")?;
        sibling.set_cpuset("0-2")?;
        let _hogs = [
            task().cgroup(&confined).hog()?,
            task().cgroup(&heavy).hog()?,
            task().count(sibling_hogs).cgroup(&sibling).hog()?,
        ];
        sleep(ms(500));
        heavy.set_cpuset("0-3")?;
        sleep(ms(200));
        let used = cpus_used(&[&confined, &heavy], secs(2))?;
        g.expect(&format!("beside {sibling_hogs} hogs, CPUs"), used[0])
            .near(1.0, 0.08);
        g.expect("    the heavy one", used[1]).near(1.0, 0.08);
    }
    Ok(())
}

/// Each autogroup weighs as much as a cgroup.
fn sessions(g: &mut Guest) -> Result<()> {
    let switch = "/proc/sys/kernel/sched_autogroup_enabled";
    let before = read(switch)?;
    write(switch, 1)?;
    let session = |threads: usize| {
        task().spawn(move |probe| {
            enter_a_session()?;
            std::thread::scope(|scope| {
                for _ in 0..threads {
                    scope.spawn(|| {
                        loop {
                            work(ms(1));
                            probe.count();
                        }
                    });
                }
            });
            Ok(())
        })
    };
    let (one, many, group) = (session(1)?, session(6)?, Cgroup::new("group")?);
    let _members = task().count(3).cgroup(&group).hog()?;
    sleep(ms(500));
    let window = measure(secs(2), &[&one, &many])?;
    write(switch, before.trim())?;
    for (name, tasks) in [("one thread", &one), ("six", &many)] {
        let share = window.per_second(window.usage(tasks).operations) / 10.0;
        g.expect(&format!("a session of {name}, %"), share)
            .near(33.3, 2.0);
    }
    Ok(())
}

fn turned_off(g: &mut Guest) -> Result<()> {
    let scheduler = g.scheduler()?;
    let (light, limited) = (Cgroup::new("light")?, super::limited("limited", 0.1)?);
    light.set_weight(1)?;
    let (members, root) = (task().count(3).cgroup(&light).hog()?, task().hog()?);
    let _limited = task().cgroup(&limited).hog()?;
    for (mode, due) in [("off", 0.675), ("smp", 0.009)] {
        scheduler.run(&["set", "--cgroup-mode", mode])?;
        sleep(secs(1));
        let used = cpus_used(&[&light, &limited], secs(4))?;
        let tolerance = if mode == "off" { 0.1 } else { 0.005 };
        g.expect(&format!("{mode}: 3 hogs at weight 1, CPUs"), used[0])
            .near(due, tolerance);
        g.expect("under a quota, CPUs", used[1]).at_most(0.103);
    }
    drop((members, root));
    Ok(())
}

/// A cgroup that is behind is never held, and one under `cpu.idle` gives way at once.
fn a_light_service(g: &mut Guest) -> Result<()> {
    let (service, batch) = (Cgroup::new("service")?, Cgroup::new("batch")?);
    let _hogs = task().count(8).cgroup(&batch).hog()?;
    sleep(secs(5));
    let p99 = |member: Builder| Ok::<_, anyhow::Error>(member.sleeper()?.samples(1500)?.p99_us());
    let among_the_hogs = p99(task().cgroup(&batch))?;
    g.expect("p99 in its own cgroup, us", p99(task().cgroup(&service))?)
        .at_most(1.1 * among_the_hogs + 5.0);
    batch.set_idle(true)?;
    sleep(ms(100));
    g.expect("beside cpu.idle, us", p99(task().cgroup(&service))?)
        .at_most(50.0);
    Ok(())
}

/// A service does not pay for a batch job in the same slice, which keeps that ahead of its share.
fn beside_a_greedy_sibling(g: &mut Guest) -> Result<()> {
    let (slice, other) = (Cgroup::new("slice")?, Cgroup::new("other")?);
    let (service, batch) = (slice.child("service")?, slice.child("batch")?);
    other.set_weight(400)?;
    let _hogs = [
        task().count(8).cgroup(&batch).hog()?,
        task().cgroup(&other).hog()?,
    ];
    sleep(secs(5));
    let light = Sleeper {
        work: us(50),
        sleep: ms(2)..=ms(6),
    };
    let waits = task().cgroup(&service).sleeper_with(light)?.samples(1000)?;
    // Held with its slice, it would wait for 40 ms.
    g.expect("its p99, ms", waits.p99_us() / 1e3).at_most(6.0);
    g.expect("the slice, CPUs", cpus_used(&[&slice], secs(2))?[0])
        .near(0.2, 0.02);
    Ok(())
}

/// Cgroups of its own making get a tenant no more than threads do.
fn many_children(g: &mut Guest) -> Result<()> {
    let (tenant, victim) = (Cgroup::new("tenant")?, Cgroup::new("victim")?);
    let _victim = task().cgroup(&victim).hog()?;
    let child = |index: usize| {
        let group = tenant.child(&index.to_string())?;
        Ok((task().cgroup(&group).hog()?, group))
    };
    let _children = (0..100).map(child).collect::<Result<Vec<_>>>()?;
    sleep(secs(1));
    g.expect(
        "one hog beside 100 cgroups, CPUs",
        cpus_used(&[&victim], secs(2))?[0],
    )
    .near(0.5, 0.02);
    Ok(())
}
