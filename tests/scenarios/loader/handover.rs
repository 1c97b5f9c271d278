//! `--replace` and `stop`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use scx_tests::Output;
use scx_tests::prelude::*;

use super::{
    CONTROL_SOCKET, METRICS, POLICY, await_log, command, json, metric, refused, run, setting,
    small, sysfs,
};
use crate::policies::{POLICIES, needing_all};

pub fn scenarios() -> Vec<Scenario> {
    let soak =
        Scenario::full("two_hundred_hand_overs", |g| round_trips(g, 200)).timeout(secs(3 * 3600));
    let tour = Scenario::full("each_policy_hands_over", |g| round_trips(g, POLICIES.len()));
    vec![
        Scenario::quick("a_hand_over_and_a_stop", hand_over).on(small()),
        Scenario::full("a_failed_hand_over_loses_nothing", failures).on(small()),
        Scenario::full("rival_successors_take_turns", rivals).on(small()),
        needing_all(tour)
            .on(Machine::cpus(2).parallel())
            .kernels(ALL_KERNELS),
        needing_all(soak)
            .on(Machine::cpus(2).parallel())
            .kernels(&["6.18"]),
        Scenario::bench("hand_over_gap", gaps).on(Machine::cpus(1).memory_mib(2048)),
    ]
}

/// For how long no scheduler is fully attached while `switch` runs, to within 2 ms.
pub fn gap<T>(switch: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            task().policy(Policy::Fifo(2)).apply_to_pid(0)?;
            let (mut gap, mut last, mut was_enabled) = (Duration::ZERO, now(), true);
            loop {
                let (finished, enabled) =
                    (done.load(Ordering::SeqCst), sysfs("state")? == "enabled");
                let step = now() - last;
                last += step;
                // The kernel may also keep this thread waiting, which then counts.
                if !enabled || !was_enabled {
                    gap += step;
                }
                was_enabled = enabled;
                if finished {
                    return Ok(gap);
                }
                sleep(ms(1));
            }
        });
        let result = switch();
        done.store(true, Ordering::SeqCst);
        result.and(watcher.join().expect("the watcher does not panic"))
    })
}

fn hand_over(g: &mut Guest) -> Result<()> {
    let load_time = g
        .load(POLICY, &["--replace", "--metrics-listen", METRICS])?
        .load_time();
    let sleeper = task().duty_cycle(us(100), ms(20))?;
    let gap = gap(|| g.replace(POLICY, &["--slice-us", "4321", "--metrics-listen", METRICS]))?;
    g.expect(
        "on the kernel's scheduler, as a part of a load",
        gap.div_duration_f64(load_time),
    )
    .between(0.0001, 0.25);
    sleeper[0].usage()?;

    // The sockets, the port and the lock have passed to the successor.
    let successor = g.scheduler()?;
    await_log(&successor, "running as")?;
    ensure!(setting("slice-us")? == 4321 && metric("attached")? == 1.0);
    ensure!(json("status --json")?["pid"] == successor.pid());
    let lock = std::fs::File::open("/run/scx-classics/lock")?;
    ensure!(lock.try_lock().is_err());

    refused(command("stop").uid(1000), 4, "sudo")?;
    run("stop")?;
    ensure!(sysfs("state")? == "disabled" && lock.try_lock().is_ok());
    ensure!(successor.await_exit()?.success());
    refused(&mut command("stop"), 3, "not running")
}

fn failures(g: &mut Guest) -> Result<()> {
    let scheduler = g.load(POLICY, &[])?;
    run("set --slice-us 4321 --rule comm=web:slice=1ms")?;
    run("set --for 1h --max-wait-ms 999")?;
    let settings = || Ok::<_, anyhow::Error>((run("get --toml")?, setting("max-wait-ms")?));
    let before = settings()?;

    // Whatever can be found beforehand leaves it attached.
    let _squatter = TcpListener::bind(METRICS)?;
    write("/tmp/typo.toml", "slise-us = 5")?;
    refused(
        &mut command("--replace --config /tmp/typo.toml"),
        2,
        "line 1",
    )?;
    refused(
        &mut command(&format!("--replace --metrics-listen {METRICS}")),
        1,
        "cannot serve",
    )?;
    refused(command("--replace").uid(1000), 4, "sudo")?;
    let unverifiable = Output::of(&mut command("--replace --btf-custom-path /tmp/typo.toml"))?;
    ensure!(unverifiable.code == Some(1), "{unverifiable:?}");
    scheduler.assert_attached()?;

    // Nor does a loader that was stopped heed a successor that has given up on it.
    scheduler.signal(libc::SIGSTOP)?;
    refused(&mut command("--replace"), 6, "does not answer")?;
    for uid in [0, 1000] {
        let status = Output::of(command("status").uid(uid))?;
        ensure!(
            status.code == Some(9) && status.stdout.contains("does not answer"),
            "{status:?}"
        );
    }
    scheduler.signal(libc::SIGCONT)?;
    sleep(secs(2));
    ensure!(json("status --json")?["answers"] == true);
    scheduler.assert_attached()?;

    // A successor that is told to go ahead, and never attaches.
    let mut successor = UnixStream::connect(CONTROL_SOCKET)?;
    successor.write_all(b"{\"version\":1,\"request\":\"yield\"}\n")?;
    let mut answer = String::new();
    BufReader::new(&successor).read_line(&mut answer)?;
    ensure!(
        answer.contains("\"ok\":true") && sysfs("state")? == "disabled",
        "{answer}"
    );
    drop(successor);
    scheduler.await_restart()?;
    ensure!(settings()? == before);

    // One that is killed as it attaches.
    let mut successor = command("--replace").stderr(Stdio::null()).spawn()?;
    while sysfs("state")? != "enabling" {
        ensure!(successor.try_wait()?.is_none(), "it ended by itself");
        sleep(us(500));
    }
    successor.kill()?;
    successor.wait()?;
    let returns = || Ok(scheduler.log()?.matches("running as").count() == 3);
    wait_until("its return", secs(300), returns)?;
    scheduler.accept_restarts()?;
    ensure!(settings()? == before);
    Ok(())
}

/// Each replaces the one before, and one is left.
fn rivals(_: &mut Guest) -> Result<()> {
    let first: u64 = sysfs("enable_seq")?.parse()?;
    let start = |_| command("--replace").spawn();
    let mut loaders = (0..3).map(start).collect::<Result<Vec<_>, _>>()?;
    wait_until("two to end", secs(300), || {
        let ended = loaders
            .iter_mut()
            .filter_map(|loader| loader.try_wait().ok()?);
        Ok(ended.count() == 2)
    })?;
    ensure!(sysfs("enable_seq")?.parse::<u64>()? == first + 3);
    run("stop")?;
    for mut loader in loaders {
        ensure!(loader.wait()?.success());
    }
    Ok(())
}

/// The harness audits each scheduler's accounts before it is replaced.
fn round_trips(g: &mut Guest, count: usize) -> Result<()> {
    g.load(POLICY, &[])?;
    let limited = Cgroup::new("limited")?;
    limited.set_max(ms(5), ms(100))?;
    let groups = [
        task().count(2).cgroup(&limited).hog()?,
        task().count(2).duty_cycle(us(200), ms(20))?,
        task().cpu(1).duty_cycle(us(200), ms(20))?,
        task().spawn(|_| {
            loop {
                sleep(ms(50));
                let _ = thread::spawn(|| ()).join();
            }
        })?,
    ];
    let tasks = Vec::from_iter(groups.iter().flat_map(|group| group.iter()));
    for policy in POLICIES.iter().cycle().skip(1).take(count) {
        let scheduler = g.replace(policy, &[])?;
        scheduler.run(&["get"])?;
        for task in &tasks {
            let before = task.usage()?.cpu;
            wait_until("a task to run again", secs(30), || {
                Ok(task.usage()?.cpu > before)
            })?;
        }
    }
    Ok(())
}

fn gaps(g: &mut Guest) -> Result<()> {
    g.load(POLICY, &[])?;
    for count in [100, 10_000] {
        let _asleep = task().sleeping_threads(count)?;
        sleep(secs(1));
        let apart = gap(|| g.scheduler()?.stop().and_then(|()| g.load(POLICY, &[])))?;
        sleep(secs(1));
        let handed = gap(|| g.replace(POLICY, &[]))?;
        let label = |way: &str| format!("{count} threads, {way}, s");
        g.expect(&label("stop and start"), apart.as_secs_f64())
            .report();
        g.expect(&label("--replace"), handed.as_secs_f64())
            .at_most((apart.as_secs_f64() / 4.0).min(0.5));
    }
    Ok(())
}
