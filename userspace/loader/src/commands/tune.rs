//! `set`, `get`, `reset`, `reload` and `diff`.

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
use crate::settings::report::{self, Drift, Export, Outcome, Report};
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
    let request = Request::Reset {
        names: cli::all(matches, "names"),
        defaults: matches.get_flag("defaults"),
    };
    let outcome = client(&schema.program()).call(&request)?;
    output::to_stdout(&describe(&outcome)).map(drop)
}

pub fn reload(schema: &Schema) -> Result<()> {
    let outcome = client(&schema.program()).call(&Request::Reload { saved: false })?;
    output::to_stdout(&describe(&outcome)).map(drop)
}

pub fn diff(schema: &Schema, matches: &ArgMatches) -> Result<Status> {
    let drift: Drift = client(&schema.program()).call(&Request::Diff {})?;
    if matches.get_flag("json") {
        output::to_stdout(&format!("{:#}\n", json!(drift)))?;
    } else if !drift.differences.is_empty() {
        let given = drift
            .config
            .as_ref()
            .map_or("at the start".into(), |path| path.display().to_string());
        let mut rows = vec![vec![String::new(), given, "live".into()]];
        rows.extend(drift.differences.iter().map(|difference| {
            let remark = if difference.temporary {
                "temporary"
            } else {
                ""
            };
            let [given, live] = difference.sides();
            vec![difference.name.clone(), given, live, remark.into()]
        }));
        output::to_stdout(&output::table(&rows, 0..0))?;
    }
    Ok(match drift.differences.is_empty() {
        true => Status::Success,
        false => Status::Failed,
    })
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
    let program = schema.program();
    let client = client(&program);
    let text = if matches.get_flag("toml") {
        let without_flags = false;
        client
            .call::<Export>(&Request::Export { without_flags })?
            .toml
    } else if matches.get_flag("json") {
        format!("{:#}\n", client.call::<Value>(&Request::Count {})?)
    } else {
        client.call::<Report>(&Request::Count {})?.to_text()
    };
    output::to_stdout(&text).map(drop)
}
