//! scx_ab on real kernels. Its own tests, on a made-up host, cover more of the unhappy paths.

mod arms;
mod fleet;
mod probes;
mod safety;
mod tune;
mod verdicts;
mod why;

use std::fs::File;
use std::process::{Child, Command, Stdio};

use scx_tests::prelude::*;
use serde_json::Value;

pub fn scenarios() -> Vec<Scenario> {
    let areas = [
        verdicts::scenarios(),
        arms::scenarios(),
        safety::scenarios(),
        probes::scenarios(),
        fleet::scenarios(),
        why::scenarios(),
        tune::scenarios(),
    ];
    areas.into_iter().flatten().collect()
}

const PATIENCE: Duration = secs(300);

/// The ops name of the attached scheduler, or `kernel`.
fn running() -> Result<String> {
    Ok(match read("/sys/kernel/sched_ext/state")?.as_str() {
        "enabled" => read("/sys/kernel/sched_ext/root/ops").unwrap_or_default(),
        "disabled" => "kernel".into(),
        between => between.into(),
    })
}

fn await_scheduler(prefix: &str) -> Result<()> {
    wait_until(prefix, PATIENCE, || Ok(running()?.starts_with(prefix))).map(drop)
}

/// How many schedulers have attached since the boot.
fn loads() -> Result<u64> {
    Ok(read("/sys/kernel/sched_ext/enable_seq")?.parse()?)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// One `scx_ab run`, with its results in /tmp/ab.
struct Run(Child);

impl Run {
    /// `options` are shell words.
    fn start(g: &Guest, options: &str) -> Result<Self> {
        g.sh("rm -rf /tmp/ab")?;
        Self::spawn(options)
    }

    fn spawn(options: &str) -> Result<Self> {
        Self::spawn_as("run", options)
    }

    fn spawn_as(verb: &str, options: &str) -> Result<Self> {
        let log = File::create("/tmp/ab.log")?;
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec scx_ab {verb} --out /tmp/ab {options}")]);
        Ok(Self(
            command
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log)
                .spawn()?,
        ))
    }

    fn has_ended(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }

    fn signal(&self, g: &Guest, signal: &str) -> Result<()> {
        g.sh(&format!("kill -{signal} {}", self.0.id())).map(drop)
    }

    /// Waits for it to fail without leaving results, and returns what it said.
    fn refusal(mut self) -> Result<String> {
        ensure!(self.0.wait()?.code() == Some(1) && read("/tmp/ab/results.jsonl").is_err());
        read("/tmp/ab.log")
    }

    /// Waits for the end, which must come with this status and these words. Returns the JSON report.
    fn expect(mut self, g: &Guest, status: i32, words: &str) -> Result<Value> {
        let (ended, log) = (self.0.wait()?, read("/tmp/ab.log")?);
        ensure!(
            ended.code() == Some(status) && log.contains(words),
            "{ended}, wanted {status} and `{words}`:\n{log}"
        );
        Ok(serde_json::from_str(
            &g.run("scx_ab", &["report", "--json", "/tmp/ab"])?,
        )?)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The periods recorded so far, the canaries first.
fn periods() -> Vec<Value> {
    records("period")
}

fn records(kind: &str) -> Vec<Value> {
    let text = read("/tmp/ab/results.jsonl").unwrap_or_default();
    let records = text
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    records.filter(|record| record["record"] == kind).collect()
}
