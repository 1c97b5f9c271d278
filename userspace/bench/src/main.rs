//! Runs the standard experiments under any number of schedulers, and shows them side by side.

mod cli;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use scx_bench::results::Results;
use scx_bench::{experiments, suite};

use cli::{Cli, plot, run, table};

/// A reader that has seen enough, as `head` has, is no error.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn execute(cli: Cli) -> Result<()> {
    match cli {
        Cli::List => {
            let line = |e: &experiments::Experiment| format!("{:<20}{}\n", e.name, e.about);
            let programs = suite::PROGRAMS.map(|(program, _)| program).join(", ");
            let suite = format!("{:<20}All of {programs}\n", experiments::SUITE);
            print(&(String::from_iter(experiments::ALL.iter().map(line)) + &suite))
        }
        Cli::Run(args) => {
            let (results, outcome) = run::run(&args)?;
            print(&table::text(&results)).and(outcome)
        }
        Cli::Report {
            file,
            markdown,
            plot,
        } => {
            let results = Results::read(&file)?;
            print(&match plot {
                Some(figure) => plot::svg(&results, &figure)?,
                None if markdown => table::markdown(&results),
                None => table::text(&results),
            })
        }
    }
}

fn main() -> ExitCode {
    if let Some(status) = scx_classics_manual::generate_if_asked(Cli::command, Vec::new) {
        return status;
    }
    match execute(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "scx_bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}
