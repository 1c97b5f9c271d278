//! The scheduler that ran before the experiment: how to stop it, and how to bring it back.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::classics::{self, Tuning};
use super::holder::Holder;
use super::launch::{Launch, Program};
use super::loader::terminate;
use crate::host::{self, SchedExt};
use crate::job::{output_of, wait_until};

/// Lets `--resume` restore the scheduler after a crash. It is under /run because a reboot makes it
/// moot, and apart from the results because an environment can hold secrets.
pub const NOTE: &str = "/run/scx_ab/displaced.json";
/// Longer than systemd's own patience with a unit.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub struct Incumbent {
    pub ops: String,
    pub experiment: String,
    /// Where the experiment's results are.
    #[serde(default)]
    pub dir: PathBuf,
    pid: i32,
    program: PathBuf,
    starter: Starter,
    tuning: Option<Tuning>,
}

#[derive(Serialize, Deserialize)]
enum Starter {
    /// How its process was started is known unless another user runs it.
    Systemd {
        unit: String,
        launch: Option<Launch>,
    },
    Process(Launch),
}

fn systemctl(args: &[&str]) -> Result<String> {
    let mut command = Command::new("systemctl");
    command.args(args);
    output_of(command, TIMEOUT).with_context(|| format!("systemctl {}", args.join(" ")))
}

/// The unit whose job it is to run `holder`, as opposed to one it happens to be in, like sshd's.
fn unit_of(holder: &Holder) -> Result<Option<String>> {
    let cgroup = holder.cgroup().unwrap_or_default();
    let Some(unit) = cgroup.rsplit('/').find(|name| name.ends_with(".service")) else {
        return Ok(None);
    };
    ensure!(
        unit != "scx_loader.service",
        "scx_loader would forget its settings; use `scxctl stop`"
    );
    if !host::path("/run/systemd/system").exists() {
        return Ok(None);
    }
    let properties = systemctl(&["show", "--property=MainPID,Transient", "--", unit])?;
    let has = |property: String| properties.lines().any(|line| line == property);
    if has(format!("MainPID={}", holder.pid)) || unit.starts_with("scx") {
        ensure!(
            !has("Transient=yes".into()),
            "{unit} is transient, and could not be started again"
        );
        return Ok(Some(unit.into()));
    }
    let supervised = holder
        .status()
        .is_ok_and(|status| has(format!("MainPID={}", status.ppid)));
    ensure!(
        !supervised,
        "the main process of {unit} started it, and might start it again"
    );
    Ok(None)
}

impl Incumbent {
    /// Fails, having changed nothing, unless the scheduler could be brought back as it is.
    pub fn identify(running: &SchedExt, experiment: &str, dir: &Path) -> Result<Self> {
        ensure!(running.is_enabled(), "it is {}", running.state);
        let holder = Holder::find().context("no visible process holds it")?;
        let program = fs::read_link(holder.dir.join("exe"))?;
        ensure!(
            program.is_file(),
            "its program has been replaced or deleted since it started"
        );
        let starter = match unit_of(&holder)? {
            Some(unit) => Starter::Systemd {
                unit,
                launch: Launch::of(&holder).ok(),
            },
            None => Starter::Process(Launch::of(&holder)?),
        };
        let tuning = classics::is_one(running.name())
            .then(Tuning::save)
            .transpose()?;
        Ok(Self {
            ops: running.name().into(),
            experiment: experiment.into(),
            dir: dir.into(),
            pid: holder.pid,
            program,
            starter,
            tuning,
        })
    }

    /// The scheduler as an arm runs it. If it is one of ours, this tries the way back: its files
    /// may have been edited since it read them.
    pub fn program(&self, timeout: Duration) -> Result<Option<Program>> {
        let launch = match &self.starter {
            Starter::Systemd { launch, .. } => launch.as_ref(),
            Starter::Process(launch) => Some(launch),
        };
        let Some(launch) = launch else {
            return Ok(None);
        };
        let args = launch.arguments.iter().skip(1);
        let args: Vec<String> = args.map(|arg| arg.to_string_lossy().into()).collect();
        let check = classics::is_program_of_one(&self.program)
            .then(|| classics::check(launch.command(&self.program), &args, timeout));
        Ok(Some(Program {
            check: check.transpose().context("it would not load again")?,
            path: self.program.clone(),
            args,
            launch: Some(launch.clone()),
            tuning: self.tuning.clone(),
        }))
    }

    /// The scheduler that an experiment stopped and has not brought back, unless another runs.
    pub fn left_behind() -> Option<Self> {
        let note = fs::read(host::path(NOTE)).ok()?;
        serde_json::from_slice(&note)
            .ok()
            .filter(|_| SchedExt::read().is_disabled())
    }

    pub fn stop(&self) -> Result<()> {
        let note = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(host::path(NOTE));
        serde_json::to_writer(note.context(NOTE)?, self).context(NOTE)?;
        match &self.starter {
            Starter::Systemd { unit, .. } => drop(systemctl(&["stop", "--", unit])?),
            Starter::Process(_) => {
                // A process that has ended but is not yet reaped has no program any more.
                let exe = host::path(&format!("/proc/{}/exe", self.pid));
                terminate(self.pid, || !exe.exists());
            }
        }
        ensure!(
            wait_until(TIMEOUT, || SchedExt::read().is_disabled()),
            "{} does not stop",
            self.ops
        );
        Ok(())
    }

    /// Its output goes to a log in `dir` if its own has no file to return to.
    pub fn restore(&self, dir: &Path) -> Result<()> {
        let spare_log = &dir.join("restored.log");
        if SchedExt::read().is_disabled() {
            let mut child = match &self.starter {
                Starter::Systemd { unit, .. } => {
                    // Otherwise a few short experiments in a row would run into its start limit.
                    let _ = systemctl(&["reset-failed", "--", unit]);
                    systemctl(&["start", "--", unit]).map(|_| None)?
                }
                Starter::Process(process) => Some(process.start(&self.program, spare_log)?),
            };
            let mut failed = || {
                child
                    .as_mut()
                    .is_some_and(|c| c.try_wait().is_ok_and(|s| s.is_some_and(|s| !s.success())))
            };
            wait_until(TIMEOUT, || SchedExt::read().is_enabled() || failed());
        }
        match SchedExt::read().ops {
            Some(ops) if ops == self.ops => {}
            Some(other) => bail!("{other} is attached in its place"),
            None => bail!("it did not attach; the kernel's own scheduler is running"),
        }
        if let Some(tuning) = &self.tuning {
            tuning
                .restore()
                .context("it runs, but without its live changes")?;
        }
        let _ = fs::remove_file(host::path(NOTE));
        Ok(())
    }
}
