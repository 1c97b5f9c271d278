//! What each command line does.

mod check;
mod describe;
mod load;
pub mod manage;
mod save;
mod status;
mod survey;
mod tune;

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::ArgMatches;

use crate::bpf::skeleton::Load;
use crate::exit::{Status, invalid};
use crate::extension::Extension;
use crate::settings::Schema;
use crate::stats::fields;
use crate::stats::monitor::Display;
use crate::{Subcommand, cli, output};

/// All that is particular to one scheduler.
pub struct Program {
    pub schema: Arc<Schema>,
    pub load: Load,
    pub extension: Option<&'static dyn Extension>,
}

pub fn dispatch(
    program: &Program,
    matches: &ArgMatches,
    subcommands: &[Subcommand],
) -> Result<Status> {
    let schema = &program.schema;
    match matches.subcommand() {
        Some(("set", matches)) => tune::set(schema, matches)?,
        Some(("get", matches)) => tune::get(schema, matches)?,
        Some(("reset", matches)) => tune::reset(schema, matches)?,
        Some(("diff", matches)) => return tune::diff(schema, matches),
        Some(("reload", _)) => tune::reload(schema)?,
        Some(("save", matches)) => save::run(schema, matches)?,
        Some(("stop", _)) => manage::stop(&schema.program())?,
        Some(("check", matches)) => check::run(program, matches)?,
        Some(("status", matches)) => return status::run(Some(schema.program()), matches),
        Some(("describe", _)) => describe::run(schema)?,
        Some((name, matches)) => {
            let own = subcommands
                .iter()
                .find(|own| (own.define)().get_name() == name);
            (own.context("no such command")?.run)(matches)?;
        }
        None if matches.get_flag("help-stats") => {
            output::to_stdout(&fields::help(&schema.policy))?;
        }
        None => match display(matches, "monitor") {
            Some(display) => monitor(schema, matches, display)?,
            None => load::run(program, matches)?,
        },
    }
    Ok(Status::Success)
}

/// How the interval called `name` asks for statistics to be printed, if it was given.
fn display(matches: &ArgMatches, name: &str) -> Option<Display> {
    Some(Display {
        interval: *matches.get_one(name)?,
        json: matches.get_flag("json"),
    })
}

fn monitor(schema: &Schema, matches: &ArgMatches, display: Display) -> Result<()> {
    if !cli::typed_settings(schema, matches).is_empty() || matches.contains_id("rule") {
        return Err(invalid(
            "--monitor only reads; change settings with the set command",
        ));
    }
    display.monitor(&schema.program())
}
