//! The arms `current` and `/PATH=VALUE`.

use crate::mock::{Host, eventually};
use crate::safety::{SLOW_PLAN, assert_restored, start_incumbent};

const IDLE: &str = "sys/fs/cgroup/batch.slice/cpu.idle";
const IDLE_ARM: &str = "--arm '/sys/fs/cgroup/batch.slice/cpu.idle=1 kernel'";
const NOTE: &str = "run/scx_ab/assigned.json";

fn host_with_batch() -> Host {
    let host = Host::new();
    host.write(IDLE, "0\n");
    host
}

#[track_caller]
fn assert_undone(host: &Host) {
    assert!(host.read(IDLE) == "0\n" && !host.path(NOTE).exists());
}

#[test]
fn current_is_the_running_scheduler_as_it_was_started() {
    let host = Host::new();
    let incumbent = start_incumbent(&host);
    let metric = "'! grep -q old sys/kernel/sched_ext/root/ops || grep -ac SECRET=hunter. proc/[0-9]*/environ >>seen; echo 1'";
    host.ab(&format!(
        "run $QUICK --arm current --arm 'scx_mock fast' --metric-cmd {metric} --blocks 2"
    ))
    .expect(0, "The host now runs old.");
    // The trial of the metric, the canary and two blocks.
    assert_eq!(host.read("seen"), "1\n".repeat(4));
    for period in host.records("period") {
        assert_eq!(
            period["ops"],
            if period["arm"] == 0 { "old" } else { "fast" }
        );
    }
    assert_restored(&host, incumbent);
}

#[test]
fn an_assignment_holds_for_its_arms_periods_alone() {
    let host = host_with_batch();
    let metric = format!("'echo x >>reads; echo 1$(cat {IDLE})0.0$(($(wc -l <reads) * 7 % 10))'");
    host.ab(&format!(
        "run $QUICK --arm current {IDLE_ARM} --metric-cmd {metric} --blocks 6 --seed 1"
    ))
    .expect(0, "cpu.idle=1 kernel) is better than A (current).");
    assert_undone(&host);
    assert_eq!(
        host.report("out")["in_effect"][1]["assigned"][format!("/{IDLE}")],
        "1"
    );
}

#[test]
fn menus_features_globs_and_side_effects_come_back() {
    let host = host_with_batch();
    let files = [
        (
            "sys/kernel/mm/thp",
            "always [madvise] never",
            "never",
            "madvise",
        ),
        (
            "sys/kernel/debug/sched/features",
            "PLACE_LAG NO_HRTICK",
            "HRTICK",
            "NO_HRTICK",
        ),
        (
            "sys/cpufreq/policy0/scaling_governor",
            "powersave",
            "performance",
            "powersave",
        ),
        (
            "sys/cpufreq/policy1/scaling_governor",
            "ondemand",
            "performance",
            "ondemand",
        ),
        ("sys/fs/cgroup/batch.slice/cpuset.cpus", "", "0-1", ""),
        ("sys/fs/cgroup/batch.slice/cpu.weight", "20", "100", "20"),
    ];
    files
        .iter()
        .for_each(|(file, before, ..)| host.write(file, before));
    let arm = "/sys/kernel/mm/thp=never /sys/kernel/debug/sched/features=HRTICK /sys/cpufreq/*/scaling_governor=performance \
               /sys/fs/cgroup/batch.slice/cpuset.cpus=0-1 /sys/fs/cgroup/batch.slice/cpu.idle=1 scx_mock fast";
    // As the kernel does, the flag resets the weight.
    let all = files.map(|file| file.0).join(" ");
    let metric = format!(
        "'if grep -q 1 {IDLE}; then echo 100 >{}; cat {all} >during; fi; echo 1'",
        files[5].0
    );
    host.ab(&format!(
        "run $QUICK --arm kernel --arm '{arm}' --metric-cmd {metric} --blocks 2"
    ))
    .expect(0, "");
    assert_eq!(
        Vec::from_iter(host.read("during").lines()),
        files.map(|file| file.2)
    );
    for (file, _, _, after) in files {
        assert_eq!(host.read(file).trim(), after);
    }
}

#[test]
fn what_could_not_be_restored_is_refused_beforehand() {
    let host = host_with_batch();
    for (file, text) in [
        ("etc/motd", "hi"),
        ("proc/sysrq", "0"),
        ("sys/list", "a\nb"),
        ("sys/shut", "0"),
        ("sys/c/cgroup.procs", "7"),
        ("sys/power/state", "mem"),
        ("sys/sched/features", "A"),
    ] {
        host.write(file, text);
    }
    host.shell("chmod 200 sys/shut; ln -s ../etc/motd sys/link");
    for (arm, status, words) in [
        ("/etc/motd=1 kernel", 1, "below /sys or /proc/sys"),
        ("/proc/sysrq=1 kernel", 1, "only files below"),
        ("/sys/../etc/motd=1 kernel", 1, "only files below"),
        ("/sys/link=1 kernel", 1, "only files below"),
        ("/sys/absent=1 kernel", 1, "no such file"),
        ("/sys/list=1 kernel", 1, "several lines"),
        ("/sys/shut=1 kernel", 1, "both read and written"),
        ("/sys/c/cgroup.procs=1 kernel", 1, "sets nothing"),
        ("/sys/power/state=mem kernel", 1, "sets nothing"),
        ("/sys/sched/features=NO_B kernel", 1, "no such feature"),
        ("/sys/list=1", 2, "an arm ends in"),
        ("kernel /sys/list=1", 2, "before it"),
    ] {
        host.ab(&format!(
            "run $QUICK --arm kernel --arm '{arm}' --metric-cmd 'echo 1'"
        ))
        .expect(status, words);
        assert!(
            !host.path("out").exists()
                && !host.path(NOTE).exists()
                && host.read("etc/motd") == "hi"
        );
    }
}

#[test]
fn values_come_back_after_every_kind_of_exit() {
    let start = |host: &Host| {
        let running = host.start(&format!("run {SLOW_PLAN} {IDLE_ARM} --arm kernel"));
        eventually("the value", || host.read(NOTE).contains(r#""ours":"1""#));
        running
    };
    let host = host_with_batch();
    let running = start(&host);
    running.signal(libc::SIGTERM);
    running.end().expect(143, "");
    assert_undone(&host);

    for meanwhile in [None, Some("7")] {
        let host = host_with_batch();
        let running = start(&host);
        running.signal(libc::SIGKILL);
        running.end();
        assert_eq!(host.read(IDLE), "1\n");
        host.ab("report out").expect(0, "may still be in effect");
        meanwhile.inspect(|value| host.write(IDLE, value));
        let resumed = host.start("run --resume --out out");
        eventually("the new start", || host.records("start").len() == 2);
        resumed.signal(libc::SIGINT);
        resumed.end().expect(130, "");
        assert_eq!(host.read(IDLE).trim(), meanwhile.unwrap_or("0"));
    }

    let host = host_with_batch();
    host.ab(&format!(
        "run $QUICK --arm kernel {IDLE_ARM} --metric-cmd 'echo 1' --guard 'cmd:grep -q 0 {IDLE}'"
    ))
    .expect(5, "B tripped a guard");
    assert_undone(&host);
    assert_eq!(host.report("out")["comparisons"][0]["verdict"], "failed");
}
