//! System calls, in the shape in which this program needs them. All unsafe code but the probes' is here.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use libbpf_rs::libbpf_sys as perf;
use nix::sys::mman::{MlockAllFlags, mlockall};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{self, Signal};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::time::ClockId;
use nix::unistd::{self, Pid};
use procfs_core::FromRead;
use procfs_core::process::{Stat, Status};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGXFSZ};

const F_SETSIG: libc::c_int = 10;

static STOP_SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

pub fn effective_uid() -> u32 {
    unistd::geteuid().as_raw()
}

/// Turns the signals that would end this process into [`stop_signal`].
pub fn catch_signals() -> io::Result<()> {
    // Under nohup, a lost terminal is no reason to stop.
    let status = Status::from_file("/proc/self/status");
    let nohup = status.is_ok_and(|status| status.sigign >> (SIGHUP - 1) & 1 == 1);
    for signal in [SIGINT, SIGTERM, SIGQUIT, SIGHUP] {
        let slot = if signal == SIGHUP && nohup {
            Arc::default()
        } else {
            STOP_SIGNAL.clone()
        };
        signal_hook::flag::register_usize(signal, slot, signal as usize)?;
    }
    // Were SIGCHLD inherited as ignored, the kernel would reap children before their status is
    // read. Ctrl-Z would leave an arm running unguarded. A file size limit is a full disk like any
    // other. Unlike SIG_IGN, a handler is not inherited by the programs that we start.
    for signal in [SIGCHLD, SIGTSTP, SIGXFSZ] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    Ok(())
}

pub fn stop_signal() -> Option<i32> {
    Some(STOP_SIGNAL.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
}

/// Signals a process, or with a negative `pid` a group. One that is gone needs no signal.
pub fn kill(pid: i32, signal: Signal) {
    let _ = signal::kill(Pid::from_raw(pid), signal);
}

/// Whether a child has ended. It is not reaped, so its id cannot pass to another process.
pub fn has_exited(child: &Child) -> bool {
    let options = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::Pid(Pid::from_raw(child.id() as i32)), options) != Ok(WaitStatus::StillAlive)
}

/// Moves a thread (0 for this one) above every sched_ext policy, or back. What it starts
/// afterwards does not inherit that.
pub fn set_realtime(thread: i32, on: bool) -> io::Result<()> {
    let policy = if on {
        libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK
    } else {
        libc::SCHED_OTHER
    };
    let priority = libc::c_int::from(on);
    // SAFETY: the kernel's struct sched_param is one int, which outlives the call.
    let result = unsafe { libc::syscall(libc::SYS_sched_setscheduler, thread, policy, &priority) };
    check(result as libc::c_int).map(drop)
}

/// Keeps what is mapped now from being paged out, so that a rollback never waits for the disk.
pub fn lock_memory() -> io::Result<()> {
    Ok(mlockall(MlockAllFlags::MCL_CURRENT)?)
}

/// How long the machine has been suspended since it booted.
pub fn time_suspended() -> Duration {
    let [awake, total] = [ClockId::CLOCK_MONOTONIC, ClockId::CLOCK_BOOTTIME]
        .map(|clock| clock.now().map_or(Duration::ZERO, Duration::from));
    total.saturating_sub(awake)
}

/// What a process inherits besides its environment, and would otherwise inherit from us.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Heritage {
    umask: Option<u32>,
    nice: Option<i32>,
}

impl Heritage {
    pub fn of(status: &Status, stat: &Stat) -> Self {
        Self {
            umask: status.umask,
            nice: Some(stat.nice as i32),
        }
    }

    /// Running without one of them is better than not running.
    pub fn bequeath(&self, command: &mut Command) {
        let Self { umask, nice } = *self;
        let adopt = move || {
            // SAFETY: neither takes a pointer.
            unsafe {
                let _ = umask.map(|mask| libc::umask(mask));
                let _ = nice.map(|nice| libc::setpriority(libc::PRIO_PROCESS, 0, nice));
            }
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe { command.pre_exec(adopt) };
    }
}

/// Makes `command` outlive this process and its terminal, in the cgroup whose `cgroup.procs` is
/// given.
pub fn set_free(command: &mut Command, cgroup: Option<File>) {
    let detach = move || {
        if let Some(mut procs) = cgroup.as_ref() {
            // Running in the wrong cgroup is better than not running.
            let _ = procs.write(b"0");
        }
        Ok(unistd::setsid().map(drop)?)
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(detach) };
}

/// Kills a process group when dropped, or when this process dies in any way at all.
///
/// Both ends of a pipe are set to send SIGKILL to the group on input or hang-up, and only this
/// process holds them. Whichever the kernel closes first fires the other. A parent-death signal
/// would miss a scheduler that a wrapper script has forked, and a helper process can be killed too.
pub struct Tether {
    _reader: PipeReader,
    writer: PipeWriter,
}

impl Tether {
    /// `command` will start in a session of its own, out of reach of the terminal's Ctrl-C.
    pub fn tie(command: &mut Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let ends: [RawFd; 2] = [reader.as_raw_fd(), writer.as_raw_fd()];
        // The child does this itself, so there is no moment at which it runs untied.
        let tie = move || {
            // SAFETY: none of these takes a pointer.
            unsafe {
                let group = check(libc::setsid())?;
                for end in ends {
                    check(libc::fcntl(end, libc::F_SETOWN, -group))?;
                    check(libc::fcntl(end, F_SETSIG, libc::SIGKILL))?;
                    check(libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC))?;
                }
                // A shell starts background jobs with SIGINT ignored, and that is inherited.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
            }
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe { command.pre_exec(tie) };
        Ok(Self {
            _reader: reader,
            writer,
        })
    }

    /// Kills the group now.
    pub fn cut(&self) {
        let _ = (&self.writer).write(&[0]);
    }
}

/// Makes room for `more` open files, as far as the hard limit allows.
pub fn allow_more_files(more: u64) {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(
            Resource::RLIMIT_NOFILE,
            soft.saturating_add(more).min(hard),
            hard,
        );
    }
}

/// Opens a perf counter of everything that runs on `cpu`. Reading it gives three 64-bit numbers:
/// the count, the time it was enabled, and the time it had the hardware.
pub fn open_counter(kind: u32, event: u32, cpu: u32) -> io::Result<File> {
    let attributes = perf::perf_event_attr {
        type_: kind,
        size: size_of::<perf::perf_event_attr>() as u32,
        config: event.into(),
        read_format: (perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING)
            .into(),
        ..Default::default()
    };
    let flags = libc::c_ulong::from(perf::PERF_FLAG_FD_CLOEXEC);
    // SAFETY: `attributes` outlives the call, and a descriptor that it returns is ours alone.
    unsafe {
        let fd = libc::syscall(libc::SYS_perf_event_open, &attributes, -1, cpu, -1, flags);
        Ok(File::from_raw_fd(check(fd as libc::c_int)?))
    }
}
