//! Further metrics, cgroups and covariates.

use crate::mock::Host;
use crate::run::KERNEL_AND_FAST;

/// Under `fast`, 80 jobs in place of 100.
const JOBS: &str = "n=100; grep -qs fast sys/kernel/sched_ext/root/ops && n=80; echo >>j; echo $n.0$(($(wc -l <j) * 3 % 10))";

fn host_with_jobs() -> Host {
    let host = Host::new();
    host.write("jobs", JOBS);
    host
}

#[test]
fn the_headline_says_what_the_gain_costs() {
    let host = host_with_jobs();
    let also =
        "--also 'jobs --metric-cmd \"sh jobs\" --better higher' --also 'nap --bench \"sleep 0.2\"'";
    host.ab(&format!(
        "{KERNEL_AND_FAST} --metric-cmd \"$METRIC\" {also} --blocks 6 --seed 1"
    ))
    .expect(
        0,
        "is better than A (kernel). primary +10%; jobs -20%; nap ",
    );
    let further = &host.report("out")["comparisons"][0]["further"];
    let [low, high] = ["ci_low_pct", "ci_high_pct"].map(|key| further[0][key].as_f64().unwrap());
    assert!(further[0]["verdict"] == "worse" && -20.2 < low && low < high && high < -19.8);
    assert!(further[1]["verdict"].is_null() && further[1]["arm_mean"].as_f64() >= Some(0.2));
}

#[test]
fn further_metrics_can_be_guarded() {
    for (guard, words) in [
        ("jobs:harm<10%", "worse by at least 19."),
        ("jobs>90", "it was 80."),
    ] {
        let host = host_with_jobs();
        let also = "--also 'jobs --metric-cmd \"sh jobs\" --better higher'";
        host.ab(&format!(
            "{KERNEL_AND_FAST} --metric-cmd \"$METRIC\" {also} --guard '{guard}'"
        ))
        .expect(5, words);
        assert_eq!(host.report("out")["comparisons"][0]["verdict"], "failed");
    }
}

#[test]
fn each_matching_cgroup_gets_its_cpu_and_pressure() {
    let host = Host::new();
    // Each run of the benchmark costs batch.slice 100 ms of CPU and 10 ms of waiting.
    host.write(
        "bench",
        "echo >>n; n=$(wc -l <n); cd sys/fs/cgroup/batch.slice; echo usage_usec ${n}00000 >cpu.stat\n\
         for kind in some full; do echo $kind avg10=0.00 avg60=0.00 avg300=0.00 total=${n}0000; done >cpu.pressure; sleep 0.2",
    );
    host.shell("mkdir -p sys/fs/cgroup/batch.slice sys/fs/cgroup/init.scope; sh bench");
    host.ab(&format!("{KERNEL_AND_FAST} --bench 'sh bench' --cgroup '*.slice' --guard 'batch.slice/cpu>0%' --blocks 2"))
        .expect(0, "; batch.slice's CPU ");
    for period in host.records("period") {
        let value = |name: &str| period["values"][name].as_f64().unwrap();
        assert!((value("batch.slice/cpu") / value("batch.slice/pressure") - 10.0).abs() < 1e-9);
        assert!(value("batch.slice/cpu") > 0.0 && value("batch.slice/cpu") < 50.0);
    }
    assert_eq!(
        host.report("out")["comparisons"][0]["further"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_covariate_takes_out_the_load_unless_an_arm_moves_it() {
    let host = host_with_jobs();
    // The load of a period is drawn from the number of periods that have been recorded.
    host.write("load", "echo $((100 + $(cat out/results.jsonl 2>/dev/null | wc -l | cksum | cut -d' ' -f1) % 100))");
    host.write(
        "served",
        "f=100; grep -qs fast sys/kernel/sched_ext/root/ops && f=102; echo $(($(sh load) * f))",
    );
    let line = format!(
        "{KERNEL_AND_FAST} --metric-cmd 'sh served' --blocks 8 --seed 1 --covariate x --also"
    );
    host.ab(&format!("{line} 'x --metric-cmd \"sh load\"'"))
        .expect(0, "changed by +2.00%")
        .expect(0, "is better")
        .expect(0, "explained 100% of the noise");
    host.shell("rm -r out");
    host.ab(&format!("{line} 'x --metric-cmd \"sh jobs\"'"))
        .expect(0, "`x` is refused: B changed it by -");
}

#[test]
fn mistakes_are_named() {
    let host = Host::new();
    for (options, status, words) in [
        ("--also jobs", 2, "give it a source"),
        ("--also 'a --metric-cmd'", 2, "write it as in"),
        ("--also 'primary --metric-cmd true'", 2, "is taken"),
        (
            "--also 'a --bench true' --also 'a --bench true'",
            2,
            "is taken",
        ),
        ("--also 'a/cpu --bench true'", 2, "a name of letters"),
        (
            "--also 'a --metric-cmd false'",
            1,
            "cannot read the metric `a`",
        ),
        (
            "--also 'a --bench true' --guard 'a:harm<5%'",
            2,
            "with --better",
        ),
        ("--guard 'a:harm<5%'", 2, "`a` is none of"),
        ("--cgroup absent", 1, "matches no cgroup"),
        ("--covariate utilisation_pct", 2, "no scheduler can move"),
        (
            "--covariate a --also 'a --metric-cmd \"echo 1\"'",
            2,
            "no covariate",
        ),
    ] {
        host.ab(&format!(
            "{KERNEL_AND_FAST} --metric-cmd 'echo 1' {options}"
        ))
        .expect(status, words);
        assert!(!host.path("out").exists(), "{options}");
    }
}
