//! `--stats` and `--monitor`: statistics for people to read.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use log::{info, warn};
use scx_classics_host::Attached;
use scx_classics_host::server::{Connection, PATIENCE};
use serde_json::Value;

use super::socket::SOCKET;
use super::{Collector, fields};
use crate::exit::Status;
use crate::output;

const MAX_RESPONSE_BYTES: usize = 16 << 20;

/// How often to print, and in which form.
#[derive(Clone, Copy, Debug)]
pub struct Display {
    pub interval: Duration,
    pub json: bool,
}

impl Display {
    /// Returns false once nobody reads the output.
    fn show(&self, stats: &Value) -> Result<bool> {
        let text = if self.json {
            stats.to_string()
        } else {
            render(stats)
        };
        output::to_stdout(&(text + "\n"))
    }

    /// Prints this process's own statistics, from a thread of their own.
    pub fn start(self, collector: Arc<Collector>) -> Result<()> {
        let print = move || -> Result<()> {
            let mut previous = collector.total()?;
            loop {
                thread::sleep(self.interval);
                let total = collector.total()?;
                if !self.show(&fields::values(&collector.policy, &total.since(&previous)))? {
                    return Ok(());
                }
                previous = total;
            }
        };
        let work = move || print().unwrap_or_else(|error| warn!("--stats stops: {error:#}"));
        thread::Builder::new().name("print".into()).spawn(work)?;
        Ok(())
    }

    /// Prints the statistics of whichever of our schedulers is running, and waits while none is.
    pub fn monitor(self, program: &str) -> Result<()> {
        let mut waiting = false;
        loop {
            if let Some(foreign) = Attached::now().filter(|attached| attached.ours().is_none()) {
                let name = foreign.describe();
                let message = format!("the running scheduler is {name}, not {program}");
                return Err(Status::OtherScheduler.because(message));
            }
            match UnixStream::connect(SOCKET) {
                Ok(stream) => {
                    waiting = false;
                    if !self.follow(Connection::new(stream))? {
                        return Ok(());
                    }
                }
                Err(error) => match error.kind() {
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused => {}
                    ErrorKind::PermissionDenied => {
                        let message = format!("no permission to read {SOCKET}; use sudo");
                        return Err(Status::NoPrivilege.because(message));
                    }
                    _ => return Err(error).context(SOCKET),
                },
            }
            if !std::mem::replace(&mut waiting, true) {
                info!("waiting for a scheduler at {SOCKET}");
            }
            thread::sleep(Duration::from_secs(1));
        }
    }

    /// Prints until the connection is lost, or, returning false, until nobody reads.
    fn follow(&self, mut connection: Connection<UnixStream>) -> Result<bool> {
        loop {
            thread::sleep(self.interval);
            let _ = connection.send("{\"req\":\"stats\"}\n");
            let Ok(line) = connection.read_line(MAX_RESPONSE_BYTES, Some(PATIENCE)) else {
                return Ok(true);
            };
            let response: Value = serde_json::from_slice(&line).context("the answer is garbled")?;
            let stats = &response["args"]["resp"];
            if response["errno"] == libc::ETIMEDOUT {
                return Ok(true);
            } else if response["errno"] != 0 {
                bail!("the scheduler refused its statistics: {stats}");
            } else if !stats["classes"].is_object() {
                // Someone else's. The caller finds out whose.
                return Ok(true);
            } else if !self.show(stats)? {
                return Ok(false);
            }
        }
    }
}

/// Counters with their rates, and then each histogram that has samples.
pub fn render(stats: &Value) -> String {
    let number = |value: &Value| value.as_f64().unwrap_or(0.0);
    let elapsed = number(&stats["elapsed_s"]);
    let title = format!(
        "{}, {elapsed:.2} s",
        stats["scheduler"].as_str().unwrap_or("?")
    );
    let mut rows = vec![vec![title, "count".into(), "per second".into()]];
    for (name, value) in stats.as_object().into_iter().flatten() {
        if let Some(count) = value.as_u64() {
            let rate = format!("{:.1}", count as f64 / elapsed.max(1e-9));
            rows.push(vec![format!("  {name}"), count.to_string(), rate]);
        }
    }
    let mut text = output::table(&rows, 1..3);

    let heading = [
        "microseconds",
        "count",
        "mean",
        "p50",
        "p90",
        "p99",
        "p99.9",
    ];
    let mut rows = vec![heading.map(String::from).to_vec()];
    for (kind, _) in fields::HISTOGRAMS {
        for (class, figures) in stats["classes"].as_object().into_iter().flatten() {
            let figure = |ending: &str| number(&figures[format!("{kind}_{ending}")]);
            let count = figure("count");
            if count > 0.0 {
                let mut row = vec![format!("  {kind}, {class}"), count.to_string()];
                row.push(format!("{:.1}", figure("sum_ns") / count / 1000.0));
                let quantiles = ["p50_us", "p90_us", "p99_us", "p999_us"];
                row.extend(quantiles.map(|ending| format!("{:.1}", figure(ending))));
                rows.push(row);
            }
        }
    }
    if rows.len() > 1 {
        text += &output::table(&rows, 1..heading.len());
    }
    text += &render_rows("rule", &stats["latency"]);
    text + &["quotas", "shares", "cgroups"]
        .map(|key| render_rows("cgroup", &stats[key]))
        .concat()
}

/// A row for each cgroup or rule: its own figures, and two of its waits'.
fn render_rows(heading: &str, subjects: &Value) -> String {
    let shown =
        |name: &str| !name.starts_with("wait_") || matches!(name, "wait_p50_us" | "wait_p99_us");
    let mut rows: Vec<Vec<String>> = Vec::new();
    for (subject, figures) in subjects.as_object().into_iter().flatten() {
        let figures = || {
            figures
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| shown(name))
        };
        if rows.is_empty() {
            rows.push(vec![heading.into()]);
            rows[0].extend(figures().map(|(name, _)| name.clone()));
        }
        let rounded = |value: &Value| (value.as_f64().unwrap_or(0.0) * 1e3).round() / 1e3;
        let mut row = vec![format!("  {}", subject.escape_debug())];
        row.extend(figures().map(|(_, value)| rounded(value).to_string()));
        rows.push(row);
    }
    output::table(&rows, 1..usize::MAX)
}
