//! Attaches the hook that parks a throttled task as it leaves a system call: see
//! `include/features/quota/syscall_exit.h`. The hook slows every system call, so it is on only while BPF asks.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;
use std::{ptr, thread};

use anyhow::Result;
use libbpf_rs::libbpf_sys::bpf_raw_tracepoint_open;
use libbpf_rs::{MapHandle, Object, RingBufferBuilder};
use log::{debug, warn};

use crate::sys;

pub const PROGRAM: &str = "classic_syscall_exit";

/// How long the hook stays after the last request.
const LINGER: Duration = Duration::from_secs(60);

/// Dropping this ends the service, and detaches the hook.
pub struct Service {
    running: Option<(PipeWriter, thread::JoinHandle<()>)>,
}

impl Drop for Service {
    /// Waits, so that the hook never runs under the next scheduler.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// `None` on a kernel without the tracepoint.
pub fn start(object: &Object) -> Result<Option<Service>> {
    let mut programs = object.progs();
    let Some(program) = programs.find(|program| program.name() == PROGRAM && program.autoload())
    else {
        return Ok(None);
    };
    let program = program.as_fd().try_clone_to_owned()?;
    let requests = super::map(object, "exit_hook_requests")?;
    let (stopped, stop) = io::pipe()?;
    let thread = thread::Builder::new()
        .name("exit-hook".into())
        .spawn(move || {
            if let Err(error) = serve(&program, &requests, &stopped) {
                warn!("throttled tasks may be parked inside system calls: {error:#}");
            }
        })?;
    let running = Some((stop, thread));
    Ok(Some(Service { running }))
}

fn serve(program: &OwnedFd, requests: &MapHandle, stopped: &PipeReader) -> Result<()> {
    // A request must be answered within the task's grace. Without the privilege it may be late.
    sys::outrank_normal_tasks();
    // Growing a threaded process's table of files waits for RCU, so have that done now.
    // SAFETY: no pointers. A failed call gives -1, which closes nothing.
    unsafe { libc::close(libc::fcntl(program.as_raw_fd(), libc::F_DUPFD_CLOEXEC, 511)) };
    let mut builder = RingBufferBuilder::new();
    builder.add(requests, |_| 0)?;
    let (ring, mut link) = (builder.build()?, None);
    loop {
        let timeout = link.as_ref().map(|_| LINGER);
        match sys::wait_readable(&[requests.as_fd(), stopped.as_fd()], timeout)[..] {
            [_, true] => return Ok(()),
            [true, _] => {
                ring.consume()?;
                link = Some(link.map_or_else(|| attach(program), Ok)?);
            }
            _ => link = None,
        }
    }
}

fn attach(program: &OwnedFd) -> io::Result<OwnedFd> {
    debug!("hooking the exits of system calls, for a throttled task that stays in the kernel");
    // SAFETY: a program that names its tracepoint in BTF takes no name here.
    match unsafe { bpf_raw_tracepoint_open(ptr::null(), program.as_raw_fd()) } {
        // SAFETY: the descriptor is new, and nothing else owns it.
        link @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(link) }),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
