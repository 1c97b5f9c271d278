//! Starting a scheduler: as an arm says, or as a running process was started.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use procfs_core::FromRead;
use procfs_core::process::Stat;
use serde::{Deserialize, Serialize};

use super::classics::Tuning;
use super::holder::Holder;
use crate::sys::{self, Heritage};
use crate::{host, results};

/// By these a service talks to systemd, which is not listening to a process that we start.
const SYSTEMD_VARIABLES: [&str; 4] = ["NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_", "JOURNAL_STREAM"];

/// An arm's command line, ready to run.
#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    /// What its `check` found, if it is a scheduler that has one.
    pub check: Option<Vec<String>>,
    /// For `current`: how it was started, and the live settings that it had.
    pub launch: Option<Launch>,
    pub tuning: Option<Tuning>,
}

impl Program {
    pub fn command(&self) -> Command {
        let launched = self
            .launch
            .as_ref()
            .map(|launch| launch.command(&self.path));
        let mut command = launched.unwrap_or_else(|| Command::new(&self.path));
        command.args(&self.args);
        command
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    /// The program's name comes first.
    pub arguments: Vec<OsString>,
    environment: Vec<OsString>,
    working_dir: PathBuf,
    cgroup: Option<String>,
    /// Where its standard output and error went, if to files.
    logs: [Option<PathBuf>; 2],
    #[serde(default)]
    heritage: Heritage,
}

impl Launch {
    pub fn of(holder: &Holder) -> Result<Self> {
        let status = holder.status()?;
        // Starting another user's command line and environment would hand them our privileges.
        ensure!(status.ruid == sys::effective_uid(), "another user runs it");
        let arguments = holder.strings("cmdline")?;
        let log = |fd| {
            fs::read_link(holder.dir.join(fd))
                .ok()
                .filter(|path| path.is_absolute() && path.is_file())
        };
        Ok(Self {
            arguments,
            environment: holder.strings("environ")?,
            working_dir: fs::read_link(holder.dir.join("cwd"))?,
            cgroup: holder.cgroup(),
            logs: [log("fd/1"), log("fd/2")],
            heritage: Heritage::of(&status, &Stat::from_file(holder.dir.join("stat"))?),
        })
    }

    /// `program` with all of the process's surroundings, and none of its arguments yet.
    pub fn command(&self, program: &Path) -> Command {
        let is_systemds = |variable: &[u8]| {
            SYSTEMD_VARIABLES
                .iter()
                .any(|name| variable.starts_with(name.as_bytes()))
        };
        let variables = self.environment.iter().map(|variable| variable.as_bytes());
        let variables = variables
            .filter(|v| !is_systemds(v))
            .filter_map(|variable| {
                let mut parts = variable
                    .splitn(2, |&byte| byte == b'=')
                    .map(OsStr::from_bytes);
                parts.next().zip(parts.next())
            });
        let mut command = Command::new(program);
        command.env_clear().envs(variables);
        if let Some(name) = self.arguments.first() {
            command.arg0(name);
        }
        let exists = self.working_dir.is_dir();
        command.current_dir(if exists {
            &self.working_dir
        } else {
            Path::new("/")
        });
        self.heritage.bequeath(&mut command);
        command
    }

    /// Starts it for good. Its output goes to `spare_log` if its own has no file to return to.
    pub fn start(&self, program: &Path, spare_log: &Path) -> Result<Child> {
        // A full disk must not keep the scheduler from coming back.
        let [stdout, stderr] = self.logs.each_ref().map(|log| {
            let file = results::open_log(log.as_deref().unwrap_or(spare_log));
            file.map_or(Stdio::null(), Stdio::from)
        });
        let mut command = self.command(program);
        command.args(self.arguments.iter().skip(1));
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        let procs = self.cgroup.as_ref().and_then(|cgroup| {
            let procs = host::path(&format!("{}{cgroup}/cgroup.procs", host::CGROUPS));
            File::options().write(true).open(procs).ok()
        });
        sys::set_free(&mut command, procs);
        command
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))
    }
}
