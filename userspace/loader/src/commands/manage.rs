//! The program `scx-classics`, which is about the host rather than one policy; and `stop`.

use std::path::Path;
use std::process::{self, Stdio};

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, Command};
use log::warn;
use nix::unistd::geteuid;
use scx_classics_host::control::Request;
use scx_classics_host::{Attached, marker};

use super::status;
use crate::control::client;
use crate::exit::{Status, invalid};
use crate::systemd::{self, systemctl};
use crate::{VERSION, claim, cli, output};

const KERNEL: &str = "kernel";
/// Upstream's unit. Ours conflicts with it, so starting ours stops it.
const UPSTREAM: &str = "scx.service";

pub fn command() -> Command {
    let policy = Arg::new("policy")
        .value_name("POLICY")
        .required(true)
        .help("eevdf, ule, 4bsd, muqss or fdl; or kernel, for the kernel's own scheduler");
    Command::new("scx-classics")
        .version(VERSION)
        .about("Choose this host's CPU scheduler, and see how it is doing")
        .arg_required_else_help(true)
        .subcommands([
            Command::new("use")
                .about("Check a policy, hand over to it, and have systemd start it alone at boot")
                .after_help(
                    "If anything fails, the scheduler in place runs on with its live settings.",
                )
                .arg(policy),
            Command::new("status")
                .about(
                    "Say which policy runs, whether it answers, any drift, and the last ejection",
                )
                .arg(cli::flag("json", "Print JSON")),
        ])
}

pub fn run(matches: &ArgMatches) -> Result<Status> {
    let (name, matches) = matches.subcommand().context("give a command")?;
    if name == "status" {
        return status::run(None, matches);
    }
    let policy: &String = matches.get_one("policy").context("name a policy")?;
    let policy = policy.to_ascii_lowercase();
    let policy = policy.strip_prefix("scx_").unwrap_or(&policy);
    if policy.is_empty() || !policy.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(no_such(policy));
    }
    if !geteuid().is_root() {
        return Err(Status::NoPrivilege.because("only root may choose the scheduler; use sudo"));
    }
    if policy != KERNEL {
        hand_over(policy)?;
    }
    turn_off_all_but(policy)?;
    if policy == KERNEL
        && let Some(attached) = Attached::now()
    {
        // No unit of ours started it.
        stop(
            &attached
                .ours()
                .ok_or_else(|| claim::already_running(&attached))?,
        )?;
    }
    if systemctl(&["is-enabled", UPSTREAM]).is_ok_and(|state| state.trim() == "enabled") {
        warn!("{UPSTREAM} is enabled, and may win at the next boot; disable it");
    }
    let name = Attached::now().map_or("the kernel's scheduler".into(), |now| now.describe());
    output::to_stdout(&format!("{name} runs, now and after a reboot\n"))?;
    Ok(Status::Success)
}

/// Returns once `program` has detached and its process has ended.
pub fn stop(program: &str) -> Result<()> {
    let ((), session) = client(program).open(&Request::Stop {})?;
    Ok(session.close()?)
}

fn no_such(policy: &str) -> anyhow::Error {
    invalid(format!(
        "no policy {policy:?} is installed; `scx-classics use --help` lists them"
    ))
}

/// Starts and enables the unit of `policy`, or leaves everything as it was.
fn hand_over(policy: &str) -> Result<()> {
    let unit = systemd::unit(policy);
    check(policy, &unit)?;
    if let Some(foreign) = Attached::now().filter(|attached| attached.ours().is_none())
        && systemctl(&["is-active", UPSTREAM]).is_err()
    {
        return Err(claim::already_running(&foreign));
    }
    let was_enabled = systemd::enabled_policies().iter().any(|p| p == policy);
    systemctl(&["enable", &unit])?;
    // Its limit on starts is for a scheduler that keeps failing, not for an operator.
    let _ = systemctl(&["reset-failed", &unit]);
    systemctl(&["start", &unit]).map(drop).map_err(|error| {
        // Otherwise it would try again.
        let _ = systemctl(&["stop", &unit]);
        let _ = systemctl(&["reset-failed", &unit]);
        if !was_enabled {
            let _ = systemctl(&["disable", &unit]);
        }
        error.context(format!(
            "scx_{policy} did not start, and `journalctl -u {unit}` says why"
        ))
    })
}

/// Tries the unit's command line here, where the operator sees what is wrong with it.
fn check(policy: &str, unit: &str) -> Result<()> {
    let line = systemd::command_line(unit)?.unwrap_or_default();
    let (program, args) = line
        .split_first()
        .with_context(|| format!("{unit} is not installed"))?;
    if !Path::new(program).exists() {
        return Err(no_such(policy));
    }
    // A drop-in may have put a wrapper or variables of its own there.
    if !marker::is_on(program.as_ref()) || args.iter().any(|arg| arg.contains('$')) {
        return Ok(());
    }
    let mut args = args.to_vec();
    // The unit makes the file as it starts.
    if let Some(at) = args
        .windows(2)
        .position(|w| w[0] == "--config" && !Path::new(&w[1]).exists())
    {
        args.drain(at..at + 2);
    }
    let mut check = process::Command::new(program);
    let ended = check
        .arg("check")
        .args(args)
        .stdout(Stdio::null())
        .status()?;
    let status = match ended.code() {
        Some(0) => return Ok(()),
        Some(2) => Status::Invalid,
        Some(5) => Status::Unsupported,
        _ => Status::Failed,
    };
    Err(status.because(format!(
        "scx_{policy} would not load, so nothing was changed"
    )))
}

fn turn_off_all_but(policy: &str) -> Result<()> {
    let others = |all: Vec<String>| {
        all.into_iter()
            .filter(|p| p != policy)
            .map(|p| systemd::unit(&p))
    };
    for unit in others(systemd::enabled_policies()) {
        systemctl(&["disable", &unit])?;
    }
    for unit in others(systemd::known_policies()?) {
        systemctl(&["stop", &unit])?;
        let _ = systemctl(&["reset-failed", &unit]);
    }
    Ok(())
}
