//! The system calls that the standard library lacks, in the shape that the loader needs.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::inotify::{self, AddWatchFlags, InitFlags, WatchDescriptor};
use nix::sys::signal::{SIGHUP, SIGINT, SIGTERM, SigSet};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::time::ClockId;

/// Locks `mutex` even if a thread panicked in it: one client's thread must not end the service.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a signal asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Stop,
    Reread,
}

/// SIGINT, SIGTERM and SIGHUP, taken synchronously.
pub struct Signals(SignalFd);

impl Signals {
    /// Blocks them. Call this before any thread starts, so that all inherit the mask.
    pub fn block() -> io::Result<Self> {
        let set = SigSet::from_iter([SIGINT, SIGTERM, SIGHUP]);
        set.thread_block()?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        Ok(Self(SignalFd::with_flags(&set, flags)?))
    }

    /// The next one that has arrived.
    pub fn take(&self) -> Option<Signal> {
        let hangup = self.0.read_signal().ok()??.ssi_signo == SIGHUP as u32;
        Some(if hangup { Signal::Reread } else { Signal::Stop })
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Wakes a thread that waits for it to be readable. No method blocks.
#[derive(Clone)]
pub struct Bell(Arc<(UnixStream, UnixStream)>);

impl Bell {
    pub fn new() -> io::Result<Self> {
        let ends = UnixStream::pair()?;
        ends.0.set_nonblocking(true)?;
        ends.1.set_nonblocking(true)?;
        Ok(Self(Arc::new(ends)))
    }

    pub fn ring(&self) {
        // If the socket is full, the thread is due to wake anyway.
        let _ = (&self.0.0).write(&[0]);
    }

    pub fn silence(&self) {
        let _ = io::copy(&mut &self.0.1, &mut io::sink());
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.1.as_fd()
    }
}

/// While this lives the calling thread has nice -20, if it may. Threads that it starts keep that.
pub struct Haste(i32);

impl Haste {
    pub fn start() -> Self {
        // SAFETY: no pointers. On Linux both calls concern the calling thread alone.
        unsafe {
            let before = libc::getpriority(libc::PRIO_PROCESS, 0);
            libc::setpriority(libc::PRIO_PROCESS, 0, -20);
            Self(before)
        }
    }
}

impl Drop for Haste {
    fn drop(&mut self) {
        // SAFETY: no pointers.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, self.0) };
    }
}

/// Returns once no CPU is on its way up or down. This barrier takes the hotplug lock, and
/// interrupts only processes that have asked for it.
pub fn wait_out_hotplug() {
    let command = libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED;
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) };
}

/// Sleeps until one of `fds` is readable or closed, or `timeout` passes. Says which are ready.
pub fn wait_readable(fds: &[BorrowedFd], timeout: Option<Duration>) -> Vec<bool> {
    let mut entries = Vec::from_iter(fds.iter().map(|&fd| PollFd::new(fd, PollFlags::POLLIN)));
    // A failure leaves none ready.
    let _ = ppoll(&mut entries, timeout.map(Into::into), None);
    entries.iter().map(|e| e.any() != Some(false)).collect()
}

/// Makes the calling thread a real-time one of the lowest priority, if it may be.
pub fn outrank_normal_tasks() {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the kernel only reads the parameters.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &lowest) };
}

/// The length of the kernel's tick, which is the resolution of its coarse clocks.
pub fn tick_ns() -> u64 {
    let resolution = ClockId::CLOCK_MONOTONIC_COARSE.res();
    resolution.map_or(4_000_000, |tick| tick.tv_nsec() as u64)
}

/// Returns freed memory to the kernel. Loading BPF leaves several megabytes of it.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Watches directories for entries that appear or go.
pub struct Inotify(pub inotify::Inotify);

impl Inotify {
    pub fn new() -> io::Result<Self> {
        let flags = InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC;
        Ok(Self(inotify::Inotify::init(flags)?))
    }

    /// Returns the same watch as before if `directory` is already watched.
    pub fn watch(&self, directory: &Path) -> io::Result<WatchDescriptor> {
        let events = AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE;
        Ok(self
            .0
            .add_watch(directory, events | AddWatchFlags::IN_ONLYDIR)?)
    }

    /// Forgets the events so far.
    pub fn clear(&self) {
        while self.0.read_events().is_ok() {}
    }
}
