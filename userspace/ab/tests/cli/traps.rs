//! Services and stored results that could mislead, through the real program. How often they do is
//! measured in `src/analysis/simulation`.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::mock::{Host, eventually};
use crate::report::{store, store_host};
use crate::run::{KERNEL_AND_FAST, serve};
use crate::safety::is_alive;

const UNDER_FAST: &str = "grep -qs fast sys/kernel/sched_ext/root/ops";

/// Results as 0.1.0 wrote them. `reading` gives a value or the reason for none, by block and arm.
fn store_old(
    host: &Host,
    dir: &str,
    plan: Value,
    reading: impl Fn(u32, usize) -> Result<f64, &'static str>,
) {
    store(host, dir, |record| {
        if record["record"] == "header" {
            record["id"] = json!(dir);
            for (key, value) in plan.as_object().unwrap() {
                record["plan"][key] = value.clone();
            }
        }
    });
    let file = format!("{dir}/results.jsonl");
    let text = host.read(&file);
    let mut lines: Vec<String> = text.lines().take(2).map(String::from).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for block in 1..=plan["blocks"].as_u64().unwrap() as u32 {
        for arm in if rng.bool() { [0, 1] } else { [1, 0] } {
            let mut period: Value =
                serde_json::from_str(text.lines().nth(2 + arm).unwrap()).unwrap();
            (period["block"], period["values"]) = (json!(block), json!({}));
            period["histograms"] = json!({});
            match reading(block, arm) {
                Ok(value) => period["values"]["primary"] = json!(value * (1.0 + 0.002 * rng.f64())),
                Err(why) => period["missing"]["primary"] = json!(why),
            }
            lines.push(period.to_string());
        }
    }
    host.write(&file, &(lines.join("\n") + "\n"));
}

fn comparison(host: &Host, dirs: &str) -> Value {
    host.report(dirs)["comparisons"][0].take()
}

#[test]
fn stored_outages_count_against_the_arm() {
    let host = Host::new();
    let counter = json!({"source": "command", "command": "x", "counter": true});
    let bench = json!({"source": "bench", "command": "x", "prints": false});
    let p99 = json!({"source": "url", "url": "http://h/", "series": "t", "quantile": 0.99});
    for (metric, better, factor, why, verdict, effect) in [
        (
            &counter,
            "higher",
            1.1,
            "stale: the counter did not move",
            "worse",
            -26.7,
        ),
        (&bench, "lower", 0.9, "no answer within 10s", "worse", 100.8),
        (
            &p99,
            "lower",
            0.9,
            "the quantile lies beyond the histogram's last bound",
            "inconclusive",
            -10.0,
        ),
        (
            &p99,
            "lower",
            0.9,
            "stale: the counter did not move",
            "inconclusive",
            -10.0,
        ),
        (
            &counter,
            "higher",
            1.1,
            "it printed nothing",
            "inconclusive",
            10.0,
        ),
    ] {
        let plan = json!({"metric": metric, "better": better, "blocks": 30});
        store_old(&host, "old", plan, |block, arm| match arm {
            0 => Ok(1.0),
            _ if block % 3 == 0 => Err(why),
            _ => Ok(factor),
        });
        let found = comparison(&host, "old");
        assert_eq!(found["verdict"], verdict, "{why}: {found}");
        assert!(
            (found["effect_pct"].as_f64().unwrap() - effect).abs() < 0.3,
            "{why}: {found}"
        );
    }
}

#[test]
fn every_size_has_an_interval() {
    let host = Host::new();
    for blocks in 15..=22 {
        let plan = json!({"better": "higher", "blocks": blocks});
        store_old(&host, "old", plan, |_, arm| Ok([1.0, 1.1][arm]));
        let text = host.ab("report old").expect(0, "is better").stdout;
        assert!(!text.contains("NaN"), "{text}");
        let hosts: Vec<_> = (0..blocks).map(|i| format!("h{i}")).collect();
        for (name, i) in hosts.iter().zip(0..) {
            store_host(&host, name, name, 0.9 + 0.001 * f64::from(i));
        }
        let text = host
            .ab(&format!("report {}", hosts.join(" ")))
            .expect(0, "is better")
            .stdout;
        assert!(!text.contains("NaN"), "{text}");
    }
}

#[test]
fn a_rows_change_agrees_with_its_columns_and_the_mean_has_a_say() {
    let host = Host::new();
    store_old(&host, "old", json!({"blocks": 30}), |block, arm| {
        Ok(100.0 * [1.0, if block % 10 == 0 { 4.2 } else { 0.7 }][arm])
    });
    let text = host
        .ab("report old")
        .expect(0, "is inconclusive")
        .expect(0, "The mean changed by +5.0")
        .stdout;
    let row = text
        .lines()
        .find(|line| line.starts_with("  primary"))
        .unwrap();
    let cells: Vec<f64> = row
        .split([' ', '%'])
        .filter_map(|cell| cell.parse().ok())
        .collect();
    assert!(
        (100.0 * (cells[1] / cells[0] - 1.0) - cells[2]).abs() < 0.1,
        "{row}"
    );
}

#[test]
fn a_run_that_stopped_early_shows_no_likeness() {
    let host = Host::new();
    store_old(
        &host,
        "old",
        json!({"blocks": 12, "stop_early": true}),
        |_, _| Ok(1.0),
    );
    assert_eq!(comparison(&host, "old")["verdict"], "equivalent");
    let end = json!({"record": "end", "time": 0, "outcome": "stopped_early", "detail": "", "restored": true});
    let text = host
        .read("old/results.jsonl")
        .replacen("\"blocks\":12", "\"blocks\":30", 1);
    host.write("old/results.jsonl", &format!("{text}{end}\n"));
    host.ab("report old")
        .expect(0, "is inconclusive")
        .expect(0, "cut short");
}

#[test]
fn advice_fits_the_effect_and_its_follow_up_is_pooled() {
    let host = Host::new();
    let ratio = |block: u32, arm| Ok([1.0, [1.1, 3.2, 1.5, 2.45][block as usize % 4]][arm]);
    store_old(
        &host,
        "first",
        json!({"better": "higher", "blocks": 4}),
        ratio,
    );
    let more = comparison(&host, "first")["blocks_still_needed"]
        .as_u64()
        .unwrap();
    assert!((3..=5).contains(&more), "{more}");
    store_old(
        &host,
        "second",
        json!({"better": "higher", "blocks": more}),
        ratio,
    );
    host.ab("report first second").expect(0, "is better");

    store_old(
        &host,
        "hopeless",
        json!({"blocks": 8, "margin_pct": 0.01}),
        |block, arm| Ok([1.0, 2.0][(block as usize + arm) % 2]),
    );
    host.ab("report hopeless").expect(0, "not even 10000");
    assert!(comparison(&host, "hopeless")["blocks_still_needed"].is_null());
}

#[test]
fn hosts_are_pooled_by_what_was_in_effect() {
    let host = Host::new();
    for (field, value, words) in [
        ("settings", json!({"slice-us": 3000}), "is worse"),
        (
            "settings",
            json!({"slice-us": 9}),
            "slice-us was 3000 on a and 9 on d",
        ),
        ("ops", json!("bpfland_2"), "and bpfland_2 on d"),
        (
            "ops",
            json!("bpfland_1.1.4_aarch64_unknown_linux_gnu"),
            "is worse",
        ),
    ] {
        for (name, ratio) in [("a", 1.1), ("b", 1.11), ("c", 1.12), ("d", 1.13)] {
            store_host(&host, name, name, ratio);
            let file = format!("{name}/results.jsonl");
            let text = host.read(&file);
            let lines = text.lines().map(|line| {
                let mut record: Value = serde_json::from_str(line).unwrap();
                if record["arm"] == 1 {
                    record["settings"] = json!({"slice-us": 3000});
                    if name == "d" {
                        record[field] = value.clone();
                    }
                }
                format!("{record}\n")
            });
            host.write(&file, &lines.collect::<String>());
        }
        let text = host.ab("report a b c d").expect(0, words).stdout;
        assert_eq!(text.contains("is inconclusive"), words != "is worse");
    }
}

#[test]
fn an_arm_that_serves_nothing_now_and_then_breaks_a_limit() {
    let host = Host::new();
    // Each turn of B is read twice. In every third, the count stands still.
    host.write("count", &format!("if {UNDER_FAST}; then echo >>b; test $(($(wc -l <b) % 6)) = 0 || echo >>n; else echo >>n; fi; wc -l <n"));
    host.ab(&format!(
        "{KERNEL_AND_FAST} --metric-cmd 'sh count' --metric-counter --guard 'primary>0.001'"
    ))
    .expect(
        5,
        "B tripped a guard: 'primary>0.001' failed 3 times in 9 periods: it was 0",
    );
}

#[test]
fn the_reset_of_one_series_among_two_is_no_rate() {
    // The sum rises all along. The seventh scrape closes the first period.
    let url = serve(|n| {
        format!(
            "a_total{{w=\"1\"}} {}\na_total{{w=\"2\"}} {}\n",
            1000 * n,
            10 * (n % 7)
        )
    });
    let host = Host::new();
    host.ab(&format!(
        "{KERNEL_AND_FAST} --blocks 2 --metric-url {url} --metric-name a"
    ))
    .expect(0, "");
    assert_eq!(
        host.records("period")[2]["missing"]["primary"],
        "the counter was reset"
    );
}

/// A histogram of 100 requests a scrape, all of which take `seconds(under_fast, scrapes under it)`.
fn p99_of(host: &Host, seconds: fn(bool, u32) -> f64) -> String {
    let ops = host.path("sys/kernel/sched_ext/root/ops");
    let (mut buckets, mut under_fast) =
        ([0.005, 0.01, 0.1, 10.0, f64::INFINITY].map(|le| (le, 0)), 0);
    let url = serve(move |n| {
        under_fast += u32::from(ops.exists());
        let lines = buckets.iter_mut().map(|(le, count)| {
            *count += 100 * u32::from(seconds(ops.exists(), under_fast) <= *le);
            format!("t_bucket{{le=\"{le}\"}} {count}\n")
        });
        format!("{}t_count {}\n", lines.collect::<String>(), 100 * n)
    });
    format!(
        "run --period 100ms --washout 0s --better lower --out out --arm kernel --arm 'scx_mock fast' --seed 1 \
             --metric-url {url} --metric-name t --metric-quantile 0.99"
    )
}

#[test]
fn a_quantile_is_trusted_no_further_than_its_buckets() {
    let host = Host::new();
    let line = p99_of(&host, |fast, _| if fast { 0.0036 } else { 0.0009 });
    let ended = host
        .ab(&format!("{line} --blocks 6"))
        .expect(0, "is inconclusive");
    assert!(ended.stderr.find("finer buckets").unwrap() < ended.stderr.find("block 1/6").unwrap());

    let spiky = |fast, scrapes| match fast {
        true if scrapes % 6 == 0 => 30.0,
        true => 0.008,
        false => 0.05,
    };
    let host = Host::new();
    host.ab(&format!("{} --blocks 9", p99_of(&host, spiky)))
        .expect(0, "is inconclusive")
        .expect(0, "Under B, 3 readings went off the scale");
    let host = Host::new();
    host.ab(&format!("{} --guard 'primary<1'", p99_of(&host, spiky)))
        .expect(5, "it was over 10.00");
}

#[test]
fn a_benchmark_that_hangs_breaks_a_limit_and_nothing_of_it_lives_on() {
    let host = Host::new();
    let hang = "timeout 600 sh -c 'echo $$ >>pids; exec sleep 600' | cat";
    host.write(
        "bench",
        &format!("if {UNDER_FAST}; then echo >>b; test $(wc -l <b) = 1 || {hang}; fi"),
    );
    let plan = "--bench 'sh bench' --metric-timeout 2s --guard 'primary<1.9' --guard-strikes 1";
    host.ab(&format!("{KERNEL_AND_FAST} {plan}"))
        .expect(5, "it was over 2.000: no answer");
    eventually("the benchmark to die", || !is_alive(&host.read("pids")));
}

#[test]
fn nothing_outlives_its_command_however_the_run_ends() {
    for number in [libc::SIGINT, libc::SIGKILL] {
        let host = Host::new();
        let work = "sh -c 'echo $$ >>pids; exec sleep 600'";
        host.write(
            "bench",
            &format!("(setsid {work} &); timeout 600 {work} | cat"),
        );
        let running = host.start(&format!("{KERNEL_AND_FAST} --bench 'sh bench'"));
        eventually("both to start", || host.read("pids").lines().count() == 2);
        running.signal(number);
        running.end();
        eventually("both to die", || !host.read("pids").lines().any(is_alive));
    }
    let host = Host::new();
    let daemon = "'setsid sleep 600 & echo $! >>pids; echo 1'";
    host.ab(&format!(
        "{KERNEL_AND_FAST} --blocks 2 --metric-cmd {daemon}"
    ))
    .expect(0, "");
    assert!(host.read("pids").lines().count() == 7 && !host.read("pids").lines().any(is_alive));
}

#[test]
fn a_failed_pipeline_is_a_failed_reading_but_an_impatient_reader_is_not() {
    let host = Host::new();
    let line = format!("{KERNEL_AND_FAST} --blocks 2 --metric-cmd");
    host.ab(&format!("{line} \"false | awk 'END {{print NR}}'\""))
        .expect(1, "exit status: 1");
    host.ab(&format!("{line} 'yes 5 | head -1'")).expect(0, "");
    assert_eq!(host.records("period")[5]["values"]["primary"], 5.0);
}

#[test]
fn a_coarse_metric_is_named_at_the_canary_and_a_counter_soon_after() {
    let host = Host::new();
    let metric = "'echo >>n; echo $((20 + $(wc -l <n)))'";
    let ended = host.ab(&format!(
        "{KERNEL_AND_FAST} --blocks 6 --metric-cmd {metric}"
    ));
    let ended = ended.expect(0, "is inconclusive");
    let at = |words| ended.stderr.find(words).unwrap();
    assert!(
        at("Print more digits") < at("block 1/6") && at("add --metric-counter") < at("block 5/6")
    );
}

#[test]
fn an_arm_is_not_barred_for_anothers_sickness() {
    // Under `slow` the service falls ill unseen. It shows once `slow` has gone: for good, or for one check.
    for (recovers, words) in [
        ("false", "goes on failing under the baseline"),
        ("test $(wc -l <ill) -gt 1", "once the host had recovered"),
    ] {
        let host = Host::new();
        let health = format!(
            "if grep -qs slow sys/kernel/sched_ext/root/ops; then : >ill; elif test -e ill; then echo >>ill; {recovers}; fi"
        );
        host.write("health", &health);
        let plan = "--arm kernel --arm 'scx_mock slow' --arm 'scx_mock fast' --guard 'cmd:sh health' --guard-strikes 1";
        host.ab(&format!("run $QUICK --metric-cmd \"$METRIC\" {plan}"))
            .expect(5, words)
            .expect(5, "last held under B");
        assert!(host.records("failure").is_empty() && host.running() == "kernel");
    }
    let host = Host::new();
    let plan = format!(
        "--arm kernel --arm 'scx_mock slow' --arm 'scx_mock fast' --guard 'cmd:! {UNDER_FAST}' --guard-strikes 1"
    );
    host.ab(&format!("run $QUICK --metric-cmd \"$METRIC\" {plan}"))
        .expect(5, "C tripped a guard");
    assert_eq!(host.records("failure")[0]["arm"], 2);
}

#[test]
fn resuming_does_not_wipe_out_what_stopped_a_run() {
    // The eighth reading is B's, and the first of block 3.
    let once = "\"$METRIC; test \\$(wc -l <reads) != 8\"";
    for (arms, guard, words) in [
        ("--arm kernel --arm 'scx_mock slow'", "", "gives no reading"),
        (
            "--arm 'scx_mock fast' --arm kernel",
            "--guard 'primary>0'",
            "B tripped a guard",
        ),
    ] {
        let host = Host::new();
        let line = format!(
            "run --period 100ms --washout 0s --better lower --out out {arms} {guard} --metric-cmd {once} --guard-strikes 1 --blocks 8 --seed 1"
        );
        host.ab(&line).expect(5, words);
        host.ab("run --resume --out out")
            .expect(0, "is inconclusive")
            .expect(0, "B lost 1 reading");
    }
}

#[test]
fn a_default_that_follows_the_host_is_still_one_arm() {
    let host = Host::new();
    for (name, slice_us) in [("a", 1400), ("b", 2800)] {
        store(&host, name, |record| {
            match record["record"].as_str().unwrap() {
                "header" => record["id"] = json!(name),
                "start" => record["host"]["name"] = json!(name),
                _ if record["arm"] == 1 => {
                    record["settings"] = json!({"slice-us": slice_us});
                    if record["block"] == 0 {
                        record["defaults"] = json!(["slice-us"]);
                    }
                }
                _ => {}
            }
        });
    }
    host.ab("report a b").expect(0, "is worse");
}

#[test]
fn secrets_are_shown_nowhere_and_results_are_the_invokers_alone() {
    let host = Host::new();
    let url = "http://bob:hunter2@127.0.0.1/m?token=hunter2";
    let metric = format!(
        "'echo >>n; test $(wc -l <n) != 5 || {{ echo \"{url}\" >&2; false; }} && echo 1.5'"
    );
    let line =
        format!("{KERNEL_AND_FAST} --blocks 3 --metric-cmd {metric} --guard 'cmd:: \"{url}\"'");
    let ended = host
        .start_after("export SUDO_UID=4321", &line)
        .end()
        .expect(0, "bob:***@127.0.0.1/m?token=***");
    let json = host
        .ab("report --json --html page.html out")
        .expect(0, "***")
        .stdout;
    for shown in [ended.stdout, ended.stderr, json, host.read("page.html")] {
        assert!(!shown.contains("hunter2"), "{shown}");
    }
    let typo = format!("run --out x --also 'a --metric-url {url}'");
    assert!(
        !host
            .ab(&typo)
            .expect(2, "bob:***@")
            .stderr
            .contains("hunter2")
    );
    let us = host.path("").metadata().unwrap().uid();
    for file in ["out/results.jsonl", "out/arm-B.log"] {
        let metadata = host.path(file).metadata().unwrap();
        assert_eq!(
            (metadata.mode() & 0o777, metadata.uid()),
            (0o600, if us == 0 { 4321 } else { us })
        );
    }
    host.start_after("export SUDO_UID=4321", "run --resume --out out")
        .end()
        .expect(0, "");
}

#[test]
fn the_page_stands_alone() {
    let host = Host::new();
    store(&host, "out", |record| {
        if record["arm"] == 1 {
            record["settings"] = json!({"slice-us": 4321});
        }
    });
    host.ab("report --html page.html out").expect(0, "");
    let page = host.read("page.html");
    let verdict = page.split("</section>").next().unwrap();
    for part in [
        "2026-12-25T07:12:27Z",
        "scx_ab 0.1.0",
        "late_us at",
        "lower is better",
    ] {
        assert!(verdict.contains(part), "{part}");
    }
    assert!(page.contains("<td>slice-us</td><td>-</td><td>4321</td>"));
    assert_eq!(page.matches("rotate(-90)").count(), 3);
}

#[test]
fn the_forecast_counts_canaries_and_loads() {
    let host = Host::new();
    let plan = "--arm kernel --arm 'scx_mock fast' --metric-cmd 'echo 1' --better higher --out out";
    let running = host.start(&format!("run {plan}"));
    eventually("the start", || !host.records("start").is_empty());
    running.signal(libc::SIGINT);
    // 60 turns of 60 s after 13 s of wash-out, 31 loads of 2 s and two canaries of 10 s.
    running.end().expect(130, "about 1h 14m 22s.");
}
