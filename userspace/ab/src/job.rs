//! Work that might hang, kept off the thread that guards the host.

use std::io::Read;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, anyhow, ensure};

use crate::sys::Tether;

/// How much of the end of a command's output is kept.
const OUTPUT_BYTES: usize = 1 << 20;

/// The error of a job that overran.
#[derive(Debug)]
pub struct TimedOut(pub Duration);

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "no answer within {}", humantime::format_duration(self.0))
    }
}

impl std::error::Error for TimedOut {}

/// A result on its way. Dropping the job kills the processes that it started.
pub struct Job<T> {
    result: Receiver<Result<T>>,
    timeout: Duration,
    started: Instant,
    tether: Option<Arc<Tether>>,
}

impl<T: Send + 'static> Job<T> {
    pub fn start(timeout: Duration, work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let (sender, result) = mpsc::channel();
        // If no thread can be made, the sender goes with the closure and `poll` reports that.
        let _ = thread::Builder::new().spawn(move || drop(sender.send(work())));
        Self {
            result,
            timeout,
            started: Instant::now(),
            tether: None,
        }
    }

    /// Runs `command` and hands what it printed to `interpret`.
    pub fn command(
        mut command: Command,
        timeout: Duration,
        interpret: impl FnOnce(Output) -> Result<T> + Send + 'static,
    ) -> Self {
        let tether = Tether::tie(&mut command).map(Arc::new);
        let ours = tether.as_ref().ok().cloned();
        let mut job = Self::start(timeout, move || interpret(run(command, &*tether?)?));
        job.tether = ours;
        job
    }

    /// Runs a command line of the user's.
    pub fn shell(
        script: &str,
        timeout: Duration,
        interpret: impl FnOnce(Output) -> Result<T> + Send + 'static,
    ) -> Self {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]);
        Self::command(command, timeout, interpret)
    }

    /// Waits at most `patience`. A job that has overrun its timeout yields an error.
    pub fn poll(&self, patience: Duration) -> Option<Result<T>> {
        match self.result.recv_timeout(patience) {
            Ok(result) => Some(result),
            Err(RecvTimeoutError::Disconnected) => Some(Err(anyhow!("cannot start a thread"))),
            Err(RecvTimeoutError::Timeout) => {
                (self.started.elapsed() >= self.timeout).then(|| Err(TimedOut(self.timeout).into()))
            }
        }
    }

    /// For when nothing needs watching meanwhile.
    pub fn wait(self) -> Result<T> {
        loop {
            if let Some(result) = self.poll(self.timeout) {
                return result;
            }
        }
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        if let Some(tether) = &self.tether {
            tether.cut();
        }
    }
}

/// Polls until `done`, or returns false after `timeout`.
pub fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !done() {
        if started.elapsed() >= timeout {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

/// What a finished command left.
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    stderr: String,
    pub took: Duration,
}

impl Output {
    /// Fails with the command's last words unless it succeeded.
    pub fn success(self) -> Result<Self> {
        // A complaint about usage comes first, and is followed by general advice.
        let complaint = self.stderr.lines().find(|line| line.starts_with("error:"));
        let said = last_line(complaint.unwrap_or(&self.stderr))
            .map(|line| format!(": {line}"))
            .unwrap_or_default();
        ensure!(self.status.success(), "it ended with {}{said}", self.status);
        Ok(self)
    }
}

/// The last line that is not blank, cut to a length fit for a message.
pub fn last_line(text: &str) -> Option<&str> {
    let line = text.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    Some(&line[..line.floor_char_boundary(300)])
}

fn run(mut command: Command, tether: &Tether) -> Result<Output> {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let started = Instant::now();
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let stdout = thread::Builder::new().spawn(|| stdout.map(tail))?;
    let stderr = thread::Builder::new().spawn(|| stderr.map(tail))?;
    let status = child.wait()?;
    let took = started.elapsed();
    // What it left in the background would hold the pipes open, and run on into the next period.
    tether.cut();
    let [stdout, stderr] =
        [stdout, stderr].map(|reader| reader.join().ok().flatten().unwrap_or_default());
    Ok(Output {
        status,
        stdout,
        stderr,
        took,
    })
}

fn tail(mut pipe: impl Read) -> String {
    let mut kept = Vec::new();
    while pipe
        .by_ref()
        .take(OUTPUT_BYTES as u64)
        .read_to_end(&mut kept)
        .is_ok_and(|n| n > 0)
    {
        kept.drain(..kept.len().saturating_sub(OUTPUT_BYTES));
    }
    String::from_utf8_lossy(&kept).replace('\u{feff}', "")
}
