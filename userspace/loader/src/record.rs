//! What a loader leaves under /run: a lock, and a note for `status` that anyone may read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};

use scx_classics_host::SchedExt;
use serde::{Deserialize, Serialize};

const DIRECTORY: &str = "/run/scx-classics";
const LOCK: &str = "/run/scx-classics/lock";
const NOTE: &str = "/run/scx-classics/attached.json";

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
}

impl Record {
    /// Replaces the note in one step.
    pub fn save(&self) -> io::Result<()> {
        let draft = format!("{NOTE}.new");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, NOTE)
    }

    /// The note, if `program` wrote it and no scheduler has attached since.
    pub fn latest(program: &str) -> Option<Self> {
        let record: Self = serde_json::from_slice(&fs::read(NOTE).ok()?).ok()?;
        (record.scheduler == program && record.enable_seq == SchedExt::read().enable_seq)
            .then_some(record)
    }
}
