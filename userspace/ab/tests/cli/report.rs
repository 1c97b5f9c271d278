//! Reports on stored results.

use serde_json::{Value, json};

use crate::mock::Host;

/// Recorded in a guest, with scx_bpfland as B. It must read the same for ever, so never remake it.
const FORMAT_1: &str = include_str!("format-1.jsonl");
const HOSTILE: &str = "<img src=x onerror=\"document.title='owned'\"></svg>&amp;\u{1b}[2J";

pub fn store(host: &Host, dir: &str, edit: impl Fn(&mut Value)) {
    let lines = FORMAT_1.lines().map(|line| {
        let mut record = serde_json::from_str(line).unwrap();
        edit(&mut record);
        format!("{record}\n")
    });
    host.write(&format!("{dir}/results.jsonl"), &lines.collect::<String>());
}

/// Results in which B is `ratio` times A, on a host of this name.
pub fn store_host(host: &Host, dir: &str, name: &str, ratio: f64) {
    store(host, dir, |record| {
        match record["record"].as_str().unwrap() {
            "header" => record["id"] = json!(dir),
            "start" => record["host"]["name"] = json!(name),
            "period" => {
                let level = 50.0 + record["block"].as_f64().unwrap();
                record["values"]["primary"] =
                    json!(level * if record["arm"] == 1 { ratio } else { 1.0 });
            }
            _ => {}
        }
    });
}

#[track_caller]
fn assert_figures(comparison: &Value, want: [f64; 3]) {
    let got =
        ["ci_low_pct", "effect_pct", "ci_high_pct"].map(|key| comparison[key].as_f64().unwrap());
    assert!(
        got.iter()
            .zip(want)
            .all(|(got, want)| (got - want).abs() < 1e-6),
        "{got:?}"
    );
}

#[test]
fn format_1_reads_the_same_however_it_was_saved_or_extended() {
    let host = Host::new();
    host.write("plain/results.jsonl", FORMAT_1);
    let report = host.report("plain");
    assert_eq!(report["comparisons"][0]["verdict"], "worse");
    // From SciPy, as in src/stats/pairs.rs.
    assert_figures(
        &report["comparisons"][0],
        [416.6560198, 444.8634771, 474.6109545],
    );

    host.write(
        "windows/results.jsonl",
        &format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n\r\n")),
    );
    store(&host, "newer", |record| {
        record["a_later_field"] = json!([1])
    });
    host.shell("echo '{\"record\":\"a_later_kind\"}' >>newer/results.jsonl");
    for dir in ["windows", "newer", "plain/results.jsonl"] {
        assert_eq!(host.report(dir), report, "{dir}");
    }
}

#[test]
fn a_file_cut_anywhere_keeps_its_whole_records() {
    let host = Host::new();
    let mut blocks = 0;
    for cut in (FORMAT_1.find('\n').unwrap()..FORMAT_1.len()).step_by(FORMAT_1.len() / 37) {
        // After a power cut, the rest of the last disk block reads as zeros.
        host.write(
            "cut/results.jsonl",
            &format!("{}{}", &FORMAT_1[..cut], "\0".repeat(cut % 3)),
        );
        let report = host.report("cut --html page.html");
        let now = report["comparisons"][0]["blocks"].as_u64().unwrap();
        assert!((blocks..=blocks + 1).contains(&now));
        assert_eq!(
            report["interval"],
            if report["finished"] == true {
                "fixed"
            } else {
                "anytime"
            }
        );
        blocks = now;
    }
    assert!(blocks >= 7);
}

#[test]
fn damage_and_strangers_are_named() {
    let host = Host::new();
    let last_period = FORMAT_1.lines().rev().nth(1).unwrap();
    for (text, words) in [
        (String::new(), "empty"),
        ("a,b\n1,2\n".into(), "header"),
        (
            FORMAT_1.replacen("\"format\":1", "\"format\":2", 1),
            "format 2",
        ),
        (
            FORMAT_1.replacen("\"values\":{", "\"values\":{{", 1),
            "line 3 is damaged",
        ),
        (
            FORMAT_1.replacen("\"arm\":1", "\"arm\":9", 1),
            "line 4: it is not in the plan",
        ),
        (format!("{FORMAT_1}{last_period}\n"), "twice"),
        (FORMAT_1.repeat(2), "second header"),
    ] {
        host.write("bad/results.jsonl", &text);
        host.ab("report bad").expect(1, words);
    }
    host.write("good/results.jsonl", FORMAT_1);
    host.ab("report --html good/results.jsonl good")
        .expect(1, "holds results");
    assert_eq!(host.read("good/results.jsonl"), FORMAT_1);
}

#[test]
fn pools_by_host_and_refuses_what_does_not_belong() {
    let host = Host::new();
    for (dir, name, ratio) in [
        ("a", "a", 1.01),
        ("b", "b", 1.02),
        ("c", "c", 1.005),
        ("d", "d", 1.015),
        ("d2", "d", 1.015),
    ] {
        store_host(&host, dir, name, ratio);
    }
    let comparison = &host.report("a b c d d2")["comparisons"][0];
    assert_figures(
        comparison,
        [0.2265150735083165, 1.248456763, 2.2808184983095496],
    );
    assert_eq!(
        (
            &comparison["verdict"],
            comparison["by_host"].as_array().unwrap().len()
        ),
        (&json!("worse"), 4)
    );
    host.ab("report a b c d")
        .expect(0, "ranged from +0.50% to +2.00%");
    host.ab("report a b").expect(0, "more host");

    host.ab("report a b a/").expect(1, "the same run");
    store(&host, "other", |record| {
        if record["record"] == "header" {
            record["plan"]["washout_ms"] = json!(7);
        }
    });
    host.ab("report a other")
        .expect(1, "different plans (washout_ms: ");

    let failure = json!({"record": "failure", "time": 0, "block": 2, "arm": 1, "cause": "ejected", "detail": "stall"});
    host.write(
        "c/results.jsonl",
        &format!("{}{failure}\n", host.read("c/results.jsonl")),
    );
    host.ab("report a b c d")
        .expect(0, "failed.\n  It was ejected in block 2 on c: stall");
}

#[test]
fn a_calibration_says_how_many_blocks_are_needed() {
    let host = Host::new();
    store(&host, "aa", |record| {
        if record["record"] == "header" {
            record["plan"]["arms"] = json!(["kernel", "kernel"]);
        } else if record["record"] == "period" {
            let odd = (record["block"].as_u64().unwrap() + record["arm"].as_u64().unwrap()) % 2;
            record["values"]["primary"] = json!(100 + odd);
        }
    });
    // Differences of ±ln(1.01) scatter by 1.064%, and 1.2 × 7.85 × (1.064 / 0.5)² + 2 is 44.6.
    let text = host.ab("report aa").expect(0, "A/A calibration").stdout;
    assert!(
        text.contains("inconclusive") && text.contains("0.5% takes about 45 blocks"),
        "{text}"
    );
}

fn store_hostile(host: &Host) {
    store(host, "hostile", |record| {
        match record["record"].as_str().unwrap() {
            "header" => record["plan"]["arms"][1] = json!(format!("scx_x {HOSTILE}")),
            "start" => record["host"]["name"] = json!(HOSTILE),
            "period" => record["check"] = json!([HOSTILE]),
            _ => {}
        }
    });
}

#[test]
fn stored_text_stays_text() {
    let host = Host::new();
    store_hostile(&host);
    let text = host
        .ab("report hostile --html page.html")
        .expect(0, "<img src=x")
        .stdout;
    assert!(!text.contains('\u{1b}'));
    assert!(!host.read("page.html").contains("<img") && host.read("page.html").contains("&lt;img"));
}

#[test]
#[ignore = "needs chromium; part of scripts/test --full"]
fn the_page_renders_in_chromium() {
    let host = Host::new();
    store_hostile(&host);
    store_host(&host, "a", "a", 1.01);
    store_host(&host, "b", "b", 1.02);
    for (dirs, plots) in [("hostile", 5), ("a b", 6)] {
        host.ab(&format!("report {dirs} --html page.html"))
            .expect(0, "");
        let inspect = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/inspect");
        host.shell(&format!("'{inspect}' report >dom 2>chromium.log"));
        let dom = host.read("dom");
        assert!(
            dom.contains(&format!("<title>{plots} plots; faults: none</title>")),
            "{dom}"
        );
    }
}
