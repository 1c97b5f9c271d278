//! What people have: other programs' output, a page behind TLS, and a real Prometheus.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use crate::mock::{Host, eventually};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli");
const MANUAL: &str = include_str!("../../../../docs/ab-metrics.md");
const TWO_BLOCKS: &str = "run --arm kernel --arm 'scx_mock fast' --blocks 2";

/// The primary metric in each period of `arm`, canaries apart.
fn readings(host: &Host, arm: usize) -> Vec<f64> {
    let periods = host.records("period").into_iter();
    let own = periods.filter(|period| period["arm"] == arm && period["block"] != 0);
    let value = |period: serde_json::Value| {
        period["values"]["primary"]
            .as_f64()
            .unwrap_or_else(|| panic!("no reading in {period}"))
    };
    own.map(value).collect()
}

#[track_caller]
fn assert_all_near(readings: Vec<f64>, want: f64, tolerance: f64) {
    let near = |value: &f64| (value / want - 1.0).abs() <= tolerance;
    assert!(
        readings.len() == 2 && readings.iter().all(near),
        "{readings:?}, wanted {want}"
    );
}

/// Runs each recipe of the manual as it is written, with a stand-in that replays the real program.
#[test]
fn the_manuals_recipes_read_the_six_programs() {
    let mut wanted = [
        ("hackbench.txt", 0.001),
        ("pgbench.txt", 15076.782697),
        ("redis-benchmark.txt", 50377.83),
        ("redis-benchmark.txt", 4.263),
        ("wrk.txt", 39235.99),
        ("wrk.txt", 0.00385),
        ("sysbench.txt", 2573.80),
        ("hyperfine.txt", 0.0234),
        ("hyperfine.json", 0.022434422),
    ]
    .into_iter();
    let joined = MANUAL.replace("\\\n", "");
    for recipe in joined.lines().filter(|line| line.starts_with("--bench '")) {
        let (file, want) = wanted.next().expect(recipe);
        let (host, program) = (Host::new(), file.split('.').next().unwrap());
        host.write(
            &format!("bin/{program}"),
            &format!("#!/bin/sh\ncat {HERE}/outputs/{file}"),
        );
        host.shell("chmod +x bin/*");
        host.ab(&format!("{TWO_BLOCKS} --washout 0s --out out {recipe}"))
            .expect(0, "");
        assert_all_near(readings(&host, 1), want, 1e-9);
    }
    assert_eq!(wanted.next(), None);
}

#[test]
fn a_change_of_unit_does_not_crown_the_slower_arm() {
    let host = Host::new();
    host.write(
        "wrk",
        "echo x >>reads; n=$(($(wc -l <reads) * 7 % 10)); \
         if grep -qs slow sys/kernel/sched_ext/root/ops; then t=1.1${n}ms; else t=95$n.00us; fi; \
         echo \"     99%  $t\"",
    );
    let metric = r"--bench 'sh wrk' --metric-pattern '99%\s+([0-9.]+)' --better lower";
    host.ab(&format!(
        "run --arm kernel --arm 'scx_mock slow' --blocks 8 --washout 0s --out out {metric}"
    ))
    .expect(0, "");
    assert_eq!(host.report("out")["comparisons"][0]["verdict"], "worse");
}

struct Server(Child);

impl Server {
    fn start(host: &Host, program: &str, args: &[&str]) -> Self {
        Self(
            host.command(program)
                .args(args)
                .stderr(Stdio::null())
                .spawn()
                .expect(program),
        )
    }

    /// Returns its address too.
    fn exporter(host: &Host, args: &[&str]) -> (Self, String) {
        let script = format!("{HERE}/exporter.py");
        let server = Self::start(host, "python3", &[&[&*script], args].concat());
        eventually("the exporter", || !host.read("port").is_empty());
        (server, format!("127.0.0.1:{}", host.read("port")))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn https_checks_the_certificate_and_keeps_the_token_secret() {
    let host = Host::new();
    host.shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
         -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert 2>/dev/null",
    );
    host.write("token", "\u{feff}s3cret\r\n\r\n");
    host.write("header", "Bearer s3cret\n");
    let (_exporter, address) = Server::exporter(&host, &["cert", "key"]);
    let run = |options: &str| {
        let page =
            format!("--metric-url 'https://{address}/metrics?key=s3cret' --metric-kind gauge");
        host.ab(&format!(
            "{TWO_BLOCKS} $QUICK {page} --metric-name '{{\"queue.length\"}}' {options}"
        ))
    };
    for (options, words) in [
        ("--metric-token-file token", "--metric-ca-file"),
        ("--metric-ca-file cert", "401"),
        (
            "--metric-ca-file cert --metric-token-file header",
            "token alone",
        ),
        (
            "--metric-ca-file cert --metric-token-file absent",
            "cannot read the token",
        ),
    ] {
        assert!(!run(options).expect(1, words).stderr.contains("s3cret"));
    }
    run("--metric-ca-file cert --metric-token-file token").expect(0, "");
    assert_all_near(readings(&host, 1), 7.25, 0.0);
    assert!(
        !host
            .read("out/results.jsonl")
            .replace("key=s3cret", "")
            .contains("s3cret")
    );
}

#[test]
fn prometheus_is_asked_about_each_period_alone() {
    let host = Host::new();
    let (_exporter, target) = Server::exporter(&host, &[]);
    host.write(
        "prometheus.yml",
        &format!(
            "scrape_configs: [{{job_name: web, scrape_interval: 300ms, static_configs: [{{targets: ['{target}']}}]}}]"
        ),
    );
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let listen = format!("--web.listen-address={address}");
    let _prometheus = Server::start(
        &host,
        "prometheus",
        &[
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            &listen,
        ],
    );
    eventually("a few scrapes", || {
        let mut ask = host.command("promtool");
        ask.args([
            "query",
            "instant",
            &format!("http://{address}"),
            "count_over_time(t_bucket[9s]) > 4",
        ]);
        String::from_utf8_lossy(&ask.output().unwrap().stdout).contains("=>")
    });
    let start = |query: &str| {
        host.shell("rm -rf out");
        let plan = "--period 2s --metric-timeout 20s --washout 0s --better higher --out out";
        host.start(&format!(
            "{TWO_BLOCKS} {plan} --metric-url http://{address} --metric-query '{query}'"
        ))
    };

    // With no wash-out, a sample from before or after the period would be the other arm's.
    let rate = r#"sum(rate(served_total{code!~"5.."}[$period]))"#;
    start(rate).end().expect(0, "");
    assert_all_near(readings(&host, 0), 1000.0, 0.3);
    assert_all_near(readings(&host, 1), 3000.0, 0.3);

    for (query, status, words) in [
        ("rate(served_total[1m])", 2, "[$period]"),
        ("rate(served_total[$period])", 1, "2 series"),
        ("rate(typo[$period])", 1, "gives nothing"),
        ("rote(served_total[$period])", 1, "refuses the query"),
        ("served_total[$period]", 1, "plain numbers"),
    ] {
        start(query).end().expect(status, words);
    }

    // Prometheus's own histogram_quantile would say 3 here, as if it knew.
    for (quantile, field, want) in [(0.5, "values", 2.0), (0.9, "at_least", 3.0)] {
        let run = start(&format!(
            "histogram_quantile({quantile}, sum by (le) (rate(t_bucket[$period])))"
        ));
        eventually("a canary", || !host.records("period").is_empty());
        run.signal(libc::SIGINT);
        run.end();
        let canary = &host.records("period")[0];
        assert!(
            (canary[field]["primary"].as_f64().unwrap() - want).abs() < 1e-6,
            "{canary}"
        );
    }

    let run = start(rate);
    eventually("a canary", || !host.records("period").is_empty());
    let scrapes = || host.read("scrapes").len();
    let before = scrapes();
    eventually("two more scrapes", || scrapes() > before + 1);
    host.write("down", "");
    eventually("a lost reading", || {
        host.read("out/results.jsonl").contains("target is down")
    });
    drop(run);
}
