//! Work that might hang, kept off the thread that guards the host.

use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use crate::keeper;
use crate::sys::Tether;

/// The first of these that works runs the commands that give readings. Older versions of dash
/// have no `pipefail`; with these options bash reads a script as they do.
const STRICT_SHELLS: [&[&str]; 2] = [
    &["/bin/sh", "-o", "pipefail", "-c"],
    &["bash", "--posix", "-O", "xpg_echo", "-o", "pipefail", "-c"],
];
static STRICT_SHELL: LazyLock<Option<&[&str]>> = LazyLock::new(|| {
    STRICT_SHELLS.into_iter().find(|shell| {
        let trial = Command::new(shell[0]).args(&shell[1..]).arg(":").output();
        trial.is_ok_and(|output| output.status.success())
    })
});
/// What a shell says of a command that SIGPIPE ended.
const READER_LEFT: i32 = 141;

/// How much of the end of a command's output is kept.
const OUTPUT_BYTES: usize = 1 << 20;

/// The error of a job that overran.
#[derive(Debug, thiserror::Error)]
#[error("no answer within {}", humantime::format_duration(*.0))]
pub struct TimedOut(pub Duration);

/// A result on its way. Dropping the job kills the processes that it started.
pub struct Job<T> {
    result: Receiver<Result<T>>,
    timeout: Duration,
    started: Instant,
    /// Hanging up on it kills what the job started.
    keeper: Option<Arc<UnixStream>>,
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
            keeper: None,
        }
    }

    /// Runs a command line of the user's that gives a reading. A pipeline fails if any part does,
    /// unless that part only lost its reader, as to `head`.
    pub fn shell(
        script: &str,
        timeout: Duration,
        interpret: impl FnOnce(Output) -> Result<T> + Send + 'static,
    ) -> Self {
        Self::kept(*STRICT_SHELL, script, timeout, |mut output| {
            if output.status.code() == Some(READER_LEFT) {
                output.status = ExitStatus::default();
            }
            interpret(output)
        })
    }

    fn kept(
        shell: Option<&'static [&str]>,
        script: &str,
        timeout: Duration,
        interpret: impl FnOnce(Output) -> Result<T> + Send + 'static,
    ) -> Self {
        let script = script.to_owned();
        let sockets = UnixStream::pair().map(|(ours, theirs)| (Arc::new(ours), theirs));
        let ours = sockets.as_ref().ok().map(|sockets| sockets.0.clone());
        let mut job = Self::start(timeout, move || {
            let shell = shell.context("/bin/sh has no `set -o pipefail`; install bash")?;
            let (ours, theirs) = sockets?;
            let keeper = keeper::command(&[shell, &[&script]].concat(), theirs);
            let mut output = run(keeper, || ())?;
            // Without an answer the keeper itself has failed, and its status says so.
            if let Some(outcome) = keeper::outcome(&ours) {
                (output.status, output.took) = outcome;
            }
            interpret(output)
        });
        job.keeper = ours;
        job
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

impl Job<()> {
    /// Runs a command line of the user's that answers yes or no, as the shell's `if` would.
    pub fn condition(script: &str, timeout: Duration) -> Self {
        let shell = Some(&["/bin/sh", "-c"][..]);
        Self::kept(shell, script, timeout, |output| output.success().map(drop))
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        if let Some(keeper) = &self.keeper {
            let _ = keeper.shutdown(Shutdown::Write);
        }
    }
}

/// What a program of known manners prints, if it succeeds in time.
pub fn output_of(mut command: Command, timeout: Duration) -> Result<String> {
    let tether = Arc::new(Tether::tie(command.stdin(Stdio::null()))?);
    let ours = tether.clone();
    // What it left in the background would hold the pipes open.
    let output = Job::start(timeout, move || run(command, || tether.cut())).wait();
    ours.cut();
    Ok(output?.success()?.stdout)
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

fn run(mut command: Command, after: impl FnOnce()) -> Result<Output> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let started = Instant::now();
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let stdout = thread::Builder::new().spawn(|| stdout.map(tail))?;
    let stderr = thread::Builder::new().spawn(|| stderr.map(tail))?;
    let status = child.wait()?;
    let took = started.elapsed();
    after();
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
    let mut more = |kept: &mut _| (&mut pipe).take(OUTPUT_BYTES as u64).read_to_end(kept);
    while more(&mut kept).is_ok_and(|n| n > 0) {
        kept.drain(..kept.len().saturating_sub(OUTPUT_BYTES));
    }
    encoding_rs::UTF_8.decode(&kept).0.into()
}
