//! `scx_ab` finds out which CPU scheduler suits a live host, by switching between them at random.
//!
//! `run` carries out a `plan`, reading `metrics` and appending `results`. `analysis` applies
//! `stats` to those, and `report` puts that into words and plots. Schedulers are only ever treated
//! as programs, so anyone's will do.

mod analysis;
mod cli;
#[cfg(fuzzing)]
pub mod fuzzing;
mod histogram;
mod host;
mod job;
mod keeper;
mod metrics;
mod names;
mod plan;
mod probes;
mod report;
mod results;
mod run;
mod secrets;
mod stats;
mod status;
mod sys;
mod top;
mod tune;
mod why;

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};

use analysis::{Fleet, Report};
use cli::{Cli, ReportArgs};
use status::Status;

/// The whole program.
pub fn main() -> ExitCode {
    if let Some(status) = keeper::main() {
        return status;
    }
    if let Some(status) = scx_classics_manual::generate_if_asked(Cli::command, Vec::new) {
        return status;
    }
    if let Some(root) = std::env::var_os("SCX_AB_TEST_ROOT") {
        scx_classics_host::set_root(root.into());
    }
    let result = match arguments() {
        Cli::Run(args) => run::run(&args),
        Cli::Tune(args) => run::tune(&args),
        Cli::Report(args) => printed(report(&args)),
        Cli::Top(args) => printed(top::top(&args)),
        Cli::Why(args) => printed(why::why(&args)),
    };
    let status = result.unwrap_or_else(|error| {
        let _ = writeln!(
            io::stderr(),
            "scx_ab: {}",
            report::words::printable(&format!("{error:#}"))
        );
        Status::of(&error)
    });
    status.into()
}

/// A complaint about an argument quotes it, password and all.
fn arguments() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        let complaint = error.to_string();
        if error.use_stderr() && secrets::mask(&complaint) != complaint {
            clap::Error::raw(
                error.kind(),
                secrets::mask(complaint.trim_start_matches("error: ")),
            )
            .exit();
        }
        error.exit()
    })
}

/// A reader that has seen enough, as `head` has, is no error.
fn printed(result: Result<()>) -> Result<Status> {
    let closed = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match result {
        Err(error) if !error.downcast_ref().is_some_and(closed) => Err(error),
        _ => Ok(Status::Done),
    }
}

fn report(args: &ReportArgs) -> Result<()> {
    let sources = args
        .dirs
        .iter()
        .map(|dir| Ok((dir.clone(), results::read(dir)?)));
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let fleet = Fleet::pool(&sources)?;
    let report = Report::new(&fleet);
    if let Some(path) = &args.html {
        write_page(path, &report::html(&report, &fleet))?;
    }
    let text = if args.json {
        secrets::mask(&serde_json::to_string_pretty(&report)?) + "\n"
    } else {
        report::text(&report)
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn write_page(path: &Path, page: &str) -> Result<()> {
    // `--html runs/*/results.jsonl`, with the page's name forgotten, must not cost an experiment.
    if path.is_file() {
        let mut start = Vec::new();
        fs::File::open(path)?.take(64).read_to_end(&mut start)?;
        ensure!(
            !String::from_utf8_lossy(&start).contains("\"record\""),
            "{} holds results; give --html the name of the page to write",
            path.display()
        );
    }
    fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))
}
