//! Finding and running other people's programs, and reading what they print.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::experiments::Setup;
use crate::{Tasks, secs, task, wait_until};

/// Looks on the PATH, then beside this program, then where Debian keeps nginx and PostgreSQL.
pub fn find_program(name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(PathBuf::from(name)).filter(|path| path.is_file());
    }
    let beside = env::current_exe()
        .ok()
        .and_then(|own| Some(own.parent()?.to_owned()));
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path)
        .chain(beside)
        .chain(["/usr/sbin".into()])
        .chain(versions.map(|entry| entry.path().join("bin")));
    folders
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// `args` are words without spaces.
pub fn command(name: &str, args: &str) -> Result<Command> {
    let mut command =
        Command::new(find_program(name).with_context(|| format!("{name} is missing"))?);
    command
        .args(args.split_whitespace())
        .stdin(Stdio::null())
        .env("LC_ALL", "C");
    Ok(command)
}

/// All that a command printed, if it succeeded.
pub fn output(command: &mut Command) -> Result<String> {
    let ended = command
        .output()
        .with_context(|| format!("running {command:?}"))?;
    text_of(command, ended)
}

fn text_of(command: &Command, ended: Output) -> Result<String> {
    let text = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    ensure!(
        ended.status.success(),
        "{command:?} ended with {}: {}",
        ended.status,
        text.trim()
    );
    Ok(text)
}

/// Starts a client, and runs `meanwhile` once it has that many connections. Then ends the client
/// with `signal`, and returns all that it printed.
pub fn run_connected<T>(
    client: &mut Command,
    connections: usize,
    signal: Signal,
    meanwhile: impl FnOnce() -> T,
) -> Result<(String, T)> {
    let mut child = client
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("running {client:?}"))?;
    let files = format!("/proc/{}/fd", child.id());
    let is_socket = |file: &fs::DirEntry| {
        fs::read_link(file.path())
            .is_ok_and(|target| target.to_string_lossy().starts_with("socket:"))
    };
    let connected = wait_until("a client to connect", secs(60), || {
        let sockets = fs::read_dir(&files)
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_socket);
        Ok(sockets.count() >= connections || child.try_wait()?.is_some())
    });
    let result = connected.map(|_| meanwhile());
    let ran_on = child.try_wait()?.is_none();
    if ran_on {
        // SAFETY: no pointers. The child is not reaped, so the id is still its own.
        unsafe { libc::kill(child.id() as i32, signal as i32) };
    }
    let ended = child.wait_with_output()?;
    let text = text_of(client, ended)?;
    ensure!(ran_on, "{client:?} ended early: {text}");
    Ok((text, result?))
}

/// The number that follows each `key`; at least one.
pub fn numbers_after(text: &str, key: &str) -> Result<Vec<f64>> {
    let number = |rest: &str| rest.split_whitespace().next()?.parse().ok();
    let numbers = Vec::from_iter(text.split(key).skip(1).filter_map(number));
    ensure!(!numbers.is_empty(), "no number follows {key:?} in: {text}");
    Ok(numbers)
}

pub fn scratch_folder(setup: &Setup) -> Result<TempDir> {
    let made = tempfile::Builder::new()
        .prefix("scx_bench.")
        .tempdir_in(&setup.scratch);
    made.with_context(|| {
        format!(
            "making a folder in {}; choose another --scratch",
            setup.scratch.display()
        )
    })
}

/// A server, which is asked to end when this is dropped or when we die. Killing it would leave its
/// workers or its shared memory behind.
pub struct Daemon {
    task: Tasks,
    ending: Signal,
}

impl Daemon {
    pub fn start(ending: Signal, command: impl Fn() -> Result<Command>) -> Result<Self> {
        let member = server_user().map_or(task(), |user| task().uid(user));
        let task = member.spawn(|_| {
            set_pdeathsig(ending)?;
            Err(command()?.stdout(Stdio::null()).exec().into())
        })?;
        Ok(Self { task, ending })
    }

    pub fn await_ready(&self, name: &str, is_ready: impl Fn() -> bool) -> Result<()> {
        let ready = wait_until("it to be ready", secs(120), || {
            self.task.check_running().map(|()| is_ready())
        });
        ready.map(drop).with_context(|| format!("starting {name}"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.task.signal(self.ending as i32);
        let _ = wait_until("its end", secs(10), || {
            Ok(self.task.check_running().is_err())
        });
    }
}

/// Whom servers run as, in place of root.
pub fn server_user() -> Option<u32> {
    const NOBODY: u32 = 65534;
    // SAFETY: it takes nothing and cannot fail.
    (unsafe { libc::geteuid() } == 0).then_some(NOBODY)
}

/// A folder that belongs to a server, and that no other user can enter.
pub fn server_folder(setup: &Setup) -> Result<TempDir> {
    let folder = scratch_folder(setup)?;
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
    chown(&folder, server_user(), server_user())?;
    Ok(folder)
}
