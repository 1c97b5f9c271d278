//! Reading and appending to `results.jsonl`.

use std::env;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{FORMAT, Header, Record, Results};
use crate::sys;

const FILE_NAME: &str = "results.jsonl";
/// A record with histograms takes about 10 kB.
const MAX_LINE_BYTES: u64 = 16 << 20;

/// The person who became root to run this.
fn invoker() -> Option<u32> {
    let uid = ["SUDO_UID", "PKEXEC_UID"]
        .into_iter()
        .find_map(|name| env::var(name).ok());
    uid?.parse().ok().filter(|_| sys::effective_uid() == 0)
}

/// Commands and their output can hold secrets, so the file is for the person who runs this alone.
fn create_private(path: &Path) -> io::Result<File> {
    let file = File::options()
        .append(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    // Where it cannot be given away, as on a root-squashed share, it is read with sudo.
    let _ = fchown(&file, invoker(), None);
    Ok(file)
}

/// Opens a log to append to. A new one is as private as the results.
pub fn open_log(path: &Path) -> io::Result<File> {
    create_private(path).or_else(|error| match error.kind() {
        ErrorKind::AlreadyExists => File::options().append(true).open(path),
        _ => Err(error),
    })
}

/// Reads the results in a folder, or in the file itself.
pub fn read(path: &Path) -> Result<Results> {
    let path = if path.is_dir() {
        &path.join(FILE_NAME)
    } else {
        path
    };
    let file = File::open(path).with_context(|| {
        format!(
            "cannot read {}; name a folder that `scx_ab run --out` wrote, as the user who ran it",
            path.display()
        )
    })?;
    parse(&file).with_context(|| path.display().to_string())
}

pub fn parse(file: impl Read) -> Result<Results> {
    let mut reader = BufReader::new(file);
    let mut results: Option<Results> = None;
    // A line that is not JSON is a torn write only if the writer wrote nothing more.
    let mut torn_at = None;
    let mut bytes = Vec::new();
    for number in 1u64.. {
        bytes.clear();
        let length = (&mut reader)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes)? as u64;
        if length == 0 {
            break;
        }
        ensure!(
            length < MAX_LINE_BYTES,
            "line {number} is longer than 16 MiB"
        );
        // After a power cut, the rest of the last disk block reads as zeros.
        while bytes.pop_if(|byte| [0, b'\n'].contains(byte)).is_some() {}
        let text = encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0;
        let line = text.trim_ascii().as_bytes();
        if line.is_empty() {
            continue;
        }
        let Some(results) = &mut results else {
            results = Some(Results::new(parse_header(line)?));
            continue;
        };
        let record = match serde_json::from_slice(line) {
            Ok(record) => record,
            Err(error) if error.is_data() && line.ends_with(b"}") => {
                bail!("line {number}: {error}")
            }
            Err(_) => {
                torn_at.get_or_insert(number);
                results.torn += 1;
                continue;
            }
        };
        if let (Some(damaged), false) = (torn_at.take(), matches!(record, Record::Start(_))) {
            bail!("line {damaged} is damaged; delete it from a copy to report on the rest");
        }
        results
            .add(record)
            .with_context(|| format!("line {number}"))?;
    }
    results.context("it is empty")
}

fn parse_header(line: &[u8]) -> Result<Header> {
    const FOREIGN: &str =
        "it does not begin with the header of scx_ab's results, as one UTF-8 line";
    let value: serde_json::Value = serde_json::from_slice(line).ok().context(FOREIGN)?;
    let format = value["format"].as_u64().context(FOREIGN)?;
    ensure!(
        format == FORMAT,
        "it has format {format} and this scx_ab reads {FORMAT}; upgrade it"
    );
    let Record::Header(header) = serde_json::from_value(value).context("its header")? else {
        bail!(FOREIGN);
    };
    header.plan.validate().context("its plan")?;
    Ok(header)
}

/// The results of a running experiment. What `append` has accepted is on the disk.
pub struct Journal {
    file: File,
    path: PathBuf,
    /// Whether the file ends in the middle of a line.
    torn: bool,
    pub results: Results,
}

impl Journal {
    /// Fails if `dir` has results, as `create` would, but without making anything.
    pub fn ensure_unused(dir: &Path) -> Result<()> {
        ensure!(
            dir.join(FILE_NAME).symlink_metadata().is_err(),
            "{} already holds results; choose another --out, or continue them with --resume",
            dir.display()
        );
        Ok(())
    }

    pub fn create(dir: &Path, header: Header) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let file = fs::create_dir_all(dir)
            .and_then(|()| create_private(&path))
            .with_context(|| format!("cannot create {}", path.display()))?;
        let mut journal = Self {
            file,
            path,
            torn: false,
            results: Results::new(header.clone()),
        };
        if let Err(error) = journal.write(&Record::Header(header)) {
            // Without a header the file holds nothing, and would only bar the next attempt.
            let _ = fs::remove_file(&journal.path);
            return Err(error);
        }
        for dir in dir.ancestors().take(2) {
            File::open(dir)?.sync_all()?;
        }
        Ok(journal)
    }

    pub fn resume(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE_NAME);
        let file = match OpenOptions::new().read(true).append(true).open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(
                    "{} has no results to resume; start without --resume",
                    dir.display()
                )
            }
            file => file.with_context(|| format!("cannot open {}", path.display()))?,
        };
        let metadata = file.metadata()?;
        ensure!(
            [Some(sys::effective_uid()), invoker()].contains(&Some(metadata.uid()))
                && metadata.mode() & 0o022 == 0,
            "{} names commands to run, and another user can write to it; check its plan, then \
             make it yours with mode 600",
            path.display()
        );
        let results = parse(&file).with_context(|| path.display().to_string())?;
        let mut last = [0];
        file.read_exact_at(&mut last, metadata.len() - 1)?;
        Ok(Self {
            file,
            path,
            torn: last != *b"\n",
            results,
        })
    }

    pub fn append(&mut self, record: Record) -> Result<()> {
        self.write(&record)?;
        self.results.add(record)
    }

    fn write(&mut self, record: &Record) -> Result<()> {
        // Readers forgive a torn line only before a start, so nothing else may follow one.
        ensure!(
            !self.torn || matches!(record, Record::Start(_)),
            "an earlier write failed"
        );
        let line = format!(
            "{}{}\n",
            if self.torn { "\n" } else { "" },
            serde_json::to_string(record)?
        );
        self.torn = true;
        let written = self
            .file
            .write_all(line.as_bytes())
            .and_then(|()| self.file.sync_data());
        written.with_context(|| {
            format!(
                "cannot append to {}, whose earlier records are intact",
                self.path.display()
            )
        })?;
        self.torn = false;
        Ok(())
    }
}
