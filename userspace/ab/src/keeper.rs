//! The process between `scx_ab` and each command of the user's, which sees that nothing outlives it.
//!
//! A process group is not enough: `timeout` and `setsid` leave theirs. Whatever they do, orphans
//! pass to the nearest subreaper, and that is the keeper. It is this program again, under another
//! name, and a process of its own so that it still does its job after `kill -9` of the controller.
//! Its standard input is a socket: a hang-up tells it to kill, and it answers with how the command ended.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, wait, waitpid};
use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::host;
use crate::sys::{self, Tether};

const NAME: &str = "scx_ab-keeper";

/// A keeper that will run `argv`, and takes its orders from the other end of `socket`.
pub fn command(argv: &[&str], socket: UnixStream) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).args(argv).process_group(0);
    command.stdin(OwnedFd::from(socket));
    command
}

/// How the command of a keeper that has exited ended, and how long it took.
pub fn outcome(mut socket: &UnixStream) -> Option<(ExitStatus, Duration)> {
    let mut answer = [0; 256];
    let length = socket.read(&mut answer).ok()?;
    let (status, took) = serde_json::from_slice(&answer[..length]).ok()?;
    Some((ExitStatus::from_raw(status), took))
}

/// The whole program, if this process is a keeper.
pub fn main() -> Option<ExitCode> {
    env::args_os().next().filter(|name| name == NAME)?;
    Some(keep().map_or_else(
        |why| {
            eprintln!("{why:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn keep() -> Result<()> {
    // A signal meant for every scx_ab reaches the controller too, which then hangs up.
    sys::catch_signals()?;
    prctl::set_child_subreaper(true)?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let program = env::args_os().nth(1).context("no command")?;
    let mut command = Command::new(&program);
    command.args(env::args_os().skip(2)).stdin(Stdio::null());
    let tether = Tether::tie(&mut command)?;
    let started = Instant::now();
    let child = command
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    thread::Builder::new().spawn(move || {
        let _ = io::stdin().read(&mut [0]);
        drop(tether);
    })?;

    let is_ours = |pid: nix::unistd::Pid| pid.as_raw() as u32 == child.id();
    let status = loop {
        match wait()? {
            WaitStatus::Exited(pid, code) if is_ours(pid) => break libc::W_EXITCODE(code, 0),
            WaitStatus::Signaled(pid, signal, _) if is_ours(pid) => break signal as i32,
            _ => {}
        }
    };
    let took = started.elapsed();
    kill_descendants();
    Ok(socket.write_all(&serde_json::to_vec(&(status, took))?)?)
}

/// Generation by generation, since only a child's id cannot pass to another process unseen.
fn kill_descendants() {
    while let Ok(reaped) = waitpid(None, Some(WaitPidFlag::WNOHANG)) {
        if reaped == WaitStatus::StillAlive {
            let all = host::entries(Path::new("/proc"));
            let stats = all.filter_map(|entry| Stat::from_file(entry.path().join("stat")).ok());
            for child in stats.filter(|stat| stat.ppid as u32 == process::id()) {
                sys::kill(child.pid, Signal::SIGKILL);
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}
