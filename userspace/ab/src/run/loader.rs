//! An arm's process, from its start until the kernel has let go of its scheduler.

use std::env;
use std::fs::File;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use super::holder::Holder;
use super::stop::Stop;
use crate::host::SchedExt;
use crate::job::{self, wait_until};
use crate::report::words;
use crate::results::{self, Cause};
use crate::sys::{self, Tether};

/// Set in every arm's environment, so that even a process that has left its group can be found.
const MARK: &str = "SCX_AB_CONTROLLER";
/// How long a scheduler has to heed SIGINT.
const GRACE: Duration = Duration::from_secs(5);
/// The kernel's watchdog ejects a scheduler that starves its own exit within 45 s.
const DETACH_TIMEOUT: Duration = Duration::from_secs(60);

/// Asks a process, or with a negative `pid` a group, to end. Kills it if that does not make `gone` true.
pub fn terminate(pid: i32, mut gone: impl FnMut() -> bool) {
    sys::kill(pid, Signal::SIGINT);
    sys::kill(pid, Signal::SIGCONT);
    if !wait_until(GRACE, &mut gone) {
        sys::kill(pid, Signal::SIGKILL);
        // Even dying takes CPU time, which a bad scheduler may not grant.
        let _ = sys::set_realtime(pid.abs(), true);
        wait_until(DETACH_TIMEOUT, gone);
    }
}

/// Looks in PATH, then beside this program, since sudo resets PATH.
pub fn find_program(name: &str) -> Result<PathBuf> {
    let mut candidates = vec![PathBuf::from(name)];
    if !name.contains('/') {
        let beside = env::current_exe()
            .ok()
            .and_then(|exe| Some(exe.parent()?.to_owned()));
        let path = env::var_os("PATH").unwrap_or_default();
        candidates = env::split_paths(&path)
            .chain(beside)
            .map(|dir| dir.join(name))
            .collect();
    }
    let runnable = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0)
    };
    let found = candidates.into_iter().find(runnable);
    found.with_context(|| format!("there is no program `{name}`; an arm is `kernel`, `current` or a command line, run without a shell, after any /PATH=VALUE below /sys or /proc/sys"))
}

/// Dropping a loader kills it, and so does the death of this process.
pub struct Loader {
    /// Not reaped before `stop` is done with its id.
    child: Child,
    tether: Tether,
    log: PathBuf,
    log_start: u64,
    /// The state of sched_ext before the start, and after `await_attachment` with this scheduler.
    pub state: SchedExt,
}

impl Loader {
    pub fn start(command: Command, log: &Path) -> Result<Self, Stop> {
        let state = SchedExt::read();
        if !state.is_disabled() {
            return Err(Stop::intruder(&state));
        }
        Self::spawn(command, log, state)
    }

    /// Has another scheduler of this collection take over from this one. If it does not, both are
    /// stopped, and the result says whether they are gone.
    pub fn hand_over(
        mut self,
        mut command: Command,
        log: &Path,
        timeout: Duration,
    ) -> Result<Self, Result<()>> {
        command.arg("--replace");
        let undisturbed = SchedExt::read() == self.state;
        let next = undisturbed.then(|| Self::spawn(command, log, self.state.clone()));
        let Some(Ok(mut next)) = next else {
            return Err(self.stop().1);
        };
        if next.await_attachment(timeout).is_ok() && wait_until(GRACE, || self.has_exited()) {
            let _ = self.child.wait();
            return Ok(next);
        }
        next.tether.cut();
        let gone = self.stop().1;
        Err(next.stop().1.and(gone))
    }

    fn spawn(mut command: Command, log: &Path, state: SchedExt) -> Result<Self, Stop> {
        let mut prepare = || -> std::io::Result<_> {
            let file = results::open_log(log)?;
            let log_start = file.metadata()?.len();
            command
                .stdin(Stdio::null())
                .stdout(file.try_clone()?)
                .stderr(file);
            Ok((Tether::tie(&mut command)?, log_start))
        };
        let (tether, log_start) =
            prepare().with_context(|| format!("cannot open {}", log.display()))?;
        let child = command.env(MARK, std::process::id().to_string()).spawn();
        let child =
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self {
            child,
            tether,
            log: log.into(),
            log_start,
            state,
        })
    }

    pub fn await_attachment(&mut self, timeout: Duration) -> Result<(), Stop> {
        let attached = |now: &SchedExt| now.is_enabled() && now.enable_seq != self.state.enable_seq;
        wait_until(timeout, || {
            attached(&SchedExt::read()) || self.has_exited() || sys::stop_signal().is_some()
        });
        Stop::if_signalled()?;
        // Read afresh: the files change one by one, and may have been caught half way.
        let now = SchedExt::read();
        if self.has_exited() {
            Err(Stop::Failed(Cause::DidNotLoad, "it ended at once".into()))
        } else if attached(&now) {
            self.state = now;
            Ok(())
        } else {
            Err(Stop::Failed(
                Cause::DidNotLoad,
                format!("nothing attached within {}", words::duration(timeout)),
            ))
        }
    }

    pub fn has_exited(&self) -> bool {
        sys::has_exited(&self.child)
    }

    /// Returns how the process ended, in words, and whether its scheduler is gone.
    pub fn stop(mut self) -> (String, Result<()>) {
        terminate(-(self.child.id() as i32), || self.has_exited());
        // A wrapper can end before the scheduler that it started has tidied up.
        wait_until(GRACE, || SchedExt::read().is_disabled());
        self.tether.cut();
        let detached = self.confirm_detachment();
        let status = self.child.try_wait().ok().flatten();
        let mut epitaph = status.map_or("no exit".into(), |status| status.to_string());
        epitaph.extend(self.last_words().map(|line| format!("; it said `{line}`")));
        (format!("{epitaph}; see {}", self.log.display()), detached)
    }

    fn confirm_detachment(&self) -> Result<()> {
        let mark = format!("{MARK}={}", std::process::id());
        let gone = || {
            let now = SchedExt::read();
            if now.is_disabled() {
                return true;
            }
            let Some(holder) = Holder::find() else {
                return false;
            };
            let ours = holder
                .strings("environ")
                .is_ok_and(|vars| vars.iter().any(|var| *var == *mark));
            if ours {
                sys::kill(holder.pid, Signal::SIGKILL);
            }
            // Someone else's scheduler can attach only after ours has gone.
            !ours && now.enable_seq != self.state.enable_seq
        };
        ensure!(
            wait_until(DETACH_TIMEOUT, gone),
            "{} is still attached though its process is dead; write S to /proc/sysrq-trigger",
            SchedExt::read().name()
        );
        Ok(())
    }

    fn last_words(&self) -> Option<String> {
        let (file, mut tail) = (File::open(&self.log).ok()?, [0; 4096]);
        let from = file.metadata().ok()?.len().saturating_sub(4096);
        let length = file.read_at(&mut tail, from.max(self.log_start)).ok()?;
        job::last_line(&String::from_utf8_lossy(&tail[..length])).map(String::from)
    }
}
