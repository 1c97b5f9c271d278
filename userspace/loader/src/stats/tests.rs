use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{collections::BTreeMap, fs};

use scx_classics_declare::limits::{HISTOGRAM_BUCKETS, HISTOGRAM_STEP_BITS, HISTOGRAM_UNIT_SHIFT};
use scx_classics_host::metrics::Format;
use scx_stats::{StatsClient, StatsMeta};
use serde_json::Value;

use super::openmetrics::{self, State};
use super::{Collector, socket};
use crate::histogram::{Histogram, lower_bound_ns};
use crate::settings::Layers;
use crate::settings::testing::{MACHINE, POLICY, schema};

/// The bucket of each time, according to the C that BPF runs.
fn buckets_in_c(times: &[u64]) -> Vec<usize> {
    let scratch = tempfile::tempdir().unwrap();
    let path = |name: &str| scratch.path().join(name);
    let limits = format!(
        "#define HISTOGRAM_BUCKETS {HISTOGRAM_BUCKETS}\n#define HISTOGRAM_STEP_BITS \
         {HISTOGRAM_STEP_BITS}\n#define HISTOGRAM_UNIT_SHIFT {HISTOGRAM_UNIT_SHIFT}\n"
    );
    let program = r#"#include <stdio.h>
        #include <stdlib.h>
        #include "math/histogram.h"
        int main(int n, char **v) { while (*++v) printf("%llu ", histogram_bucket(strtoull(*v, 0, 10))); }"#;
    fs::write(path("declared.h"), limits).unwrap();
    fs::write(path("main.c"), program).unwrap();
    let include = concat!("-iquote", env!("CARGO_MANIFEST_DIR"), "/../../include");
    let mut cc = Command::new("cc");
    assert!(
        cc.current_dir(&scratch)
            .args([include, "-iquote.", "main.c"])
            .status()
            .unwrap()
            .success()
    );
    let output = Command::new(path("a.out"))
        .args(times.iter().map(u64::to_string))
        .output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    text.split_whitespace()
        .map(|n| n.parse().unwrap())
        .collect()
}

#[test]
fn bpf_and_the_loader_agree_on_every_bucket_s_edges() {
    let edges = (1..HISTOGRAM_BUCKETS)
        .flat_map(|b| [(lower_bound_ns(b) - 1, b - 1), (lower_bound_ns(b), b)]);
    let beyond = [1 << 42, 1 << 43, u64::MAX].map(|ns| (ns, HISTOGRAM_BUCKETS - 1));
    let (times, buckets): (Vec<_>, Vec<_>) = edges.chain(beyond).unzip();
    assert_eq!(buckets_in_c(&times), buckets);
}

#[test]
fn quantiles_of_a_smooth_distribution_are_within_two_percent() {
    let exponential = |p: f64| -2e6 * (1.0 - p).ln();
    let times = Vec::from_iter((0..10_000).map(|i| exponential(f64::from(i) / 1e4) as u64));
    let mut histogram = Histogram::default();
    buckets_in_c(&times)
        .into_iter()
        .for_each(|b| histogram.buckets[b] += 1);
    for p in [0.5, 0.9, 0.99] {
        assert!(
            (histogram.quantile_ns(p) / exponential(p) - 1.0).abs() < 0.02,
            "{p}"
        );
    }
}

/// Counts 7 boosts, and 7 waits of 1 to 1.15 µs.
fn count(collector: &Collector) {
    let (totals, _) = &mut *collector.state.lock().unwrap();
    *totals.counters.last_mut().unwrap() += 7;
    totals.classes[0][0].buckets[8] += 7;
}

#[test]
fn upstream_s_client_reads_deltas_totals_and_the_schema() {
    let (scratch, collector) = (
        tempfile::tempdir().unwrap(),
        Arc::new(Collector::new(&POLICY)),
    );
    let path = scratch.path().join("stats");
    let _socket = socket::start(&path, collector.clone()).unwrap();
    count(&collector);
    let mut client = StatsClient::new().set_path(path).connect(None).unwrap();
    let meta: BTreeMap<String, StatsMeta> = client.request("stats_meta", vec![]).unwrap();
    let mut stats =
        |target: &str| client.request::<Value>("stats", vec![("target".into(), target.into())]);

    count(&collector);
    let (first, second) = (stats("top").unwrap(), stats("top").unwrap());
    assert_eq!(
        (&first["boosts"], &second["boosts"]),
        (&7.into(), &0.into())
    );
    assert_eq!(first["classes"]["all"]["wait_p50_us"], 1.088);
    assert!(stats("bottom").is_err());
    assert_eq!(stats("total").unwrap()["boosts"], 14);

    assert!(meta["Stats"].attrs.top.is_some());
    for (name, values) in [("Stats", &first), ("ClassStats", &first["classes"]["all"])] {
        assert!(
            meta[name]
                .fields
                .keys()
                .eq(values.as_object().unwrap().keys())
        );
    }
}

fn upstream_s_script() -> PathBuf {
    let args = [
        "metadata",
        "--offline",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ];
    let output = Command::new(env!("CARGO"))
        .args(args)
        .stderr(Stdio::inherit())
        .output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let manifest = &packages.find(|p| p["name"] == "scx_stats").unwrap()["manifest_path"];
    PathBuf::from(manifest.as_str().unwrap()).with_file_name("scripts/scxstats_to_openmetrics.py")
}

#[test]
fn upstream_s_script_turns_the_statistics_into_metrics() {
    let (scratch, collector) = (
        tempfile::tempdir().unwrap(),
        Arc::new(Collector::new(&POLICY)),
    );
    let path = scratch.path().join("stats");
    let _socket = socket::start(&path, collector.clone()).unwrap();
    // It retries for ever after an error.
    let mut command = Command::new("timeout");
    command
        .args(["60", "/usr/bin/python3"])
        .arg(upstream_s_script());
    let command = command
        .args(["-i", "0.1", "-p"])
        .arg(path)
        .stdout(Stdio::piped());
    let mut script = command.spawn().unwrap();
    let mut lines = BufReader::new(script.stdout.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let started = lines.any(|line| line == "scx_boosts 0.0");
    count(&collector);
    let counted = lines.any(|line| line == "scx_class_wait_count{class=\"all\"} 7.0");
    // SAFETY: no pointers. The child is not reaped, so the id is still its own.
    unsafe { libc::kill(script.id() as i32, libc::SIGTERM) };
    script.wait().unwrap();
    assert!(
        started && counted,
        "is python3-prometheus-client installed?"
    );
}

#[test]
fn metrics_are_cumulative_and_carry_the_settings() {
    let (schema, collector) = (schema(), Collector::new(&POLICY));
    count(&collector);
    let state = State {
        schema: &schema,
        total: collector.total().unwrap(),
        effective: Layers::default().resolve(&schema, MACHINE),
        updates: 0,
        attached: true,
        ejections: 2,
        drift: Some(0),
        pods: Default::default(),
        rule_matches: vec![("comm=\"a\\".into(), 3)],
    };
    let page =
        openmetrics::render(&state, Format::OpenMetrics).replace("scheduler=\"scx_test\"", "");
    for line in [
        "boosts Tasks \\\"boosted\\\".",
        "boosts counter",
        "boosts_total{} 7",
        "switches_total{,cause=\"blocked\"} 0",
        "setting{,setting=\"slice-us\"} 4000",
        "setting_choice{,setting=\"mode\",choice=\"fixed\"} 1",
        "wait_seconds_bucket{,class=\"all\",le=\"0.000001024\"} 0",
        "wait_seconds_bucket{,class=\"all\",le=\"0.00000128\"} 7",
        "run_seconds_count{,class=\"all\"} 0\n# EOF",
    ] {
        assert!(page.contains(&format!("scx_classics_{line}\n")), "{line}");
    }
}
