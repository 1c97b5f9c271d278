//! Loads, tunes and observes a scx-classics scheduler. A policy's `main.rs` is one call to
//! [`main!`]; everything else derives from its declarations.
//!
//! The loader makes no scheduling decision, so stopping or starving it stalls no task. Its main
//! thread owns the attachment and waits for no client. Other threads serve the sockets, and meet
//! at the `Tuner`, which makes every change of settings, and the `Collector`, which reads the
//! statistics.

mod bpf;
mod census;
mod cgroups;
mod claim;
mod cli;
mod commands;
mod config_watch;
mod control;
mod ejections;
mod exit;
pub mod extension;
#[cfg(fuzzing)]
pub mod fuzzing;
mod histogram;
mod housekeeper;
mod kernel;
mod latency;
mod lifecycle;
mod logging;
mod matches;
mod orders;
mod output;
mod preflight;
mod record;
mod settings;
mod stats;
mod stored;
mod sys;
mod systemd;
mod topology;
mod tuner;

use std::process::ExitCode;

use anyhow::Result;
pub use clap;
use scx_classics_declare::Policy;
pub use scx_classics_host as host;
use scx_classics_manual::generate_if_asked;

/// What the expansion of [`main!`] refers to.
#[doc(hidden)]
pub use bpf::skeleton;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A command that only one policy has.
#[derive(Clone, Copy, Debug)]
pub struct Subcommand {
    /// Its name, help and arguments.
    pub define: fn() -> clap::Command,
    /// Runs it. An error is printed on one line and gives exit status 1.
    pub run: fn(&clap::ArgMatches) -> Result<()>,
}

/// The whole program. [`main!`] calls it.
#[doc(hidden)]
pub fn run(
    policy: &Policy,
    load: skeleton::Load,
    subcommands: &[Subcommand],
    extension: Option<&'static dyn extension::Extension>,
) -> ExitCode {
    let result = settings::Schema::new(policy).and_then(|schema| {
        let command = || cli::command(&schema, subcommands);
        if let Some(status) = generate_if_asked(command, || settings::reference::files(&schema)) {
            return Ok(status);
        }
        let matches = command().get_matches();
        logging::start(schema.program(), matches.get_count("verbose"));
        let program = commands::Program {
            schema: schema.into(),
            load,
            extension,
        };
        commands::dispatch(&program, &matches, subcommands).map(ExitCode::from)
    });
    conclude(&format!("scx_{}", policy.name), result)
}

/// The whole of the program `scx-classics`.
#[doc(hidden)]
pub fn manage() -> ExitCode {
    let command = commands::manage::command;
    if let Some(status) = generate_if_asked(command, Vec::new) {
        return status;
    }
    let (matches, name) = (command().get_matches(), command().get_name().to_owned());
    logging::start(name.clone(), 0);
    conclude(&name, commands::manage::run(&matches).map(ExitCode::from))
}

fn conclude(program: &str, result: Result<ExitCode>) -> ExitCode {
    let status = result.unwrap_or_else(|error| {
        logging::write(&format!("{program}: {error:#}\n"));
        exit::Status::of(&error).into()
    });
    logging::finish();
    status
}
