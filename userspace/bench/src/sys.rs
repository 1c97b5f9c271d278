//! System calls and kernel files, with errors that say what was tried.

use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

/// The highest number of CPUs that Linux can be configured for.
const MAX_CPUS: usize = 8192;
type CpuMask = [u64; MAX_CPUS / 64];

/// Reads a text file, without the white space around it.
pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let text = fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
    Ok(text.trim().to_owned())
}

/// Writes a value to a file.
pub fn write(path: impl AsRef<Path>, value: impl Display) -> Result<()> {
    let (path, value) = (path.as_ref(), value.to_string());
    fs::write(path, &value).with_context(|| format!("writing {value:?} to {}", path.display()))
}

/// Turns a system call's -1 into its error.
pub(crate) fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// The number after `key` in a file with a `key value` or `key : value` on each line.
pub(crate) fn field(text: &str, key: &str) -> Result<u64> {
    text.lines()
        .find(|line| line.split_whitespace().next() == Some(key))
        .and_then(|line| line.split_whitespace().last()?.parse().ok())
        .with_context(|| format!("the kernel does not report {key}"))
}

/// The CPUs on which the calling thread may run.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let mut mask: CpuMask = [0; _];
    // SAFETY: the kernel writes at most the size given.
    checked(unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) })?;
    Ok((0..MAX_CPUS)
        .filter(|cpu| mask[cpu / 64] >> (cpu % 64) & 1 == 1)
        .collect())
}

pub(crate) fn set_affinity(pid: libc::pid_t, cpus: &[usize]) -> Result<()> {
    let mut mask: CpuMask = [0; _];
    for &cpu in cpus {
        ensure!(cpu < MAX_CPUS, "there is no CPU {cpu}");
        mask[cpu / 64] |= 1 << (cpu % 64);
    }
    // SAFETY: the kernel reads at most the size given.
    checked(unsafe { libc::sched_setaffinity(pid, size_of_val(&mask), mask.as_ptr().cast()) })
        .with_context(|| format!("binding a task to CPUs {cpus:?}"))?;
    Ok(())
}

/// How often the calling thread has left its CPU. Does not make the scheduler look at its slice.
pub(crate) fn own_switches() -> i64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| {
        usage.voluntary_context_switches() + usage.involuntary_context_switches()
    })
}

/// Makes a task a real-time one of the lowest priority, if it may be.
pub(crate) fn outrank_normal_tasks(pid: libc::pid_t) {
    // SAFETY: the kernel only reads the parameters.
    unsafe {
        libc::sched_setscheduler(
            pid,
            libc::SCHED_FIFO,
            &libc::sched_param { sched_priority: 1 },
        )
    };
}

/// futex(2), for the operations that take one value and no time-out.
pub(crate) fn futex(word: &AtomicU32, operation: libc::c_int, value: u32) {
    // SAFETY: the word is valid, and there is no time-out to read.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, 0usize) };
}

/// Runs `body` in a new process, which exits with 0 if it succeeds.
///
/// The child has only the calling thread, so `body` must not wait for a lock that another thread
/// of the parent may hold. The allocator is safe: the C library resets its locks.
pub(crate) fn fork(body: impl FnOnce() -> Result<()>) -> Result<libc::pid_t> {
    // SAFETY: the child runs `body` under the contract above, and leaves without unwinding.
    let pid = checked(unsafe { libc::fork() }).context("starting a process")?;
    if pid != 0 {
        return Ok(pid as libc::pid_t);
    }
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
    if let Ok(Err(error)) = &outcome {
        let line = format!("a workload failed: {error:#}\n");
        // SAFETY: writes the string's own bytes. `eprintln!` would take a lock.
        unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    }
    // SAFETY: ends the process without running the parent's destructors.
    unsafe { libc::_exit(if matches!(outcome, Ok(Ok(()))) { 0 } else { 1 }) }
}

/// Whether a child has ended, and if so whether it succeeded. `flags` are those of waitid(2).
pub(crate) fn wait(pid: libc::pid_t, flags: WaitPidFlag) -> Result<Option<bool>> {
    loop {
        return match waitid(Id::Pid(Pid::from_raw(pid)), WaitPidFlag::WEXITED | flags) {
            Err(Errno::EINTR) => continue,
            Err(error) => Err(error).with_context(|| format!("waiting for process {pid}")),
            Ok(WaitStatus::StillAlive) => Ok(None),
            Ok(status) => Ok(Some(matches!(status, WaitStatus::Exited(_, 0)))),
        };
    }
}
