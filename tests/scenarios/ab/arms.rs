//! The arms `current` and `/PATH=VALUE`, on the kernel's real files.

use scx_tests::prelude::*;

use super::safety::{METRIC, PLAN, ensure_restored, start_incumbent, stop_incumbent};
use super::verdicts::latency_experiment;
use super::{PATIENCE, Run, number, periods};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::quick("idle_batch_work_and_what_it_costs", idle_batch),
        Scenario::full("current_keeps_its_live_settings", current).needs(&["scx_eevdf"]),
        Scenario::full("kernel_files_come_back", kernel_files).own_boot(),
    ]
}

/// Making a cgroup idle also resets its weight, which must come back too.
fn idle_batch(g: &mut Guest) -> Result<()> {
    let batch = Cgroup::new("batch")?;
    write("/sys/fs/cgroup/batch/cpu.weight", 300)?;
    let _batch = task().cgroup(&batch).hog()?;
    let options = "--arm current --arm '/sys/fs/cgroup/batch/cpu.idle=1 current' --cgroup 'b*' \
                   --period 500ms --blocks 6";
    let report = latency_experiment(g, options, "; batch's CPU -")?;
    let cpu = &report["comparisons"][0]["further"][0];
    ensure!(
        cpu["metric"] == "batch/cpu" && cpu["verdict"] == "worse",
        "{cpu}"
    );
    // It has half of the weight, beside three hogs and a sleeper that takes 5%.
    g.expect("batch's CPU, %", number(&cpu["baseline_mean"]))
        .near(48.0, 4.0);
    g.expect("and when idle, %", number(&cpu["arm_mean"]))
        .at_most(2.0);
    ensure!(
        g.sh("cd /sys/fs/cgroup/batch; echo $(cat cpu.idle cpu.weight)")?
            .trim()
            == "0 300"
    );
    Ok(())
}

fn current(g: &mut Guest) -> Result<()> {
    let settings = start_incumbent(g)?;
    for (other, method) in [
        ("kernel", "reload"),
        ("'scx_eevdf --slice-us 9000'", "lease"),
    ] {
        Run::start(g, &format!("{PLAN} {METRIC} --arm current --arm {other}"))?.expect(g, 0, "")?;
        for period in periods().iter().skip(2).filter(|period| period["arm"] == 0) {
            let live = &period["settings"];
            ensure!(
                period["switch"]["method"] == method
                    && (&live["slice-us"], &live["hold-us"]) == (&4000.into(), &700.into())
                    && live["rules"].to_string().contains("comm=b")
                    && !live["rules"].to_string().contains("comm=a"),
                "{period}"
            );
        }
        ensure!(periods().len() == 6);
        ensure_restored(g, &settings)?;
    }
    stop_incumbent(g)
}

fn kernel_files(g: &mut Guest) -> Result<()> {
    let _batch = Cgroup::new("batch")?;
    g.sh("grep -q debugfs /proc/mounts || mount -t debugfs none /sys/kernel/debug")?;
    let changes = [
        ("/sys/fs/cgroup/batch/cpu.max", "50000"),
        ("/sys/fs/cgroup/batch/cpu.weight.nice", "5"),
        ("/sys/kernel/debug/sched/features", "NO_PLACE_LAG"),
        ("/sys/kernel/debug/sched/base_slice_ns", "9000000"),
        ("/sys/kernel/mm/transparent_hugepage/enabled", "never"),
        ("/proc/sys/vm/dirty_ratio", "7"),
    ];
    // No nice value stands for this weight.
    write("/sys/fs/cgroup/batch/cpu.weight", 137)?;
    let files = changes
        .map(|(file, _)| file)
        .into_iter()
        .chain(["/sys/fs/cgroup/batch/cpu.weight"]);
    let state = || files.clone().map(read).collect::<Result<Vec<_>>>();
    let before = state()?;
    let arm = changes
        .map(|(file, value)| format!("{file}={value}"))
        .join(" ");
    let plan = format!("{PLAN} {METRIC} --arm kernel");
    let run = Run::start(g, &format!("{plan} --arm '{arm} kernel'"))?;
    wait_until("every file to change", PATIENCE, || {
        Ok(state()?.iter().zip(&before).all(|(now, was)| now != was))
    })?;
    run.signal(g, "KILL")?;
    drop(run);
    ensure!(state()? != before);
    Run::spawn("--resume")?.expect(g, 0, "it is restored")?;
    ensure!(state()? == before, "{:?}", state()?);

    let rejected = "/proc/sys/vm/dirty_ratio=7 /sys/fs/cgroup/batch/cpu.weight=0 kernel";
    Run::start(g, &format!("{plan} --arm '{rejected}'"))?.expect(g, 4, "cannot write `0`")?;
    ensure!(state()? == before, "{:?}", state()?);
    Ok(())
}
