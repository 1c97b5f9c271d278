//! The shared ways of a wake-up: batching, shortcuts, companions, and changes to a task that waits.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use scx_tests::prelude::*;

use crate::cgroups::tenants::enter_a_session;
use crate::policies::{for_each_policy, on};

pub fn scenarios() -> Vec<Scenario> {
    let mut all = vec![
        Scenario::quick("changes_while_waiting", changes_while_waiting).under("eevdf", &[]),
        // The two kernels count interrupts in different bits.
        Scenario::quick("whom_batching_spares", whom_batching_spares)
            .kernels(&["6.18", "7.3"])
            .under("ule", &[]),
    ];
    // The other two seldom preempt for a producer in the first place.
    all.extend(["eevdf", "ule", "fdl"].map(|policy| {
        Scenario::full(format!("producers_batch_{policy}"), producers_batch)
            .on(Machine::cpus(4))
            .kernels(&["6.18"])
            .under(policy, &[])
            .needs(&["hackbench"])
    }));
    // These two would otherwise put each consumer before all producers.
    all.extend(["ule", "fdl"].map(|policy| {
        Scenario::full(format!("a_crowd_batches_{policy}"), a_crowd_batches)
            .on(Machine::cpus(4).lockstep())
            .kernels(&["7.3"])
            .under(policy, &[])
            .needs(&["hackbench"])
    }));
    all.extend(for_each_policy(
        "shortcuts",
        shortcuts,
        on(Machine::cpus(4), &["6.18", "7.3"]),
    ));
    // The other two share queues between CPUs, so it matters little where a task wakes.
    all.extend(["eevdf", "ule", "fdl"].map(|policy| {
        Scenario::full(format!("companions_{policy}"), companions)
            .on(Machine::cpus(4).interleaved())
            .kernels(&["6.18"])
            .under(policy, &[])
    }));
    all
}

/// By how much `counter` rises during `work`.
fn rise(g: &Guest, counter: &str, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let before = g.scheduler()?.counter(counter)?;
    work()?;
    Ok((g.scheduler()?.counter(counter)? - before) as f64)
}

fn producers_batch(g: &mut Guest) -> Result<()> {
    let sleeps = || {
        rise(g, "switches_blocked", || {
            let hackbench = task().program("hackbench", &["-g", "2", "-f", "10", "-l", "100"])?;
            hackbench.wait().map(drop)
        })
    };
    let with = sleeps()?;
    g.scheduler()?.run(&["set", "--batching-us", "0"])?;
    g.expect("sleeps, against those without batching", with / sleeps()?)
        .at_most(0.6);
    Ok(())
}

/// Among many producers and consumers, each consumer finds many messages when its turn comes.
fn a_crowd_batches(g: &mut Guest) -> Result<()> {
    for (groups, fan) in [(4, 10), (2, 15)] {
        let options = format!("-g {groups} -f {fan} -l 80");
        let sleeps = rise(g, "switches_blocked", || {
            let hackbench = task().program("hackbench", &Vec::from_iter(options.split(' ')))?;
            hackbench.wait().map(drop)
        })?;
        let messages = f64::from(groups * fan * fan * 80);
        g.expect(&format!("{options}: messages a sleep"), messages / sleeps)
            .at_least(12.0);
    }
    Ok(())
}

/// How many of 200 messages from a `producer`, which never sleeps, a `consumer` has to wait for.
fn batched(g: &Guest, producer: Builder, consumer: Builder) -> Result<f64> {
    let (reader, writer) = io::pipe()?;
    let _consumer = consumer.spawn(|_| {
        loop {
            { &reader }.read_exact(&mut [0])?;
        }
    })?;
    sleep(ms(500));
    let _producer = producer.spawn(|_| {
        loop {
            work(us(500));
            { &writer }.write_all(&[0])?;
        }
    })?;
    sleep(secs(1));
    rise(g, "batched_wakeups", || {
        sleep(ms(100));
        Ok(())
    })
}

fn whom_batching_spares(g: &mut Guest) -> Result<()> {
    let other = Cgroup::new("other")?;
    g.expect("put off for a producer", batched(g, task(), task())?)
        .at_least(20.0);
    g.expect("for a niced one", batched(g, task().nice(1), task())?)
        .at_most(2.0);
    g.expect(
        "for one in another cgroup",
        batched(g, task().cgroup(&other), task())?,
    )
    .at_most(2.0);

    let _hogs = task().count(2).hog()?;
    sleep(secs(2));
    let timers = || task().duty_cycle(us(20), us(300))?.samples(1000).map(drop);
    g.expect("of 1,000 timers", rise(g, "batched_wakeups", timers)?)
        .at_most(20.0);
    Ok(())
}

/// Tasks that start unseen by the policy keep their cgroup's quota.
fn shortcuts(g: &mut Guest) -> Result<()> {
    let group = Cgroup::new("limited")?;
    group.set_max(ms(2), ms(20))?;
    for (place, member) in [("idle CPUs", task()), ("one CPU", task().cpu(1))] {
        let pair = member.cgroup(&group).pipe_pair()?;
        sleep(ms(100));
        g.expect(
            &format!("a pair on {place} under a quota of 10%"),
            measure(secs(1), &[&pair])?.share(&pair),
        )
        .near(10.0, 0.3);
    }
    Ok(())
}

/// A client that keeps two servers busy, each in a session of its own as PostgreSQL's are.
fn client_and_servers() -> Result<[Tasks; 3]> {
    let server = || {
        let (near, far) = UnixStream::pair()?;
        let server = task().spawn(|_| {
            enter_a_session()?;
            loop {
                { &far }.read_exact(&mut [0])?;
                work(us(300));
                { &far }.write_all(&[0])?;
            }
        })?;
        { &near }.write_all(&[0])?;
        anyhow::Ok((near, server))
    };
    let ((first, one), (second, other)) = (server()?, server()?);
    let client = task().spawn(|probe| {
        loop {
            for mut socket in [&first, &second] {
                socket.read_exact(&mut [0])?;
                work(us(100));
                socket.write_all(&[0])?;
                probe.count();
            }
        }
    })?;
    Ok([client, one, other])
}

fn companions(g: &mut Guest) -> Result<()> {
    let groups = (0..g.cpus()).map(|_| client_and_servers());
    let groups = groups.collect::<Result<Vec<_>>>()?;
    let clients = Vec::from_iter(groups.iter().map(|[client, ..]| &client[..]));
    let per_100_requests = |counter| {
        sleep(ms(100));
        let mut requests = 0;
        let rise = rise(g, counter, || {
            let window = measure(ms(200), &clients)?;
            requests = clients.iter().map(|one| window.usage(one).operations).sum();
            Ok(())
        })?;
        anyhow::Ok(100.0 * rise / requests as f64)
    };
    g.expect("holds in 100 requests", per_100_requests("share_holds")?)
        .at_most(2.0);
    let gathered = per_100_requests("migrations_llc")?;
    g.scheduler()?.run(&["set", "--handoff", "off"])?;
    let scattered = per_100_requests("migrations_llc")?;
    g.expect("migrations in 100 requests", gathered)
        .at_most(scattered / 2.0);
    Ok(())
}

/// No callback says that a waiting task has left its queue. The harness audits the accounts.
fn changes_while_waiting(g: &mut Guest) -> Result<()> {
    let group = Cgroup::new("moved")?;
    group.set_weight(300)?;
    let (hogs, leaver) = (task().count(3).hog()?, task().hog()?);
    sleep(ms(100));
    // This task is real-time, so all four wait meanwhile.
    task().nice(5).apply(&hogs[..1])?;
    task().cgroup(&group).apply(&hogs[1..2])?;
    task().policy(Policy::Fifo(1)).apply(&leaver)?;
    drop(leaver);
    sleep(ms(200));

    let staying = [&hogs[..1], &hogs[1..2], &hogs[2..]];
    let window = measure(secs(4), &staying)?;
    let weights = [("niced", 335.0), ("moved", 3072.0), ("unchanged", 1024.0)];
    for (hog, (name, weight)) in staying.into_iter().zip(weights) {
        g.expect(&format!("the {name} hog, %"), window.share(hog))
            .near(100.0 * weight / 4431.0, 1.5);
    }
    Ok(())
}
