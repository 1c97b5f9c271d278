//! Faults that users of other schedulers have reported. machines.rs has those of topology, and
//! hostile.rs the races.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use scx_tests::Output;
use scx_tests::prelude::*;

use super::{
    BOUND_S, DEADLINE_SERVER_WARNING, KERNELS, MODES, Mode, PAST_THE_BOUND, allow_hotplug_messages,
    await_cpus, endure, expect_prompt_kernel_threads, for_each_mode, set_online, stress_ng,
    suspend, under_each_mode, with_canaries,
};
use crate::loader::{await_log, refused};
use crate::overhead::timed_programs;
use crate::policies::needing_all;

/// Slow enough for a minute in the kernel, and with CPUs to spare.
fn machine() -> Machine {
    Machine::cpus(2).shift(5)
}

pub fn scenarios() -> Vec<Scenario> {
    let mut all = Vec::new();
    for (name, body) in [
        ("a_linker_starves", a_linker_starves as fn(&mut Guest) -> _),
        ("behind_a_real_time_hog", behind_a_real_time_hog),
        ("weights_and_quotas", weights_and_quotas),
        ("a_second_scheduler_and_no_root", intruders),
    ] {
        all.extend(under_each_mode(name, machine(), body));
    }
    let crowd = Scenario::full("ten_thousand_threads", ten_thousand_threads);
    all.push(
        needing_all(crowd)
            .on(machine().shift(3).memory_mib(2048))
            .kernels(KERNELS),
    );
    let restart = Scenario::full("a_restart_beside_hogs", restart_beside_hogs);
    all.push(
        restart
            .on(Machine::cpus(2))
            .kernels(&["7.3"])
            .under("eevdf", &[]),
    );
    let pinned = Scenario::full("a_pinned_crowd_without_the_timer", pinned_crowd);
    all.push(
        needing_all(pinned)
            .on(machine().shift(3).memory_mib(2048))
            .needs(&["bpftool"])
            .kernels(KERNELS),
    );
    all.extend(for_each_mode(
        "pinned_behind_a_real_time_hog",
        machine(),
        pinned_behind_a_real_time_hog,
    ));
    all.extend(for_each_mode(
        "a_monitor_and_bad_clients",
        machine(),
        monitor,
    ));
    let late = Machine::cpus(4).parallel().boot_arg("maxcpus=2");
    all.extend(for_each_mode(
        "late_cpus_hotplug_and_suspend",
        late,
        hotplug_and_suspend,
    ));

    // The control for the warning that the scenarios above excuse.
    let control = Scenario::full("hotplug_warns_under_any_scheduler", unplug_under_fifo);
    all.push(
        control
            .on(machine())
            .kernels(&["6.12"])
            .needs(&["scx_fifo"])
            .own_boot()
            .must_fail(DEADLINE_SERVER_WARNING),
    );

    // The cross-section: each mode on the kernels in between.
    all.extend(MODES.map(|(mode, policy, args)| {
        let scenario = Scenario::full(format!("cross_section_{mode}"), |g| {
            a_linker_starves(g)
                .and(behind_a_real_time_hog(g))
                .and(weights_and_quotas(g))
        });
        scenario
            .on(machine())
            .kernels(&["6.16", "6.18"])
            .under(policy, args)
            .needs(&["stress-ng"])
    }));
    all
}

/// Long-running tasks, overtaken without end by frequent sleepers.
fn a_linker_starves(g: &mut Guest) -> Result<()> {
    let _hogs = task().count(16).hog()?;
    let sleepers = stress_ng("--switch 8 --timer 4 --timer-freq 200")?;
    with_canaries(g, || endure(&sleepers, PAST_THE_BOUND))
}

/// They may use the other CPU, and must get there.
fn behind_a_real_time_hog(g: &mut Guest) -> Result<()> {
    let _other = task().cpu(0).hog()?;
    let victims = task().count(2).cpu(1).recorder()?;
    sleep(secs(1));
    let _bully = task().cpu(1).policy(Policy::Fifo(1)).job(secs(5))?;
    sleep(ms(20));
    task().cpus(0..2).apply(&victims)?;
    let window = measure(secs(4), &[&victims])?;
    g.expect(
        "their longest wait, ms",
        waits(&window, &victims).max_us() / 1e3,
    )
    .at_most(1000.0);
    g.expect("their share, %", window.share(&victims))
        .at_least(45.0);
    Ok(())
}

/// Only the kernel can help here. Where it does not, the loader must say who is to blame.
fn pinned_behind_a_real_time_hog(g: &mut Guest, (_, policy, args): Mode) -> Result<()> {
    g.allow_kernel_message("RT throttling");
    let scheduler = g.load(policy, args)?;
    let victim = task().cpu(1).recorder()?;
    let _bully = task().cpu(1).comm("bully").policy(Policy::Fifo(40)).hog()?;
    let window = measure(secs(50), &[&victim])?;
    if g.kernel()? >= (7, 3) || scheduler.assert_attached().is_ok() {
        g.expect(
            "its longest wait, s",
            waits(&window, &victim).max_us() / 1e6,
        )
        .at_most(BOUND_S);
        return Ok(());
    }
    ensure!(scheduler.await_exit()?.code() == Some(7));
    await_log(&scheduler, "the real-time task bully")
}

fn weights_and_quotas(g: &mut Guest) -> Result<()> {
    let groups = [
        Cgroup::new("light")?,
        Cgroup::new("heavy")?,
        Cgroup::new("limited")?,
    ];
    groups[1].set_weight(1000)?;
    groups[2].set_max(ms(20), ms(100))?;
    let hog = |group: usize, cpu| task().cpu(cpu).cgroup(&groups[group]).hog();
    let (light, heavy, limited) = (hog(0, 1)?, hog(1, 1)?, hog(2, 0)?);
    sleep(secs(1));
    let window = measure(secs(10), &[&light, &heavy, &limited])?;
    g.expect("under a quota of 20%", window.share(&limited))
        .near(20.0, 2.0);

    g.expect(
        "weight 1000 against 100",
        window.share(&heavy) / window.share(&light),
    )
    .near(10.0, 2.0);
    for round in 0..50 {
        let passing = Cgroup::new("passing")?;
        task().cgroup(&passing).apply(&light)?;
        sleep(ms(round));
        task().cgroup(&groups[0]).apply(&light)?;
    }
    Ok(())
}

/// None of these may touch the scheduler that runs.
fn intruders(g: &mut Guest) -> Result<()> {
    let program = format!("scx_{}", g.scheduler()?.policy());
    let command = || Command::new(&program);
    refused(&mut command(), 6, &format!("{program} is already running"))?;
    refused(command().uid(1000), 4, "sudo")?;
    refused(command().args(["--monitor", "1"]).uid(1000), 4, "sudo")?;
    for flag in ["--help", "-V", "--help-stats"] {
        Output::of(command().arg(flag).uid(1000))?.success()?;
    }
    for (hidden, cause) in [
        ("/sys/kernel/btf", "BTF"),
        ("/proc/sys/kernel", "function tracer"),
    ] {
        let script = format!("mount -t tmpfs none {hidden}; exec {program}");
        refused(
            Command::new("unshare").args(["-m", "sh", "-ec", &script]),
            5,
            cause,
        )?;
    }
    g.scheduler()?.stats().map(drop)
}

/// The monitor comes first, and outlives a crash that leaves a stale socket.
fn monitor(g: &mut Guest, (_, policy, args): Mode) -> Result<()> {
    let script = format!("exec scx_{policy} --monitor 1 --json >/tmp/monitor 2>/dev/null");
    let monitor = task().program("sh", &["-c", &script])?;
    let await_report = || {
        let lines = || anyhow::Ok(read("/tmp/monitor")?.lines().count());
        let before = lines()?;
        wait_until("a report", secs(60), || Ok(lines()? > before))
    };
    sleep(secs(2));
    let crashing = g.load(policy, args)?;
    await_report()?;
    crashing.signal(libc::SIGKILL)?;
    crashing.await_exit()?;

    let scheduler = g.load(policy, args)?;
    await_report()?;
    let mut held = Vec::new();
    for bytes in ["not json\n", "{\"half\":", "{\"req\":\"stats\"}\n"] {
        let mut client = UnixStream::connect("/var/run/scx/root/stats")?;
        client.write_all(bytes.as_bytes())?;
        held.push(client);
    }
    scheduler.stats()?;
    monitor.family_cpu()?;
    scheduler.stop()
}

/// One crowd serves every mode, since making it takes longer than the trials.
fn ten_thousand_threads(g: &mut Guest) -> Result<()> {
    let crowd = task().thread_crowd(10_000)?;
    crowd.signal(libc::SIGSTOP);
    for (_, policy, args) in MODES {
        g.under(policy, args, |g| {
            with_canaries(g, || {
                let window = Window::open(&[])?;
                crowd.signal(libc::SIGCONT);
                expect_prompt_kernel_threads(g, PAST_THE_BOUND)?;
                g.expect("runnable tasks", runnable_tasks()?)
                    .at_least(10_000.0);
                g.expect("idle, %", window.close()?.idle_pct()).at_most(1.0);
                crowd.signal(libc::SIGSTOP);
                Ok(())
            })
        })?;
    }
    Ok(())
}

/// The loader verifies its BPF again, and must not queue behind the load for that.
fn restart_beside_hogs(g: &mut Guest) -> Result<()> {
    allow_hotplug_messages(g)?;
    let scheduler = g.scheduler()?;
    let (alone, _hogs) = (scheduler.load_time(), task().count(32).hog()?);
    set_online(1, false)?;
    scheduler.await_restart()?;
    g.expect(
        "a restart beside 32 hogs, against a load alone",
        scheduler.load_time().div_duration_f64(alone),
    )
    .at_most(3.0);
    Ok(())
}

/// With a tick for each, a round of this crowd would take 24 s. The other CPU keeps looking for work.
fn pinned_crowd(g: &mut Guest) -> Result<()> {
    let crowd = task().cpu(0).thread_crowd(6000)?;
    crowd.signal(libc::SIGSTOP);
    for (_, policy, args) in MODES {
        g.under(policy, &[args, &["--slice-timer", "off"]].concat(), |g| {
            let canary = task().cpu(0).policy(Policy::Idle).hog()?;
            crowd.signal(libc::SIGCONT);
            let watcher = watch_progress(&[&canary[0]], ms(250))?;
            sleep(secs(1));
            let neighbour = task().cpu(1).sleeper()?;
            let cost = dispatch_ns(g)? / 8.0;
            g.expect("instructions per dispatch", cost)
                .at_most(50_000.0);
            drop(neighbour);
            sleep(PAST_THE_BOUND);
            let longest = watcher.samples(1)?.max_us() / 1e6;
            g.expect("the canary's longest wait, s", longest)
                .at_most(BOUND_S);
            crowd.signal(libc::SIGSTOP);
            Ok(())
        })?;
    }
    Ok(())
}

/// The mean time that a dispatch takes during the next second.
fn dispatch_ns(g: &Guest) -> Result<f64> {
    let programs = timed_programs(g, || {
        sleep(secs(1));
        Ok(())
    })?;
    // An earlier scheduler's may not be freed yet.
    let dispatch = programs
        .iter()
        .rfind(|program| program["name"] == "classic_dispatch");
    let figure = |name: &str| dispatch.and_then(|program| program[name].as_f64());
    let mean = figure("run_time_ns")
        .zip(figure("run_cnt"))
        .map(|(ns, calls)| ns / calls);
    mean.context("no dispatch was timed")
}

fn runnable_tasks() -> Result<f64> {
    let load = read("/proc/loadavg")?;
    let field = load.split([' ', '/']).nth(3);
    Ok(field.context("a short /proc/loadavg")?.parse()?)
}

fn hotplug_and_suspend(g: &mut Guest, (_, policy, args): Mode) -> Result<()> {
    allow_hotplug_messages(g)?;
    let scheduler = g.load(policy, &[args, &["--stats", "1"]].concat())?;
    scheduler.run(&["set", "--max-wait-ms", "1234"])?;
    let sleepers = task().count(4).sleeper()?;

    // CPUs that the scheduler does not know yet must run tasks, and give them back.
    let movers = task().count(4).hog()?;
    (2..4).try_for_each(|cpu| set_online(cpu, true))?;
    ensure!(read("/sys/kernel/sched_ext/state")? == "enabled");
    for cpus in [3..4, 0..4, 1..3, 0..4] {
        task().cpus(cpus.clone()).apply(&movers)?;
        task().cpus(cpus).apply(&sleepers)?;
        sleep(ms(100));
    }
    drop(movers);

    for round in 1..7 {
        (2..4).try_for_each(|cpu| set_online(cpu, round % 2 == 0))?;
        sleep(ms(100));
    }
    await_cpus(g)?;
    suspend()?;
    await_cpus(g)?;
    ensure!(
        scheduler
            .run(&["get", "--toml"])?
            .contains("max-wait-ms = 1234")
    );
    g.expect(
        "wake-ups after it",
        measure(secs(1), &[&sleepers])?.samples(&sleepers).len() as f64,
    )
    .at_least(4.0);
    drop(sleepers);

    let (kicks, hogs) = (
        scheduler.counter("timer_kicks")?,
        task().count(8).recorder()?,
    );
    wait_until("work on every CPU, and the timers", secs(60), || {
        let window = measure(ms(500), &[&hogs])?;
        let used = |cpu| {
            hogs.iter()
                .any(|hog| window.spans(hog).iter().any(|span| span.cpu == cpu))
        };
        Ok((0..4).all(used) && scheduler.counter("timer_kicks")? > kicks)
    })?;
    drop(hogs);
    scheduler.stop()?;
    (2..4).try_for_each(|cpu| set_online(cpu, false))
}

fn unplug_under_fifo(g: &mut Guest) -> Result<()> {
    let scheduler = g.load("fifo", &[])?;
    let _pinned = task().cpu(1).sleeper()?;
    sleep(secs(2));
    set_online(1, false)?;
    scheduler.signal(libc::SIGINT)?;
    scheduler.await_exit().map(drop)
}
