//! Experiments that go well, each kind of metric, and results that survive.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use crate::mock::{Host, eventually};

pub const KERNEL_AND_FAST: &str = "run $QUICK --arm kernel --arm 'scx_mock fast'";

#[test]
fn three_arms_get_their_verdicts_from_randomised_blocks() {
    let host = Host::new();
    let line = format!(
        "{KERNEL_AND_FAST} --arm 'scx_mock slow' --metric-cmd \"$METRIC\" --blocks 8 --seed 1"
    );
    let ended = host
        .ab(&line)
        .expect(0, "B (scx_mock fast) is better than A (kernel).");
    assert!(
        ended
            .stderr
            .lines()
            .any(|l| l.starts_with("block 2/8  B +") && l.ends_with(" left"))
    );
    assert_eq!(host.running(), "kernel");

    let report = host.report("out");
    for (i, arm, verdict, effect) in [
        (0, "scx_mock fast", "better", 10.0),
        (1, "scx_mock slow", "worse", -10.0),
    ] {
        let comparison = &report["comparisons"][i];
        assert_eq!(
            (&comparison["arm"], &comparison["verdict"]),
            (&arm.into(), &verdict.into())
        );
        let [low, mid, high] =
            ["ci_low_pct", "effect_pct", "ci_high_pct"].map(|k| comparison[k].as_f64().unwrap());
        assert!(
            low < mid && mid < high && (mid - effect).abs() < 0.1,
            "{comparison}"
        );
    }
    // Every turn is a reload, the canary's included, even when an arm follows itself.
    assert_eq!(host.times_loaded("fast"), 9);
    let periods = host.records("period");
    let mut orders: Vec<Vec<_>> = periods[3..]
        .chunks(3)
        .map(|b| b.iter().map(|p| p["arm"].as_u64()).collect())
        .collect();
    orders.sort();
    orders.dedup();
    assert!(orders.len() >= 3, "{orders:?}");
    // What this host cannot measure is missing, and what it measured as zero is zero.
    assert!(periods[3]["values"]["wait_mean_us"].is_null());
    assert!(
        periods[3]["missing"]["wait_mean_us"]
            .as_str()
            .unwrap()
            .contains("/proc/schedstat")
    );
    assert_eq!(periods[3]["values"]["major_faults_per_s"], 0.0);
    assert_eq!(host.records("start")[0]["host"]["kernel"], "6.18.0");
}

#[test]
fn stops_early_once_it_knows() {
    let host = Host::new();
    host.ab(&format!(
        "{KERNEL_AND_FAST} --metric-cmd \"$METRIC\" --blocks 50 --stop-early --seed 1"
    ))
    .expect(0, "overstate");
    let report = host.report("out");
    assert_eq!(
        (&report["interval"], &report["comparisons"][0]["verdict"]),
        (&"anytime".into(), &"better".into())
    );
    assert!(report["comparisons"][0]["blocks"].as_u64().unwrap() <= 10);
}

#[test]
fn a_metric_that_never_changes_proves_nothing() {
    let host = Host::new();
    host.ab(&format!(
        "{KERNEL_AND_FAST} --metric-cmd 'echo 5' --blocks 3"
    ))
    .expect(0, "stale");
    assert_eq!(
        host.report("out")["comparisons"][0]["verdict"],
        "inconclusive"
    );
}

#[test]
fn a_failed_reading_costs_its_block_and_is_no_zero() {
    let host = Host::new();
    let metric = "\"$METRIC; test \\$(wc -l <reads) != 5\"";
    host.ab(&format!(
        "{KERNEL_AND_FAST} --metric-cmd {metric} --blocks 4"
    ))
    .expect(0, "without a reading: 1");
    let comparison = &host.report("out")["comparisons"][0];
    assert_eq!(comparison["blocks"], 3);
    assert!((comparison["effect_pct"].as_f64().unwrap() - 10.0).abs() < 0.1);
}

/// Each period's value, times its length if `total`.
fn readings(host: &Host, total: bool) -> Vec<f64> {
    let value = |p: &serde_json::Value| {
        p["values"]["primary"].as_f64().unwrap()
            * if total {
                p["seconds"].as_f64().unwrap()
            } else {
                1.0
            }
    };
    host.records("period").iter().map(value).collect()
}

#[test]
fn a_counter_is_differenced_and_a_frozen_one_ends_the_run() {
    let host = Host::new();
    let counter = "'echo x >>reads; echo $((1000000 + 100 * $(wc -l <reads)))' --metric-counter";
    host.ab(&format!(
        "{KERNEL_AND_FAST} --blocks 2 --metric-cmd {counter}"
    ))
    .expect(0, "rate per second");
    // The two readings lie a little outside the period.
    assert!(
        readings(&host, true)
            .iter()
            .all(|growth| *growth > 0.0 && *growth <= 100.0)
    );

    let host = Host::new();
    host.ab(&format!(
        "{KERNEL_AND_FAST} --metric-cmd 'echo 7' --metric-counter"
    ))
    .expect(5, "stale");
}

#[test]
fn a_benchmark_gives_its_time_or_what_it_prints() {
    let host = Host::new();
    host.ab(&format!(
        "{KERNEL_AND_FAST} --blocks 2 --bench 'sleep 0.2; echo 0'"
    ))
    .expect(0, "seconds taken");
    assert!(readings(&host, false).iter().all(|seconds| *seconds >= 0.2));

    let host = Host::new();
    let bench = "'sleep 600 & printf \"warming up\\r\\n 42.5\\r\\n\\r\\n\"' --bench-prints";
    host.ab(&format!("{KERNEL_AND_FAST} --blocks 2 --bench {bench}"))
        .expect(0, "");
    assert_eq!(readings(&host, false), [42.5; 6]);
}

/// Answers the nth request, from 1, with `page(n)`. Returns the URL.
pub fn serve(mut page: impl FnMut(u32) -> String + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/metrics", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (n, mut client) in (1..).zip(listener.incoming().flatten()) {
            BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            let page = page(n);
            write!(
                client,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{page}",
                page.len()
            )
            .unwrap();
        }
    });
    url
}

#[test]
fn an_endpoint_is_scraped_at_both_edges() {
    let url = serve(|n| {
        // A long history of fast requests, then half of them in each bucket.
        let (fast, all) = (9000 + 10 * n, 9000 + 20 * n);
        format!(
            "# TYPE t histogram\nt_bucket{{le=\"1\"}} {fast}\nt_bucket{{le=\"3\"}} {all}\n\
             t_bucket{{le=\"+Inf\"}} {all}\nt_count {all}\n# EOF\n"
        )
    });
    let host = Host::new();
    let line = format!(
        "{KERNEL_AND_FAST} --blocks 2 --metric-url {url} --metric-quantile 0.75 --metric-name"
    );
    host.ab(&format!("{line} typo"))
        .expect(1, "no series of typo");
    host.ab(&format!("{line} t")).expect(0, "");
    assert_eq!(readings(&host, false), [2.0; 6]);
}

#[test]
fn mistakes_are_refused_before_anything_happens() {
    let host = Host::new();
    for (line, status, words) in [
        (
            "run $QUICK --arm kernel --metric-cmd true",
            2,
            "--arm 2 to 8 times",
        ),
        ("run $QUICK --arm kernel --arm kernel", 2, "--metric-cmd"),
        (
            "run $QUICK --arm kernel --arm \"a 'b\" --metric-cmd true",
            2,
            "quote",
        ),
        (
            "run $QUICK --arm kernel --arm kernel --metric-cmd true --margin 0.5",
            2,
            "0.5%",
        ),
        (
            "run $QUICK --arm kernel --arm kernel --metric-cmd true --blocks 1",
            2,
            "--blocks",
        ),
        (
            "run $QUICK --arm kernel --arm kernel --metric-cmd true --alpha nan",
            2,
            "--alpha",
        ),
        (
            "run $QUICK --arm kernel --arm kernel --bench true --metric-counter",
            2,
            "--metric-counter",
        ),
        (
            "run $QUICK --arm kernel --arm kernel --metric-cmd true --guard 'wait<5'",
            2,
            "`wait` is none of",
        ),
        ("run --resume --out out --blocks 99", 2, "--arm"),
        ("run --resume --out out", 1, "no results to resume"),
        (
            "run $QUICK --arm kernel --arm scx_absent --metric-cmd 'echo 1'",
            1,
            "no program `scx_absent`",
        ),
        (
            "run $QUICK --arm kernel --arm kernel --metric-cmd 'echo 1,5'",
            1,
            "`1,5`, not one number",
        ),
        (
            "run $QUICK --arm kernel --arm kernel --metric-cmd 'echo NaN'",
            1,
            "not one number",
        ),
        (
            "run $QUICK --arm kernel --arm kernel --metric-cmd 'echo 1' --guard cmd:false",
            1,
            "fails already",
        ),
        (
            "run $QUICK --arm kernel --arm kernel --metric-cmd 'echo 1' --guard 'cpu_pressure_pct<9'",
            1,
            "cannot be checked",
        ),
    ] {
        host.ab(line).expect(status, words);
        assert!(!host.path("out").exists(), "{line}");
    }
    host.shell("rm -r sys/kernel/sched_ext");
    host.ab(&format!("{KERNEL_AND_FAST} --metric-cmd 'echo 1'"))
        .expect(1, "no sched_ext");
}

#[test]
fn resumes_after_a_crash_that_tore_a_record() {
    let host = Host::new();
    // The ninth reading, which would complete block 3, hangs until the controller is killed.
    let metric = "\"$METRIC; test \\$(wc -l <reads) != 9 || sleep 600\"";
    let line =
        format!("{KERNEL_AND_FAST} --metric-cmd {metric} --metric-timeout 5m --blocks 6 --seed 1");
    let running = host.start(&line);
    eventually("the second period of block 3", || {
        host.read("reads").lines().count() == 9
    });
    running.signal(libc::SIGKILL);
    running.end();
    eventually("the kernel's scheduler", || host.running() == "kernel");
    host.shell("printf '{\"record\":\"period\",\"blo' >>out/results.jsonl");
    let before = host.read("out/results.jsonl");
    assert_eq!(host.report("out")["comparisons"][0]["blocks"], 2);

    host.ab(&line).expect(1, "already holds results");
    host.ab(&format!("{line} --resume --margin 2%"))
        .expect(2, "cannot change");
    assert_eq!(host.read("out/results.jsonl"), before);

    host.start_after("cd bin", "run --resume --out ../out")
        .end()
        .expect(0, "Running 4 blocks");
    let after = host.read("out/results.jsonl");
    assert!(after.starts_with(&before));
    let report = host.report("out");
    assert_eq!(
        (&report["interval"], &report["comparisons"][0]["blocks"]),
        (&"fixed".into(), &6.into())
    );
    assert_eq!(
        host.records("period")
            .iter()
            .filter(|period| period["block"] == 3)
            .count(),
        3
    );

    host.ab(&format!("{line} --resume")).expect(0, "is better");
    assert_eq!(host.read("out/results.jsonl"), after);
    host.shell("chmod o+w out/results.jsonl");
    host.ab("run --resume --out out")
        .expect(1, "another user can write");
}

#[test]
fn a_full_disk_loses_nothing_earlier() {
    let host = Host::new();
    let line = format!("{KERNEL_AND_FAST} --metric-cmd \"$METRIC\" --blocks 6");
    host.start_after("ulimit -f 16", &line)
        .end()
        .expect(1, "earlier records are intact");
    assert_eq!(host.running(), "kernel");
    assert!(
        (1..6).contains(
            &host.report("out")["comparisons"][0]["blocks"]
                .as_u64()
                .unwrap()
        )
    );
    host.ab("run --resume --out out").expect(0, "over 6 blocks");
}
