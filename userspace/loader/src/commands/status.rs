//! `status`. It needs no privilege and no answer from the loader, and believes only sysfs about
//! what is attached.

use std::path::Path;

use anyhow::Result;
use clap::ArgMatches;
use scx_classics_host::{Attached, SchedExt};
use serde_json::json;

use crate::exit::Status;
use crate::record::Record;
use crate::settings::Schema;
use crate::{ejections, output};

pub fn run(schema: &Schema, matches: &ArgMatches) -> Result<Status> {
    let program = schema.program();
    let attached = Attached::now();
    let record = Record::latest(&program);
    let ejection = ejections::last(Path::new(ejections::DIRECTORY), &program);

    let (status, state, summary) = match &attached {
        Some(ours) if ours.is(&program) => (Status::Success, "attached", "attached".to_owned()),
        Some(other) => {
            let summary = format!("not attached; {} is", other.describe());
            (Status::OtherScheduler, "other", summary)
        }
        None if record.as_ref().is_some_and(|record| record.ejected) => {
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
    let record = record.filter(|_| status == Status::Success);

    let mut text = format!("{program}: {summary}");
    if let Some(Record {
        since,
        pid,
        restarts,
        ..
    }) = &record
    {
        text += &format!(" since {since}, pid {pid}, restarts after CPU hotplug: {restarts}");
    }
    if let Some(ejection) = &ejection {
        let time = ejection.time.as_deref().unwrap_or("time unknown");
        let reason = ejection.reason.as_deref().unwrap_or("root can read why");
        text += &format!("\nlast ejection: {time}: {reason}\ndump: {}", ejection.dump);
    }
    if matches.get_flag("json") {
        let record = record.as_ref();
        let report = json!({
            "scheduler": program,
            "attached": status == Status::Success,
            "state": state,
            "ops": attached.map(|attached| attached.ops),
            "since": record.map(|record| &record.since),
            "pid": record.map(|record| record.pid),
            "restarts": record.map(|record| record.restarts),
            "last_ejection": ejection,
        });
        text = format!("{report:#}");
    }
    output::to_stdout(&(text + "\n"))?;
    Ok(status)
}
