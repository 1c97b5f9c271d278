//! A real Prometheus on the host scrapes a guest, and runs what we ship for it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use scx_tests::Output;
use scx_tests::prelude::*;
use serde_json::{Value, json};

use super::POLICY;

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/monitoring");

pub fn scenarios() -> Vec<Scenario> {
    let scenario =
        Scenario::full("prometheus_scrapes_it", guest).on(Machine::cpus(1).kvm_allowed());
    vec![
        scenario
            .needs(&["scx_fdl"])
            .host(9815, host)
            .kernels(&["6.18"]),
    ]
}

fn guest(g: &mut Guest) -> Result<()> {
    let args = [
        "--metrics-listen",
        "0.0.0.0:9815",
        "--histograms",
        "on",
        "--slice-us",
        "20000",
    ];
    let scheduler = g.load(POLICY, &args)?;
    let _hogs = task().count(3).policy(Policy::Batch).hog()?;
    g.signal_host("ready");
    g.wait_for_host();
    scheduler.stop()?;

    // Something for every panel and alert: a deadline, a latency target, a quota, and siblings that compete.
    let groups = [
        Cgroup::new("web")?,
        Cgroup::new("limited")?,
        Cgroup::new("plain")?,
    ];
    groups[1].set_max(ms(10), ms(100))?;
    let busy = |group| task().count(2).cgroup(group).hog();
    let _tenants = Result::<Vec<_>>::from_iter(groups.iter().map(busy))?;
    let _waker = task().cgroup(&groups[0]).duty_cycle(us(100), ms(50))?;
    let rule = ["--rule", "cgroup=/web:deadline_rr=10ms,latency=5ms"];
    let scheduler = g.load("fdl", &[&args[..4], &rule].concat())?;
    g.wait_for_host();
    scheduler.stop()?;
    g.wait_for_host();
    Ok(())
}

struct Server {
    child: Child,
    url: String,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Server {
    /// Waits until `query` gives a number.
    fn query(&self, query: &str) -> Result<f64> {
        let mut found = None;
        wait_until(query, secs(90), || {
            let mut ask = Command::new("promtool");
            let answer =
                Output::of(ask.args(["query", "instant", "-o", "json", &self.url, query]))?;
            let series: Vec<Value> = serde_json::from_str(&answer.stdout).unwrap_or_default();
            let number = |series: &Value| series["value"][1].as_str()?.parse::<f64>().ok();
            found = series
                .iter()
                .filter_map(number)
                .find(|value| value.is_finite());
            sleep(ms(if found.is_some() { 0 } else { 500 }));
            Ok(found.is_some())
        })?;
        found.context("no data")
    }
}

fn host(links: &mut [Link]) -> Result<()> {
    let (link, scratch) = (&links[0], tempfile::tempdir()?);
    let path = |name: &str| scratch.path().join(name).display().to_string();
    let rules = format!("{MONITORING}/alerts.yml");
    link.wait()?;

    let (mut stream, mut response) = (TcpStream::connect(link.address())?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    fs::write(
        path("page"),
        response.split_once("\r\n\r\n").context("no body")?.1,
    )?;
    let mut lint = Command::new("promtool");
    let lint = lint
        .args(["check", "metrics"])
        .stdin(File::open(path("page"))?)
        .output()?;
    ensure!(
        lint.status.success(),
        "{}",
        String::from_utf8_lossy(&lint.stderr)
    );

    let config = json!({
        "global": { "scrape_interval": "2s", "evaluation_interval": "2s" },
        "rule_files": [rules],
        "scrape_configs": [{
            "job_name": "scheduler",
            "static_configs": [{ "targets": [link.address().to_string()] }],
        }],
    });
    fs::write(path("config.yml"), config.to_string())?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let server = Server {
        child: Command::new("prometheus")
            .arg(format!("--config.file={}", path("config.yml")))
            .arg(format!("--storage.tsdb.path={}", path("data")))
            .arg(format!("--web.listen-address={address}"))
            .stderr(Stdio::null())
            .spawn()?,
        url: format!("http://{address}"),
    };

    // Each of three hogs waits for the other two's 20 ms. The guest's clock is the host's, which
    // may stretch a wait but cannot shorten it.
    let waits = "rate(scx_classics_wait_seconds_bucket{class=\"batch\"}[1m])";
    let p99 = server.query(&format!("histogram_quantile(0.99, {waits})"))?;
    ensure!(p99 > 0.035, "the p99 of the waits is {p99} s");
    ensure!(server.query("scx_classics_setting{setting=\"slice-us\"}")? == 20000.0);

    link.signal("switch")?;
    server.query("scx_classics_attached{scheduler=\"scx_fdl\"}")?;
    // An alert on a misspelt metric would stay silent for ever.
    let text = read(&rules)?;
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for metric in words.filter(|word| word.starts_with("scx_classics_")) {
        server.query(metric)?;
    }

    let dashboard: Value = serde_json::from_str(&read(format!("{MONITORING}/dashboard.json"))?)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    ensure!(!panels.is_empty());
    for panel in panels {
        for target in panel["targets"].as_array().context("no queries")? {
            let query = target["expr"].as_str().context("no query")?;
            server.query(
                &query
                    .replace("$__rate_interval", "1m")
                    .replace("$instance", ".*")
                    .replace("$cgroup", ".*"),
            )?;
        }
    }

    link.signal("stop")?;
    server
        .query("ALERTS{alertname=\"SchedulerGone\"}")
        .map(drop)
}
