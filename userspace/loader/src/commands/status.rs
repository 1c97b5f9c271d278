//! `status`. It needs no privilege and no answer from the loader, and believes only sysfs about
//! what is attached.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::ArgMatches;
use scx_classics_host::control::{Client, Code, Request};
use scx_classics_host::{Attached, SchedExt};
use serde_json::json;

use crate::exit::Status;
use crate::record::{Pulse, Record};
use crate::settings::report::Drift;
use crate::{ejections, output, systemd};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// What can be found out about an attached scheduler's loader.
#[derive(Default)]
struct Health {
    answers: Option<bool>,
    drift: Option<Drift>,
    /// Why its file cannot be compared.
    config_error: Option<String>,
}

impl Health {
    /// Anyone can feel the pulse of a loader that has left a note. Only root can ask it.
    fn of(program: &str, has_note: bool) -> Self {
        let mut health = Self {
            answers: has_note.then(Pulse::is_felt),
            ..Self::default()
        };
        let client = Client {
            program: Some(program),
            patience: ANSWER_WITHIN,
        };
        if health.answers == Some(true) {
            match client.call(&Request::Diff {}) {
                Ok(drift) => health.drift = Some(drift),
                Err(refusal) if refusal.code == Code::Silent => health.answers = Some(false),
                Err(refusal) if refusal.code == Code::Invalid => {
                    health.config_error = Some(refusal.message)
                }
                Err(_) => {}
            }
        }
        health
    }

    fn describe(&self, program: &str) -> String {
        match (self.answers, &self.drift, &self.config_error) {
            (Some(false), ..) => {
                "\nits loader does not answer: it schedules, but cannot be tuned or \
                                  follow CPU hotplug; continue or end that process"
                    .into()
            }
            (.., Some(error)) => format!("\nits next start would fail: {error}"),
            (_, Some(Drift { differences, .. }), _) if differences.is_empty() => {
                "\ndrift: none".into()
            }
            (_, Some(Drift { differences, .. }), _) => {
                let names = Vec::from_iter(differences.iter().map(|d| &*d.name)).join(", ");
                format!("\ndrift: {names}; see `{program} diff`")
            }
            _ => String::new(),
        }
    }
}

/// About `program`; or without one, about whichever of ours is attached or was last ejected.
pub fn run(program: Option<String>, matches: &ArgMatches) -> Result<Status> {
    let attached = Attached::now();
    let ejection = ejections::last(Path::new(ejections::DIRECTORY), program.as_deref());
    let record = Record::latest();
    let ejected = record.as_ref().filter(|record| record.ejected);
    let program = program
        .or_else(|| attached.as_ref()?.ours())
        .or_else(|| Some(ejected?.scheduler.clone()));
    let name = program.as_deref().unwrap_or("scx-classics");

    let (mut status, state, summary) = match &attached {
        Some(ours) if ours.is(name) => (Status::Success, "attached", "attached".to_owned()),
        Some(other) => {
            let summary = format!("not attached; {} is", other.describe());
            (Status::OtherScheduler, "other", summary)
        }
        None if ejected.is_some_and(|record| record.scheduler == name) => {
            let summary = "ejected; the kernel's own scheduler is running";
            (Status::Ejected, "ejected", summary.to_owned())
        }
        None if !SchedExt::is_supported() => {
            let summary = "not attached; this kernel has no sched_ext";
            (Status::NotRunning, "unsupported", summary.to_owned())
        }
        None => {
            let summary = "not attached; the kernel's own scheduler is running";
            (Status::NotRunning, "detached", summary.to_owned())
        }
    };
    let is_attached = status == Status::Success;
    let record = record.as_ref().filter(|_| is_attached);
    let health = match is_attached {
        true => Health::of(name, record.is_some()),
        false => Health::default(),
    };
    if health.answers == Some(false) {
        status = Status::Unresponsive;
    }
    let enabled = systemd::enabled_policies();

    let mut text = format!("{name}: {summary}");
    if let Some(record) = record {
        let (since, pid, restarts) = (&record.since, record.pid, record.restarts);
        text += &format!(" since {since}, pid {pid}, restarts: {restarts}");
    }
    text += &health.describe(name);
    if !enabled.is_empty() {
        text += &format!("\nenabled at boot: {}", enabled.join(", "));
    }
    if let Some(ejection) = &ejection {
        let time = ejection.time.as_deref().unwrap_or("time unknown");
        let reason = ejection.reason.as_deref().unwrap_or("root can read why");
        text += &format!("\nlast ejection: {time}: {reason}\ndump: {}", ejection.dump);
    }
    if matches.get_flag("json") {
        let report = json!({
            "scheduler": program,
            "attached": is_attached,
            "state": state,
            "ops": attached.map(|attached| attached.ops),
            "since": record.map(|record| &record.since),
            "pid": record.map(|record| record.pid),
            "restarts": record.map(|record| record.restarts),
            "answers": health.answers,
            "drift": health.drift,
            "config_error": health.config_error,
            "enabled": enabled,
            "last_ejection": ejection,
        });
        text = format!("{report:#}");
    }
    output::to_stdout(&(text + "\n"))?;
    Ok(status)
}
