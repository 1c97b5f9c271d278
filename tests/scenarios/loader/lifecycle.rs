//! Starting, refusing to start, restarting and ending.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};

use scx_tests::Output;
use scx_tests::prelude::*;
use serde_json::Value;

use super::{
    CONTROL_SOCKET, POLICY, await_log, command, json, refused, run, setting, small, sysfs,
};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::quick("refusals_leave_it_untouched", refusals).under(POLICY, &[]),
        Scenario::full("hotplug_keeps_settings_and_totals", hotplug).on(small()),
        Scenario::full("check_attaches_nothing", check)
            .on(small())
            .kernels(ALL_KERNELS),
        Scenario::full("an_ejection_is_explained_and_kept", ejection)
            .on(small())
            .own_boot(),
        Scenario::full("each_end_has_its_status", ends)
            .on(small())
            .kernels(ALL_KERNELS),
        Scenario::full("a_race_has_one_winner", races).on(small()),
        Scenario::full("a_hotplug_storm", hotplug_storm).on(Machine::cpus(4).parallel()),
        Scenario::full("a_read_only_run_directory", read_only_run)
            .on(small())
            .own_boot(),
        Scenario::full("upstream_s_scheduler_is_named", foreign)
            .on(small())
            .needs(&["scx_bpfland"]),
        Scenario::full("isolcpus_is_explained", |_| {
            refused(&mut command(""), 5, "isolcpus=")
        })
        .on(small().boot_arg("isolcpus=1")),
        Scenario::full("it_loads_quickly_and_idles", footprint).kernels(ALL_KERNELS),
    ]
}

fn status(expected: i32) -> Result<Value> {
    let output = Output::of(command("status --json").uid(1000))?;
    ensure!(
        output.code == Some(expected),
        "expected {expected}: {output:?}"
    );
    Ok(serde_json::from_str(&output.stdout)?)
}

fn refusals(g: &mut Guest) -> Result<()> {
    let scheduler = g.scheduler()?;
    refused(&mut command(""), 6, "scx_eevdf is already running")?;
    refused(&mut command("--slice-us 7"), 2, "from 100 to 100000")?;
    refused(
        command("").env("SCX_TIMEOUT_MS", "soon"),
        2,
        "SCX_TIMEOUT_MS",
    )?;
    for privileged in ["", "get", "set --slice-us 500", "reset", "--monitor 1"] {
        refused(command(privileged).uid(1000), 4, "sudo")?;
    }
    for open in ["--help", "--help-stats", "-V"] {
        Output::of(command(open).uid(1000))?.success()?;
    }
    ensure!(run("-V")?.contains("scx-classics"));
    ensure!(status(0)?["pid"] == scheduler.pid());
    scheduler.stats().map(drop)
}

fn hotplug(g: &mut Guest) -> Result<()> {
    let scheduler = g.load(POLICY, &[])?;
    let load_time = scheduler.load_time();
    run("set --max-wait-ms 1234 --rule comm=slow:slice=20ms")?;
    ensure!(setting("slice-us")? == 1400);
    let before = scheduler.counter("switches_blocked")?;

    write("/sys/devices/system/cpu/cpu1/online", 0)?;
    scheduler.await_restart()?;
    ensure!(setting("max-wait-ms")? == 1234);
    ensure!(
        setting("slice-us")? == 700,
        "a default did not follow the machine"
    );
    let hogs = task().count(2).comm("slow").recorder()?;
    g.expect("turn under the rule, ms", super::turn_ms(&hogs)?)
        .near(20.0, 4.0);
    ensure!(before > 0 && scheduler.counter("switches_blocked")? > before);
    ensure!(scheduler.counter("restarts")? == 1 && status(0)?["restarts"] == 1);

    // The next BPF is verified before this one goes.
    write("/sys/devices/system/cpu/cpu1/online", 1)?;
    let gap = super::handover::gap(|| scheduler.await_restart())?;
    g.expect(
        "on the kernel's scheduler, as a part of a load",
        gap.div_duration_f64(load_time),
    )
    .at_most(0.25);
    g.expect(
        "two hogs on two CPUs, %",
        measure(secs(2), &[&hogs])?.share(&hogs),
    )
    .at_least(190.0);
    Ok(())
}

fn hotplug_storm(g: &mut Guest) -> Result<()> {
    let scheduler = g.load(POLICY, &["--stats", "0.5", "--json"])?;
    run("set --slice-us 4321")?;
    for round in 0..8 {
        for cpu in 2..4 {
            write(
                format!("/sys/devices/system/cpu/cpu{cpu}/online"),
                round % 2,
            )?;
            sleep(ms(150 * round));
        }
    }
    wait_until("all CPUs to be in use", secs(300), || {
        let log = scheduler.log()?;
        let last = log.lines().rfind(|line| line.starts_with("scx_eevdf: "));
        sleep(secs(2));
        let settled =
            log.matches("restarting").count() == scheduler.log()?.matches("restarting").count();
        Ok(settled && last.is_some_and(|line| line.contains("on 4 CPUs")))
    })?;
    ensure!(scheduler.accept_restarts()? > 0 && setting("slice-us")? == 4321);
    Ok(())
}

fn check(_: &mut Guest) -> Result<()> {
    let attachments = sysfs("enable_seq")?;
    let limited = Cgroup::new("limited")?;
    limited.set_max(ms(20), ms(100))?;
    let report = run("check --slice-us 5000 --rule cgroup=/absent:slice=1ms")?;
    for words in [
        "* slice-us",
        "cpu.stat freeze in \"/limited\"",
        "cgroup=/absent matches no cgroup",
        "verified",
    ] {
        ensure!(report.contains(words), "no {words:?} in:\n{report}");
    }
    ensure!(sysfs("enable_seq")? == attachments && sysfs("state")? == "disabled");
    Ok(())
}

/// Turns far longer than a very short watchdog.
fn ejection(g: &mut Guest) -> Result<()> {
    let mut load = command("--slice-us 100000 --max-wait-ms 15000");
    let scheduler = g.load_with(POLICY, load.env("SCX_TIMEOUT_MS", "500"))?;
    let hogs = task().count(24).cpu(1).hog()?;
    ensure!(scheduler.await_exit()?.code() == Some(7));
    drop(hogs);
    let log = scheduler.log()?;
    ensure!(log.contains("DEBUG DUMP") && log.contains("ejected by the kernel"));

    let report = status(7)?;
    ensure!(report["state"] == "ejected" && report["last_ejection"]["reason"].is_null());
    let dump = read(
        report["last_ejection"]["dump"]
            .as_str()
            .context("no dump")?,
    )?;
    for words in ["stall", "slice-us = 100000", "CPU 1"] {
        ensure!(dump.contains(words), "no {words:?} in:\n{dump}");
    }
    g.load(POLICY, &["--metrics-listen", super::METRICS])?;
    ensure!(super::metric("ejections_total")? == 1.0);
    let reason = json("status --json")?["last_ejection"]["reason"].to_string();
    ensure!(reason.contains("stall"), "{reason}");
    Ok(())
}

fn ends(g: &mut Guest) -> Result<()> {
    let scheduler = g.load(POLICY, &[])?;
    run("get")?;
    scheduler.signal(libc::SIGHUP)?;
    await_log(&scheduler, "SIGHUP ignored")?;
    scheduler.signal(libc::SIGTERM)?;
    ensure!(scheduler.await_exit()?.success() && !Path::new(CONTROL_SOCKET).exists());
    ensure!(status(3)?["state"] == "detached");

    // A crash leaves the sockets behind.
    let scheduler = g.load(POLICY, &[])?;
    run("set --slice-us 4321")?;
    scheduler.signal(libc::SIGKILL)?;
    scheduler.await_exit()?;
    ensure!(Path::new(CONTROL_SOCKET).exists());
    refused(&mut command("get"), 3, "not running")?;
    status(3)?;

    let scheduler = g.load(POLICY, &[])?;
    ensure!(
        setting("slice-us")? == 1400,
        "a live change outlived its process"
    );
    if Path::new("/proc/sysrq-trigger").exists() {
        g.allow_kernel_message("sysrq");
        write("/proc/sysrq-trigger", "S")?;
        ensure!(scheduler.await_exit()?.code() == Some(8));
    }
    Ok(())
}

fn interrupt(child: &Child) {
    // SAFETY: no pointers. The child is not reaped, so the id is still its own.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
}

fn attached_pid() -> Result<Option<u64>> {
    let report = Output::of(&mut command("status --json"))?.stdout;
    Ok(serde_json::from_str::<Value>(&report)?["pid"].as_u64())
}

/// Two loaders start at the moment that the last round's winner is told to stop.
fn races(_: &mut Guest) -> Result<()> {
    let start = || command("").stderr(Stdio::piped()).spawn();
    let first: u64 = sysfs("enable_seq")?.parse()?;
    let mut running: Option<Child> = None;
    for _ in 0..3 {
        running.iter().for_each(interrupt);
        let mut rivals = vec![start()?, start()?];
        let mut loser = None;
        wait_until("a loser", secs(300), || {
            loser = rivals
                .iter_mut()
                .position(|r| matches!(r.try_wait(), Ok(Some(_))));
            Ok(loser.is_some())
        })?;
        let lost = rivals
            .remove(loser.context("no loser")?)
            .wait_with_output()?;
        let said = String::from_utf8_lossy(&lost.stderr);
        ensure!(
            lost.status.code() == Some(6) && said.contains("already running"),
            "{said}"
        );
        let winner = Some(rivals[0].id().into());
        wait_until("the winner", secs(30), || Ok(attached_pid()? == winner))?;
        run("get")?;
        if let Some(mut previous) = running.replace(rivals.remove(0)) {
            ensure!(previous.wait()?.success());
        }
    }
    ensure!(sysfs("enable_seq")?.parse::<u64>()? == first + 3);
    running.iter().for_each(interrupt);
    ensure!(running.context("no winner")?.wait()?.success());
    Ok(())
}

fn read_only_run(g: &mut Guest) -> Result<()> {
    g.sh("mount -t tmpfs -o ro tmpfs /run")?;
    let scheduler = g.load(POLICY, &[])?;
    await_log(&scheduler, "carrying on without it")?;
    refused(&mut command("get"), 1, "see its log")?;
    status(0).map(drop)
}

fn foreign(g: &mut Guest) -> Result<()> {
    let upstream = g.load("bpfland", &[])?;
    for args in ["", "get", "set --slice-us 500", "--monitor 1"] {
        refused(&mut command(args), 6, "not part of scx-classics")?;
    }
    ensure!(status(6)?["ops"].to_string().contains("bpfland"));
    upstream.assert_attached()
}

fn footprint(g: &mut Guest) -> Result<()> {
    let scheduler = g.load(POLICY, &["--metrics-listen", "127.0.0.1:9815"])?;
    g.expect("load, s", scheduler.load_time().as_secs_f64())
        .at_most(crate::policies::max_load_s(g)?);
    run("set --rule cgroup=/*:slice=1ms")?;
    sleep(secs(1));

    let pid = scheduler.pid();
    let wakes = || -> Result<u64> {
        let threads = fs::read_dir(format!("/proc/{pid}/task"))?;
        let id = |entry: fs::DirEntry| entry.file_name().to_string_lossy().parse();
        threads
            .map(|entry| Ok(Usage::of_pid(id(entry?)?)?.sleeps))
            .sum()
    };
    let before = wakes()?;
    sleep(secs(20));
    g.expect("wake-ups in 20 s", (wakes()? - before) as f64)
        .at_most(20.0);

    let status = read(format!("/proc/{pid}/status"))?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib: f64 = resident
        .context("no VmRSS")?
        .trim_end_matches("kB")
        .trim()
        .parse()?;
    g.expect("resident, MB", kib * 1024.0 / 1e6).at_most(30.0);
    Ok(())
}
