//! What a loader leaves under /run: a lock, and a note for `status` that anyone may read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use scx_classics_host::SchedExt;
use sd_notify::NotifyState;
use serde::{Deserialize, Serialize};

const DIRECTORY: &str = "/run/scx-classics";
const LOCK: &str = "/run/scx-classics/lock";
const NOTE: &str = "/run/scx-classics/attached.json";

/// Longer than the starvation guard lets a healthy loader wait.
const PULSE_WITHIN: Duration = Duration::from_secs(20);
const RESTART_WITHIN: Duration = Duration::from_secs(600);

/// The file that a loader keeps locked while it lives. Other users cannot open it to hold it.
pub fn open_lock() -> io::Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(DIRECTORY)?;
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(LOCK)
}

/// The latest attachment by one of our schedulers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub scheduler: String,
    pub pid: u32,
    /// The kernel's count of attachments, which shows whether this one is still the latest.
    pub enable_seq: u64,
    /// In RFC 3339.
    pub since: String,
    pub restarts: u64,
    pub ejected: bool,
    /// Where it serves metrics, for a successor that wants the same port.
    pub metrics: Option<SocketAddr>,
}

impl Record {
    /// Replaces the note in one step, and returns its file.
    pub fn save(&self) -> io::Result<File> {
        let draft = format!("{NOTE}.new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        fs::rename(draft, NOTE).map(|()| file)
    }

    /// The note, if no scheduler has attached since.
    pub fn latest() -> Option<Self> {
        let record: Self = serde_json::from_slice(&fs::read(NOTE).ok()?).ok()?;
        (record.enable_seq == SchedExt::read().enable_seq).then_some(record)
    }
}

/// Shows that the loader is well: to `status` by the note's time, and to systemd's watchdog.
pub struct Pulse {
    note: Option<File>,
    /// The watchdog's limit, and when it was last told.
    watchdog: Option<(Duration, Instant)>,
}

impl Pulse {
    pub fn start(note: Option<File>) -> Self {
        let mut micros = 0;
        let watchdog = sd_notify::watchdog_enabled(false, &mut micros).then(|| {
            set_watchdog(micros.try_into().unwrap_or(u32::MAX));
            (Duration::from_micros(micros), Instant::now())
        });
        Self { note, watchdog }
    }

    pub fn beat(&mut self) {
        if let Some(note) = &self.note {
            let _ = note.set_modified(SystemTime::now());
        }
        if let Some((limit, told)) = &mut self.watchdog
            && told.elapsed() >= *limit / 4
        {
            let _ = sd_notify::notify(false, &[NotifyState::Watchdog]);
            *told = Instant::now();
        }
    }

    /// Whether the attached loader's pulse beats. It takes some seconds to say no.
    pub fn is_felt() -> bool {
        let last = || fs::metadata(NOTE).and_then(|note| note.modified()).ok();
        let first = last();
        if first.is_some_and(|time| time.elapsed().is_ok_and(|age| age < PULSE_WITHIN)) {
            return true;
        }
        // The clock may have been set, or the host suspended.
        thread::sleep(Duration::from_secs(2));
        last() != first
    }
}

impl Drop for Pulse {
    /// Detaching and verifying take as long as the kernel likes.
    fn drop(&mut self) {
        if self.watchdog.is_some() {
            set_watchdog(RESTART_WITHIN.as_micros() as u32);
        }
    }
}

fn set_watchdog(micros: u32) {
    let _ = sd_notify::notify(false, &[NotifyState::WatchdogUsec(micros)]);
}
