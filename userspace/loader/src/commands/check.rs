//! `check`: everything that a load does, short of attaching.

use std::path::Path;

use anyhow::Result;
use clap::ArgMatches;
use scx_classics_host::Attached;
use serde_json::json;

use super::load::options;
use super::{Program, survey};
use crate::cgroups::{self, Resolver};
use crate::output::to_stdout;
use crate::settings::Machine;
use crate::topology::Topology;
use crate::tuner::Tuner;
use crate::{cli, lifecycle, preflight};

pub fn run(program: &Program, matches: &ArgMatches) -> Result<()> {
    let (schema, json) = (&program.schema, matches.get_flag("json"));
    let options = options(matches)?;
    let layers = cli::initial_layers(schema, matches)?;
    let topology = Topology::discover()?;
    let (machine, resolver) = (Machine::new(&topology), Resolver::new(None, None));
    let tuner = Tuner::new(schema.clone(), program.extension, machine, layers, resolver)?;

    let root = Path::new("/");
    let mut findings = survey::run(
        survey::Loading::new(&tuner, &topology),
        root,
        cgroups::mount_point().as_deref(),
    );
    findings.extend(tuner.warnings());
    let attached = Attached::now();
    let mut report = json!(tuner.report());
    report["findings"] = json!(findings);
    report["attached"] = json!(attached.as_ref().map(|attached| &attached.ops));
    if !json {
        findings.extend(
            attached.map(|a| format!("{} is attached, and must stop or be replaced", a.describe())),
        );
        if findings.is_empty() {
            findings.push("nothing that is set here would be lost or ignored".into());
        }
        let findings: String = findings.iter().map(|line| format!("  {line}\n")).collect();
        let (settings, machine) = (tuner.report().to_text(), topology.summary());
        to_stdout(&format!(
            "Settings:\n{settings}\nThis host ({machine}):\n{findings}\n"
        ))?;
    }

    preflight::check(root)?;
    lifecycle::verify(program.load, &options.plan(schema.policy.name)?)?;
    let conclusion = match json {
        true => format!("{report:#}\n"),
        false => "The kernel verified the BPF. Nothing was attached.\n".to_owned(),
    };
    to_stdout(&conclusion).map(drop)
}
