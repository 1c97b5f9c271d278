//! `set`, `get` and `reset`.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use clap::ArgMatches;
use log::warn;
use scx_classics_host::control::{Request, Session, Set};
use serde_json::{Value, json};

use crate::control::client;
use crate::exit::{Status, invalid};
use crate::settings::report::{self, Outcome, Report};
use crate::settings::{Layer, Schema};
use crate::{cli, output, sys};

pub fn set(schema: &Schema, matches: &ArgMatches) -> Result<()> {
    let settings = cli::typed_settings(schema, matches);
    let (rules, drop_rules) = (cli::all(matches, "rule"), cli::all(matches, "drop-rule"));
    // The scheduler judges it again, but a typing mistake should not need one to be running.
    let lease = matches.get_flag("lease");
    if Layer::parse(schema, &settings, &rules, &drop_rules)?.is_empty() && !lease {
        return Err(invalid("nothing to set; `set --help` lists the settings"));
    }
    let millis = |duration: &Duration| duration.as_millis().try_into().unwrap_or(u64::MAX);
    let for_ms = matches.get_one("for").map(millis);
    let request = Request::Set(Set {
        settings: settings.into_iter().map(|(k, v)| (k, v.into())).collect(),
        rules,
        drop_rules,
        for_ms,
        lease,
    });
    let (outcome, session): (Outcome, _) = client(&schema.program()).open(&request)?;

    let mut text = describe(&outcome);
    if matches.get_flag("json") {
        text = format!("{}\n", json!(outcome));
    } else if lease || for_ms.is_some() {
        text += &format!("reverts {}\n", report::ending(for_ms, lease));
    }
    output::to_stdout(&text)?;
    if lease { hold(session) } else { Ok(()) }
}

/// Keeps a lease until standard input ends.
fn hold(session: Session) -> Result<()> {
    let mut stdin = io::stdin();
    loop {
        let ready = sys::wait_readable(&[session.stream().as_fd(), stdin.as_fd()], None);
        if ready[0] {
            return Err(Status::NotRunning.because("the scheduler stopped during the lease"));
        }
        if ready[1] && !matches!(stdin.read(&mut [0; 16384]), Ok(1..)) {
            return Ok(session.close()?);
        }
    }
}

pub fn reset(schema: &Schema, matches: &ArgMatches) -> Result<()> {
    let names = cli::all(matches, "names");
    let outcome = client(&schema.program()).call(&Request::Reset { names })?;
    output::to_stdout(&describe(&outcome)).map(drop)
}

/// Logs the warnings, and returns the changes as lines.
fn describe(outcome: &Outcome) -> String {
    outcome.warnings.iter().for_each(|text| warn!("{text}"));
    if outcome.changes.is_empty() {
        return "nothing changed\n".to_owned();
    }
    outcome.changes.iter().map(|c| format!("{c}\n")).collect()
}

pub fn get(schema: &Schema, matches: &ArgMatches) -> Result<()> {
    let report: Value = client(&schema.program()).call(&Request::Get {})?;
    let text = if matches.get_flag("json") {
        format!("{report:#}\n")
    } else if matches.get_flag("toml") {
        serde_json::from_value::<Report>(report)?.to_toml()
    } else {
        serde_json::from_value::<Report>(report)?.to_text()
    };
    output::to_stdout(&text).map(drop)
}
