//! The scheduler that ran before the experiment: how to stop it, and how to bring it back.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::classics::{self, Tuning};
use super::holder::Holder;
use super::loader::terminate;
use crate::host::{self, SchedExt};
use crate::job::{Job, wait_until};
use crate::sys;

/// Lets `--resume` restore the scheduler after a crash. It is under /run because a reboot makes it
/// moot, and apart from the results because an environment can hold secrets.
const NOTE: &str = "/run/scx_ab/displaced.json";
/// Longer than systemd's own patience with a unit.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub struct Incumbent {
    pub ops: String,
    experiment: String,
    pid: i32,
    program: PathBuf,
    starter: Starter,
    tuning: Option<Tuning>,
}

#[derive(Serialize, Deserialize)]
enum Starter {
    Systemd { unit: String },
    Process(Process),
}

#[derive(Serialize, Deserialize)]
struct Process {
    arguments: Vec<OsString>,
    environment: Vec<OsString>,
    working_dir: PathBuf,
    cgroup: Option<String>,
    /// Where its standard output and error went, if to files.
    logs: [Option<PathBuf>; 2],
}

fn systemctl(args: &[&str]) -> Result<String> {
    let mut command = Command::new("systemctl");
    command.args(args);
    let job = Job::command(command, TIMEOUT, |output| Ok(output.success()?.stdout));
    job.wait()
        .with_context(|| format!("systemctl {}", args.join(" ")))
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
        .status("PPid")
        .is_some_and(|parent| has(format!("MainPID={parent}")));
    ensure!(
        !supervised,
        "the main process of {unit} started it, and might start it again"
    );
    Ok(None)
}

impl Process {
    fn describe(holder: &Holder) -> Result<Self> {
        // Starting another user's command line and environment would hand them our privileges.
        ensure!(
            holder.status("Uid") == Some(sys::effective_uid()),
            "another user runs it"
        );
        let log = |fd| {
            fs::read_link(holder.dir.join(fd))
                .ok()
                .filter(|path| path.is_absolute() && path.is_file())
        };
        Ok(Self {
            arguments: holder.strings("cmdline")?,
            environment: holder.strings("environ")?,
            working_dir: fs::read_link(holder.dir.join("cwd"))?,
            cgroup: holder.cgroup(),
            logs: [log("fd/1"), log("fd/2")],
        })
    }

    fn start(&self, program: &Path, spare_log: &Path) -> Result<std::process::Child> {
        let (name, arguments) = self
            .arguments
            .split_first()
            .context("it had no command line")?;
        let variables = self.environment.iter().filter_map(|variable| {
            let mut parts = variable
                .as_bytes()
                .splitn(2, |&byte| byte == b'=')
                .map(std::ffi::OsStr::from_bytes);
            parts.next().zip(parts.next())
        });
        // A full disk must not keep the scheduler from coming back.
        let [stdout, stderr] = self.logs.each_ref().map(|log| {
            let file = OpenOptions::new()
                .append(true)
                .create(true)
                .open(log.as_deref().unwrap_or(spare_log));
            file.map_or(Stdio::null(), Stdio::from)
        });
        let mut command = Command::new(program);
        command
            .arg0(name)
            .args(arguments)
            .env_clear()
            .envs(variables);
        command.current_dir(if self.working_dir.is_dir() {
            &self.working_dir
        } else {
            Path::new("/")
        });
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        let procs = self
            .cgroup
            .as_ref()
            .map(|cgroup| host::path(&format!("{}{cgroup}/cgroup.procs", host::CGROUPS)));
        sys::set_free(
            &mut command,
            procs.and_then(|procs| File::options().write(true).open(procs).ok()),
        );
        command
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))
    }
}

impl Incumbent {
    /// Fails, having changed nothing, unless the scheduler could be brought back as it is.
    pub fn identify(running: &SchedExt, experiment: &str) -> Result<Self> {
        ensure!(running.is_enabled(), "it is {}", running.state);
        let holder = Holder::find().context("no visible process holds it")?;
        let program = fs::read_link(holder.dir.join("exe"))?;
        ensure!(
            program.is_file(),
            "its program has been replaced or deleted since it started"
        );
        let starter = match unit_of(&holder)? {
            Some(unit) => Starter::Systemd { unit },
            None => Starter::Process(Process::describe(&holder)?),
        };
        let tuning = classics::is_one(running.name())
            .then(Tuning::save)
            .transpose()?;
        Ok(Self {
            ops: running.name().into(),
            experiment: experiment.into(),
            pid: holder.pid,
            program,
            starter,
            tuning,
        })
    }

    /// The scheduler that a crash of this experiment left stopped.
    pub fn left_behind(experiment: &str) -> Option<Self> {
        let note: Self = serde_json::from_slice(&fs::read(host::path(NOTE)).ok()?).ok()?;
        (note.experiment == experiment).then_some(note)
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
            Starter::Systemd { unit } => drop(systemctl(&["stop", "--", unit])?),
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

    /// Its output goes to `spare_log` if its own has no file to return to.
    pub fn restore(&self, spare_log: &Path) -> Result<()> {
        if SchedExt::read().is_disabled() {
            let mut child = match &self.starter {
                Starter::Systemd { unit } => {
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
