//! Experiments that end badly, and what the host runs afterwards.

use scx_tests::prelude::*;

use crate::install::{beside_systemd, start_systemd};

use super::{PATIENCE, Run, await_scheduler, loads, periods, running};

pub fn scenarios() -> Vec<Scenario> {
    let ours = ["scx_eevdf"];
    let both = ["scx_eevdf", "scx_bpfland"];
    vec![
        Scenario::full("kill_9_then_resume", kill_9_then_resume).needs(&ours),
        Scenario::full("each_arm_killed", each_arm_killed).needs(&both),
        Scenario::full("ejected_by_the_kernel", ejected).needs(&ours),
        Scenario::full("kill_9_under_a_lease", kill_9_under_a_lease).needs(&ours),
        Scenario::full(
            "hung_metric_and_tripped_guard",
            hung_metric_and_tripped_guard,
        )
        .needs(&both),
        Scenario::full("hotplug_voids_a_block", hotplug)
            .needs(&ours)
            .on(Machine::cpus(2).shift(3)),
        Scenario::full("no_way_back_no_take_over", no_way_back).needs(&ours),
        Scenario::full("disk_full", disk_full).needs(&ours),
        Scenario::full("restored_through_systemd", systemd)
            .needs(&["scx_eevdf", "systemctl", "/lib/systemd"])
            .own_boot(),
    ]
}

pub const PLAN: &str = "--better higher --washout 100ms --period 1s --blocks 2";
pub const METRIC: &str = "--metric-cmd 'cut -d\" \" -f1 /proc/uptime' --metric-counter";

/// Starts scx_eevdf as an operator might, changes it live, and returns its settings.
pub fn start_incumbent(g: &Guest) -> Result<String> {
    g.sh("setsid scx_eevdf --slice-us 4000 --rule comm=a:slice=1ms >/tmp/incumbent.log 2>&1 &")?;
    await_scheduler("eevdf")?;
    change_live(g)
}

fn change_live(g: &Guest) -> Result<String> {
    wait_until("its socket", PATIENCE, || {
        Ok(g.try_run("scx_eevdf", &["get"])?.code == Some(0))
    })?;
    g.sh("scx_eevdf set --hold-us 700 --rule comm=b:hold=2ms --drop-rule comm=a")?;
    g.run("scx_eevdf", &["get"])
}

pub fn ensure_restored(g: &Guest, settings: &str) -> Result<()> {
    ensure!(running()?.starts_with("eevdf"), "{} is running", running()?);
    let now = g.run("scx_eevdf", &["get"])?;
    ensure!(now == settings, "it had\n{settings}\nand has\n{now}");
    Ok(())
}

pub fn stop_incumbent(g: &Guest) -> Result<()> {
    g.sh("kill $(pidof scx_eevdf); while pidof scx_eevdf; do sleep 0.1; done")?;
    await_scheduler("kernel")
}

/// Waits until a scheduler is well into a period that comes after `count` others.
fn await_mid_period(count: usize, scheduler: &str) -> Result<()> {
    wait_until("the period", PATIENCE, || {
        Ok(periods().len() >= count && running()?.starts_with(scheduler))
    })?;
    sleep(ms(500));
    ensure!(running()?.starts_with(scheduler));
    Ok(())
}

fn kill_9_then_resume(g: &mut Guest) -> Result<()> {
    let settings = start_incumbent(g)?;
    // The shell forks, so the scheduler is not the controller's own child.
    let plan =
        format!("{PLAN} {METRIC} --arm kernel --arm 'sh -c \"scx_eevdf --slice-us 9000; true\"'");
    let refused = g.try_run(
        "sh",
        &["-c", &format!("scx_ab run --out /tmp/refused {plan}")],
    )?;
    ensure!(refused.code == Some(3), "{refused:?}");

    let run = Run::start(g, &format!("{plan} --take-over"))?;
    await_mid_period(2, "eevdf")?;
    run.signal(g, "KILL")?;
    let took = wait_until("the kernel's scheduler", secs(10), || {
        Ok(running()? == "kernel")
    })?;
    g.expect("back on the kernel's scheduler, s", took.as_secs_f64())
        .at_most(1.0);

    Run::spawn("--resume")?.expect(g, 0, "over 2 blocks")?;
    ensure_restored(g, &settings)?;
    stop_incumbent(g)
}

fn each_arm_killed(g: &mut Guest) -> Result<()> {
    for (victim, letter, turns) in [("eevdf", 'A', 2), ("bpfland", 'B', 1)] {
        let run = Run::start(
            g,
            &format!("{PLAN} {METRIC} --arm scx_eevdf --arm scx_bpfland"),
        )?;
        await_mid_period(turns, victim)?;
        g.sh(&format!("kill -KILL $(pidof scx_{victim})"))?;
        run.expect(g, 4, &format!("{letter} was ejected"))?;
        ensure!(running()? == "kernel");

        let before = loads()?;
        Run::spawn("--resume")?.expect(g, 4, "never retried")?;
        ensure!(loads()? == before);
    }
    Ok(())
}

fn ejected(g: &mut Guest) -> Result<()> {
    let run = Run::start(g, &format!("{PLAN} {METRIC} --arm kernel --arm scx_eevdf"))?;
    await_mid_period(2, "eevdf")?;
    write("/proc/sysrq-trigger", "S")?;
    let report = run.expect(g, 4, "B was ejected")?;
    ensure!(report["comparisons"][0]["verdict"] == "failed" && running()? == "kernel");
    ensure!(periods().iter().filter(|period| period["arm"] == 1).count() == 1);
    Ok(())
}

fn kill_9_under_a_lease(g: &mut Guest) -> Result<()> {
    let run = Run::start(
        g,
        &format!("{PLAN} {METRIC} --arm scx_eevdf --arm 'scx_eevdf --slice-us 9000'"),
    )?;
    await_mid_period(3, "eevdf")?;
    ensure!(periods()[2]["switch"]["method"] == "lease");
    run.signal(g, "KILL")?;
    await_scheduler("kernel")?;
    wait_until("its process to go", secs(10), || {
        Ok(g.try_run("pidof", &["scx_eevdf"])?.code == Some(1))
    })
    .map(drop)
}

fn hung_metric_and_tripped_guard(g: &mut Guest) -> Result<()> {
    let settings = start_incumbent(g)?;
    let plan = format!("{PLAN} --arm kernel --arm scx_bpfland --take-over");
    let metric =
        "--metric-cmd '! grep -q bpfland /sys/kernel/sched_ext/root/ops || sleep 9999; echo 1'";
    Run::start(
        g,
        &format!("{plan} {metric} --metric-timeout 1s --guard-strikes 1"),
    )?
    .expect(g, 5, "no answer within 1s")?;
    ensure_restored(g, &settings)?;
    ensure!(
        g.try_run("pidof", &["sleep"])?.code == Some(1),
        "the hung command lives on"
    );

    let run = Run::start(
        g,
        &format!("{plan} {METRIC} --guard 'wait_mean_us<1000' --guard-strikes 1"),
    )?;
    await_mid_period(2, "bpfland")?;
    let hogs = task().count(40).hog()?;
    wait_until("the rollback", PATIENCE, || {
        Ok(!running()?.starts_with("bpfland"))
    })?;
    drop(hogs);
    run.expect(g, 5, "B tripped a guard: 'wait_mean_us<1000' failed")?;
    ensure_restored(g, &settings)?;

    let run = Run::start(g, &format!("{plan} {METRIC}"))?;
    await_mid_period(1, "bpfland")?;
    run.signal(g, "INT")?;
    run.expect(g, 130, "signal 2")?;
    ensure_restored(g, &settings)?;
    stop_incumbent(g)
}

fn hotplug(g: &mut Guest) -> Result<()> {
    let run = Run::start(
        g,
        &format!("{PLAN} {METRIC} --arm kernel --arm scx_eevdf")
            .replace("--blocks 2", "--blocks 3"),
    )?;
    await_mid_period(2, "eevdf")?;
    write("/sys/devices/system/cpu/cpu1/online", 0)?;
    let report = run.expect(g, 0, "a CPU went on or off line")?;
    ensure!(report["comparisons"][0]["blocks"] == 2 && running()? == "kernel");
    write("/sys/devices/system/cpu/cpu1/online", 1)
}

fn no_way_back(g: &mut Guest) -> Result<()> {
    write("/tmp/sched.toml", "slice-us = 4000\n")?;
    g.sh("cd /tmp; umask 077; setsid scx_eevdf --config sched.toml --rule comm=a:slice=1ms >incumbent.log 2>&1 &")?;
    await_scheduler("eevdf")?;
    let settings = change_live(g)?;
    let (before, plan) = (
        loads()?,
        format!("{PLAN} {METRIC} --arm kernel --arm kernel --take-over"),
    );
    write("/tmp/sched.toml", "slcie-us = 4000\n")?;
    let refused = g.try_run(
        "sh",
        &["-c", &format!("scx_ab run --out /tmp/refused {plan}")],
    )?;
    ensure!(
        refused.code == Some(3) && format!("{refused:?}").contains("slcie-us"),
        "{refused:?}"
    );
    ensure!(loads()? == before);
    ensure_restored(g, &settings)?;

    write("/tmp/sched.toml", "slice-us = 4000\n")?;
    Run::start(g, &plan)?.expect(g, 0, "The host now runs eevdf")?;
    ensure_restored(g, &settings)?;
    g.sh("grep -q 'Umask:.0077' /proc/$(pidof scx_eevdf)/status")?;
    stop_incumbent(g)
}

fn disk_full(g: &mut Guest) -> Result<()> {
    let settings = start_incumbent(g)?;
    g.sh("rm -rf /tmp/ab; mkdir /tmp/ab; mount -t tmpfs -o size=12k tmpfs /tmp/ab")?;
    let plan = "--better higher --washout 0s --period 200ms --blocks 24 --arm kernel --arm kernel --take-over";
    let report = Run::spawn(&format!("{plan} {METRIC}"))?.expect(g, 1, "No space left")?;
    ensure!(report["comparisons"][0]["blocks"].as_u64() > Some(2));
    ensure_restored(g, &settings)?;
    g.sh("mount -o remount,size=1m /tmp/ab")?;
    Run::spawn("--resume --take-over")?.expect(g, 0, "over 24 blocks")?;
    g.sh("umount /tmp/ab")?;
    stop_incumbent(g)
}

fn systemd(g: &mut Guest) -> Result<()> {
    start_systemd(g)?;
    let unit = "[Service]\nRestart=always\nExecStart=/usr/bin/scx_eevdf --slice-us 4000 --rule comm=a:slice=1ms\n";
    write("/etc/systemd/system/sched.service", unit)?;
    beside_systemd(g, "systemctl start sched")?;
    await_scheduler("eevdf")?;
    let settings = change_live(g)?;
    beside_systemd(
        g,
        &format!("scx_ab run --out /tmp/ab {PLAN} {METRIC} --arm current --arm kernel"),
    )?;
    ensure_restored(g, &settings)?;
    let unit = beside_systemd(g, "systemctl show -p ActiveState,NRestarts sched")?
        + &g.sh("cat /proc/$(pidof scx_eevdf)/cgroup")?;
    ensure!(
        ["ActiveState=active", "NRestarts=0", "/sched.service"]
            .iter()
            .all(|part| unit.contains(part)),
        "{unit}"
    );
    beside_systemd(g, "systemctl stop sched")?;
    await_scheduler("kernel")
}
