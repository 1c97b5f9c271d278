//! What every scheduler gets from the loader. One policy stands for all.

mod handover;
mod kernels;
mod lifecycle;
mod log;
mod prometheus;
mod rules;
mod statistics;
mod stored;
mod systemd;
mod topology;
mod tuning;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use scx_tests::Output;
use scx_tests::prelude::*;
use serde_json::Value;

const POLICY: &str = "eevdf";
const PROGRAM: &str = "scx_eevdf";
const METRICS: &str = "127.0.0.1:9815";
pub const CONTROL_SOCKET: &str = "/run/scx-classics/control";

pub fn scenarios() -> Vec<Scenario> {
    let parts = [
        handover::scenarios(),
        kernels::scenarios(),
        lifecycle::scenarios(),
        log::scenarios(),
        prometheus::scenarios(),
        rules::scenarios(),
        statistics::scenarios(),
        stored::scenarios(),
        systemd::scenarios(),
        topology::scenarios(),
        tuning::scenarios(),
    ];
    let all = parts.into_iter().flatten();
    all.map(|scenario| scenario.needs(&[PROGRAM])).collect()
}

/// Cheap for scenarios that spend their time loading or in system calls.
fn small() -> Machine {
    Machine::cpus(2).shift(3)
}

/// A quick scenario that changes settings, and puts them back so that the next can share its load.
fn tuned(name: &str, body: fn(&mut Guest) -> Result<()>) -> Scenario {
    let scenario = Scenario::quick(name, move |g| {
        run("set --slice-us 2000")?;
        let result = body(g);
        run("reset").and(result)
    });
    scenario.under(POLICY, &[]).kernels(ALL_KERNELS)
}

/// The program, with arguments that hold no spaces.
fn command(args: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(args.split_whitespace());
    command
}

fn run(args: &str) -> Result<String> {
    Output::of(&mut command(args))?.success()
}

fn json(args: &str) -> Result<Value> {
    Ok(serde_json::from_str(&run(args)?)?)
}

fn setting(name: &str) -> Result<Value> {
    Ok(json("get --json")?["settings"][name]["value"].take())
}

fn sysfs(file: &str) -> Result<String> {
    read(format!("/sys/kernel/sched_ext/{file}"))
}

/// The value of the sample whose line starts with `scx_classics_` and then `start`.
fn metric(start: &str) -> Result<f64> {
    let (mut server, mut page) = (TcpStream::connect(METRICS)?, String::new());
    server.set_read_timeout(Some(secs(30)))?;
    server.write_all(b"GET /metrics HTTP/1.1\r\n\r\n")?;
    server.read_to_string(&mut page)?;
    let line = page
        .lines()
        .find(|line| line.starts_with(&format!("scx_classics_{start}")));
    let value = line.and_then(|line| line.rsplit(' ').next());
    Ok(value
        .with_context(|| format!("no {start} in:\n{page}"))?
        .parse()?)
}

/// Checks that `command` ends with `status` and one line that holds `words`.
pub fn refused(command: &mut Command, status: i32, words: &str) -> Result<()> {
    let output = Output::of(command)?;
    let one_line = output.stderr.lines().count() == 1;
    ensure!(
        output.code == Some(status) && one_line && output.stderr.contains(words),
        "expected status {status} and one line with {words:?}, but got {output:?}"
    );
    Ok(())
}

pub fn await_log(scheduler: &Scheduler, words: &str) -> Result<()> {
    let what = format!("{words:?} in the log");
    wait_until(&what, secs(30), || Ok(scheduler.log()?.contains(words))).map(drop)
}

/// How long recorders that share one CPU run before the next has its turn: the median, in ms.
fn turn_ms(hogs: &[Task]) -> Result<f64> {
    let mut turns = run_order(&measure(secs(2), &[hogs])?, &[hogs]);
    turns.sort_by_key(|turn| turn.ran);
    let median = turns.get(turns.len() / 2).context("nothing ran")?;
    Ok(median.ran.as_secs_f64() * 1e3)
}
