//! The log, on standard error. In a running loader one thread does the writing, so that a reader
//! that has stalled costs lines and nothing else.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use libbpf_rs::PrintLevel;
use log::{Level, LevelFilter, Log, Metadata, Record};
use nix::poll::{PollFd, PollFlags, ppoll};

/// A rejected program's log can run to megabytes, and the reason is at its end.
const VERIFIER_LINES: usize = 60;

/// Lines are dropped while this much waits to be written.
const MAX_BACKLOG_BYTES: usize = 1 << 20;

/// At its end the process waits this long for a reader that takes nothing, and for any reader.
const STALLED_AFTER: Duration = Duration::from_secs(1);
const FINISH_WITHIN: Duration = Duration::from_secs(10);

/// To the writer: a text, and how many lines had been dropped by its time.
static QUEUE: OnceLock<Sender<(String, u64)>> = OnceLock::new();
static BACKLOG_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Logs `text` as it is.
pub fn write(text: &str) {
    match QUEUE.get() {
        None => drop(io::stderr().write_all(text.as_bytes())),
        Some(_) if BACKLOG_BYTES.load(Ordering::Relaxed) >= MAX_BACKLOG_BYTES => {
            DROPPED.fetch_add(text.lines().count() as u64, Ordering::Relaxed);
        }
        Some(queue) => {
            BACKLOG_BYTES.fetch_add(text.len(), Ordering::Relaxed);
            let _ = queue.send((text.to_owned(), dropped()));
        }
    }
}

/// How many lines were not written.
pub fn dropped() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

/// From now on, logging never waits. [`finish`] must precede the end of the process.
pub fn move_to_thread() -> io::Result<()> {
    let (queue, texts) = mpsc::channel::<(String, u64)>();
    thread::Builder::new().name("log".into()).spawn(move || {
        let mut owned_up_to = 0;
        for (text, dropped) in texts {
            if dropped > owned_up_to {
                let lost = dropped - std::mem::replace(&mut owned_up_to, dropped);
                let _ = writeln!(
                    io::stderr(),
                    "[{lost} lines dropped, as nothing read the log]"
                );
            }
            let _ = io::stderr().write_all(text.as_bytes());
            BACKLOG_BYTES.fetch_sub(text.len(), Ordering::Relaxed);
        }
    })?;
    QUEUE.get_or_init(|| queue);
    Ok(())
}

/// Waits for the backlog to be written, unless the reader has stalled.
pub fn finish() {
    let (started, stderr) = (Instant::now(), io::stderr());
    let has_room = || {
        let mut log = [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)];
        ppoll(&mut log, Some(STALLED_AFTER.into()), None) != Ok(0)
    };
    while BACKLOG_BYTES.load(Ordering::Relaxed) > 0
        && started.elapsed() < FINISH_WITHIN
        && has_room()
    {
        thread::sleep(Duration::from_millis(1));
    }
}

struct Logger {
    program: String,
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn
            || log::max_level() > Level::Info
            || metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let level = match record.level() {
                Level::Error => "error: ",
                Level::Warn => "warning: ",
                _ => "",
            };
            write(&format!("{}: {level}{}\n", self.program, record.args()));
        }
    }

    fn flush(&self) {}
}

/// Logs to standard error. Verbosity 1 adds details and whole verifier logs; 2 adds libbpf's own.
pub fn start(program: String, verbosity: u8) {
    let _ = log::set_logger(Box::leak(Box::new(Logger { program })));
    let (ours, libbpf) = match verbosity {
        0 => (LevelFilter::Info, PrintLevel::Warn),
        1 => (LevelFilter::Debug, PrintLevel::Info),
        _ => (LevelFilter::Debug, PrintLevel::Debug),
    };
    log::set_max_level(ours);
    libbpf_rs::set_print(Some((libbpf, log_libbpf)));
}

fn log_libbpf(_level: PrintLevel, message: String) {
    let lines: Vec<&str> = message.lines().collect();
    match lines.len().checked_sub(VERIFIER_LINES) {
        Some(cut @ 2..) if !log::log_enabled!(Level::Debug) => write(&format!(
            "{}\n[{} lines left out; -v shows them]\n{}\n",
            lines[0],
            cut - 1,
            lines[cut..].join("\n")
        )),
        _ => write(&message),
    }
}
