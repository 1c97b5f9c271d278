//! However an experiment ends, the host runs what it ran before.

use std::path::Path;
use std::process::Child;

use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::mock::{Host, eventually, signal};

/// Its first period, the canary of `fast`, lasts long enough to interfere with.
pub const SLOW_PLAN: &str =
    "--period 60s --washout 0s --better higher --out out --metric-cmd \"$METRIC\"";
pub const QUICK_PLAN: &str = "run $QUICK --metric-cmd \"$METRIC\" --arm kernel";

/// A scheduler started by hand, with an argument, a variable, a folder, a umask and a nice value to
/// be restored.
pub fn start_incumbent(host: &Host) -> Child {
    let mut command = host.command("sh");
    let child = command
        .args(["-c", "umask 0057; exec nice -n 3 scx_mock old 'two words'"])
        .env("SECRET", "hunter2")
        .current_dir(host.path("bin"))
        .spawn();
    host.await_scheduler("old");
    child.unwrap()
}

#[track_caller]
pub fn assert_restored(host: &Host, mut original: Child) {
    assert_eq!(host.running(), "old");
    let pid = host.await_scheduler("old");
    assert_ne!(pid as u32, original.id());
    original.wait().unwrap();
    assert!(
        host.read(&format!("proc/{pid}/cmdline"))
            .ends_with("scx_mock\0old\0two words\0")
    );
    assert!(
        host.read(&format!("proc/{pid}/environ"))
            .contains("SECRET=hunter2\0")
    );
    assert_eq!(
        host.path(&format!("proc/{pid}/cwd")).read_link().unwrap(),
        host.path("bin")
    );
    let nice = |dir: &str| Stat::from_file(format!("/proc/{dir}/stat")).unwrap().nice;
    assert!(
        host.read(&format!("proc/{pid}/status"))
            .contains("Umask:\t0057")
    );
    assert_eq!(nice(&pid.to_string()), (nice("self") + 3).min(19));
    assert!(!host.read("out/results.jsonl").contains("hunter2"));
    assert!(!host.path("run/scx_ab/displaced.json").exists());
}

pub fn is_alive(pid: &str) -> bool {
    Path::new("/proc").join(pid.trim()).join("exe").exists()
}

#[test]
fn a_running_scheduler_is_displaced_only_on_request_and_comes_back() {
    let host = Host::new();
    let incumbent = start_incumbent(&host);
    let line = format!("{QUICK_PLAN} --arm 'scx_mock fast' --blocks 2");
    host.ab(&line).expect(3, "old is running; give --take-over");
    assert!(host.times_loaded("old") == 1 && host.running() == "old" && !host.path("out").exists());
    host.ab(&format!("{line} --take-over"))
        .expect(0, "The host now runs old.");
    assert_restored(&host, incumbent);
}

#[test]
fn a_unit_is_stopped_and_started_through_systemd() {
    let host = Host::new();
    host.write("cgroup", "0::/system.slice/sched.service\n");
    host.write(
        "bin/systemctl",
        "#!/bin/sh\necho \"$*\" >>systemctl.log\ncase $1 in\nshow) echo MainPID=$(cat main-pid);;\n\
         stop) kill $(cat main-pid);;\nstart) test -e broken && exit 1\n\
         setsid scx_mock old >/dev/null 2>&1 & echo $! >main-pid; sleep 0.3;;\nesac\n",
    );
    host.shell(
        "chmod +x bin/systemctl; mkdir -p run/systemd/system; systemctl start; rm systemctl.log",
    );
    host.await_scheduler("old");
    let line = format!("{QUICK_PLAN} --arm 'scx_mock fast' --blocks 2 --take-over");
    host.ab(&line).expect(0, "The host now runs old.");
    let log = host.read("systemctl.log");
    assert!(
        log.contains("stop -- sched.service\n") && log.ends_with("start -- sched.service\n"),
        "{log}"
    );

    host.shell("rm -r out; touch broken");
    host.ab(&line).expect(6, "NOT");
    assert_eq!(host.running(), "kernel");
}

#[test]
fn a_unit_that_merely_contains_the_scheduler_is_not_stopped() {
    let host = Host::new();
    host.write("cgroup", "0::/system.slice/ssh.service\n");
    host.write(
        "bin/systemctl",
        "#!/bin/sh\necho \"$1\" >>systemctl.log; echo MainPID=0\n",
    );
    host.shell("chmod +x bin/systemctl; mkdir -p run/systemd/system");
    let incumbent = start_incumbent(&host);
    host.ab(&format!(
        "{QUICK_PLAN} --arm 'scx_mock fast' --blocks 2 --take-over"
    ))
    .expect(0, "");
    let asked = host.read("systemctl.log");
    assert!(
        !asked.is_empty() && asked.lines().all(|verb| verb == "show"),
        "{asked}"
    );
    assert_restored(&host, incumbent);
}

#[test]
fn signals_roll_back_and_a_second_experiment_is_refused() {
    for number in [libc::SIGINT, libc::SIGTERM] {
        let host = Host::new();
        let incumbent = start_incumbent(&host);
        let running = host.start(&format!(
            "run {SLOW_PLAN} --arm 'scx_mock fast' --arm kernel --take-over"
        ));
        host.await_scheduler("fast");
        host.ab("run --resume --take-over --out elsewhere")
            .expect(3, "another experiment is running");
        running.signal(libc::SIGTSTP);
        running.signal(number);
        running.end().expect(128 + number, "--resume");
        assert_restored(&host, incumbent);
    }
}

#[test]
fn kill_9_takes_the_arm_along_even_behind_a_wrapper_and_resuming_restores() {
    let host = Host::new();
    let incumbent = start_incumbent(&host);
    let running = host.start(&format!(
        "run {SLOW_PLAN} --arm 'scx_mock fast forks' --arm kernel --take-over"
    ));
    signal(host.await_scheduler("fast"), libc::SIGSTOP);
    running.signal(libc::SIGKILL);
    eventually("the kernel's scheduler", || host.running() == "kernel");
    running.end();
    host.ab("report out")
        .expect(0, "The run stopped old, which is still stopped");
    let another = "run --period 100ms --washout 0s --better higher --metric-cmd 'echo 1' --blocks 2 --out other";
    host.ab(&format!("{another} --arm current --arm kernel"))
        .expect(3, "old is still stopped");
    host.ab(&format!("{another} --arm kernel --arm kernel"))
        .expect(0, "old is still stopped");

    let running = host.start("run --resume --out out");
    host.await_scheduler("fast");
    running.signal(libc::SIGINT);
    running.end().expect(130, "The host now runs old.");
    assert_restored(&host, incumbent);
}

#[test]
fn a_killed_arm_is_a_result_and_is_never_retried() {
    let host = Host::new();
    let incumbent = start_incumbent(&host);
    // In its second turn, `slow` dies while the metric is read, which then looks splendid.
    let metric = "\"if test \\$(grep -c slow seen) = 1 && grep -q slow sys/kernel/sched_ext/root/ops; then \
                  kill -9 \\$(cd proc; echo [0-9]*); sleep 0.1; fi; cat sys/kernel/sched_ext/root/ops >>seen; echo >>seen; $METRIC\"";
    let line = format!(
        "run $QUICK --metric-cmd {metric} --arm kernel --arm 'scx_mock slow' --arm 'scx_mock fast' --blocks 7 --seed 1 --take-over"
    );
    host.write("seen", "");
    host.ab(&line).expect(4, "B was ejected");
    assert_restored(&host, incumbent);
    assert_eq!(
        host.records("period")
            .iter()
            .filter(|period| period["arm"] == 1)
            .count(),
        1
    );

    host.ab("run --resume --take-over --out out")
        .expect(0, "It was ejected in block 1 on web1");
    assert_eq!(
        (host.times_loaded("slow"), host.running()),
        (2, "old".into())
    );
    let report = host.report("out");
    assert_eq!(report["comparisons"][0]["verdict"], "failed");
    assert_eq!(report["comparisons"][1]["verdict"], "better");
}

#[test]
fn arms_that_misbehave_at_loading_are_cleared_away() {
    for (manner, words) in [
        ("refuses", "it said `the verifier said no`"),
        (
            "stalls --load-timeout 300ms",
            "nothing attached within 300ms",
        ),
        ("daemonises", "its process ended"),
    ] {
        let host = Host::new();
        let (manner, flags) = manner.split_once(' ').unwrap_or((manner, ""));
        host.ab(&format!(
            "run {SLOW_PLAN} --arm 'scx_mock fast {manner}' --arm kernel {flags}"
        ))
        .expect(4, words);
        assert_eq!(host.running(), "kernel");
        host.ab("run --resume --out out").expect(4, "never retried");
    }
}

#[test]
fn a_scheduler_that_restarts_unasked_is_noticed() {
    let host = Host::new();
    let running = host.start(&format!(
        "run {SLOW_PLAN} --arm 'scx_mock fast' --arm kernel --guard 'cmd:echo >>checks'"
    ));
    eventually("the watch to begin", || host.read("checks").len() > 1);
    host.write("sys/kernel/sched_ext/enable_seq", "2");
    running.end().expect(4, "A was ejected");
}

#[test]
fn someone_elses_scheduler_ends_the_run_and_is_left_alone() {
    let host = Host::new();
    let running = host.start(&format!(
        "run {SLOW_PLAN} --arm kernel --arm 'scx_mock fast'"
    ));
    eventually("the start", || !host.records("start").is_empty());
    let mut other = start_incumbent(&host);
    running.end().expect(1, "someone else attached old");
    assert!(host.running() == "old" && host.records("failure").is_empty());
    other.kill().and_then(|()| other.wait()).unwrap();
}

#[test]
fn a_hotplug_voids_its_block_and_blames_no_arm() {
    let host = Host::new();
    let metric =
        "\"$METRIC; test \\$(wc -l <reads) != 6 || printf 1 1<>sys/kernel/sched_ext/hotplug_seq\"";
    host.ab(&format!(
        "run $QUICK --metric-cmd {metric} --arm kernel --arm 'scx_mock fast' --blocks 4"
    ))
    .expect(0, "off line");
    assert_eq!(host.report("out")["comparisons"][0]["blocks"], 3);
}

#[test]
fn a_hung_metric_is_killed_and_ends_the_run() {
    let host = Host::new();
    let incumbent = start_incumbent(&host);
    let metric = "'if grep -q fast sys/kernel/sched_ext/root/ops; then sleep 600 & echo $! >hung; wait; fi; echo 1'";
    let line = format!("run $QUICK --metric-cmd {metric} --metric-timeout 1s --guard-strikes 2");
    host.ab(&format!(
        "{line} --arm kernel --arm 'scx_mock fast' --take-over"
    ))
    .expect(5, "no answer within 1s");
    assert_restored(&host, incumbent);
    eventually("the command to die", || !is_alive(&host.read("hung")));
}

#[test]
fn each_kind_of_guard_rolls_back_and_bars_the_arm() {
    for (guard, words, turns) in [
        (
            "cmd:! grep -q slow sys/kernel/sched_ext/root/ops",
            "failed 3 times in a row",
            1..=3,
        ),
        ("primary>95", "it was 90.0", 3..=3),
        ("harm<5%", "worse by at least 9.", 8..=8),
    ] {
        let host = Host::new();
        let incumbent = start_incumbent(&host);
        host.ab(&format!(
            "{QUICK_PLAN} --arm 'scx_mock slow' --take-over --guard '{guard}'"
        ))
        .expect(5, words);
        assert_restored(&host, incumbent);
        assert!(turns.contains(&host.times_loaded("slow")), "{guard}");
        assert_eq!(host.report("out")["comparisons"][0]["verdict"], "failed");
    }
}

#[test]
fn a_guard_cuts_a_benchmark_short() {
    let host = Host::new();
    let plan =
        "--bench 'echo $$ >bench; exec sleep 600' --guard 'major_faults_per_s>1' --guard-strikes 1";
    host.ab(&format!(
        "run $QUICK {plan} --arm 'scx_mock fast' --arm kernel"
    ))
    .expect(5, "it was 0");
    assert_eq!(host.running(), "kernel");
    eventually("the benchmark to die", || !is_alive(&host.read("bench")));
}
