//! Writing an arm's `/PATH=VALUE` words, and undoing them.
//!
//! The old values go into a note before each write, and are only ever restored from that note. So
//! the end of a period, a panic, and the next run after `kill -9` all undo them in the same way.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::host;
use crate::plan::Assignment;

/// Under /run, since a reboot resets the values too.
const NOTE: &str = "/run/scx_ab/assigned.json";
/// A governor for each CPU of a large machine.
const MAX_FILES: usize = 4096;

/// Files that read like settings, though writing back what was read does not undo a write.
const IRREVERSIBLE: [(&str, &[&str]); 4] = [
    (
        "writing to it acts and sets nothing",
        &[
            "cgroup.procs",
            "cgroup.threads",
            "cgroup.subtree_control",
            "tasks",
            "*.pressure",
            "*.peak",
            "uevent",
            "ns_last_pid",
            "drop_caches",
            "/sys/power/*",
        ],
    ),
    (
        "a change to it may be for good",
        &[
            "cgroup.type",
            "modules_disabled",
            "kexec_load_*",
            "unprivileged_bpf_disabled",
            "ptrace_scope",
            "tainted",
            "/sys/kernel/security/*",
            "/sys/fs/selinux/*",
            "/sys/firmware/*",
        ],
    ),
    (
        "it holds a list, which a write adds to",
        &[
            "io.max",
            "io.weight",
            "io.bfq.weight",
            "io.latency",
            "io.cost.*",
            "misc.max",
            "rdma.max",
        ],
    ),
    (
        "a CPU or device that goes off line voids the period",
        &["online", "/sys/devices/system/cpu/smt/control"],
    ),
];

/// Writing the first of these changes the second, in the same folder, and writing back does not.
const SIDE_EFFECTS: [(&str, &str); 9] = [
    ("cpu.idle", "cpu.weight"),
    ("cpu.weight.nice", "cpu.weight"),
    ("scaling_governor", "energy_performance_preference"),
    ("dirty_bytes", "dirty_ratio"),
    ("dirty_ratio", "dirty_bytes"),
    ("dirty_background_bytes", "dirty_background_ratio"),
    ("dirty_background_ratio", "dirty_background_bytes"),
    ("overcommit_kbytes", "overcommit_ratio"),
    ("overcommit_ratio", "overcommit_kbytes"),
];

/// What to write to a file to make it as it was.
#[derive(Serialize, Deserialize)]
struct Saved {
    path: String,
    old: String,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    saved: Saved,
    side_effect: Option<Saved>,
    /// What the file read after our write, once that is known.
    ours: Option<String>,
}

/// The part of a file that a write of `value` concerns, in the form in which it is written.
fn read(path: &str, value: &str) -> Result<String> {
    let text = host::read(path)?;
    ensure!(!text.contains('\n'), "it has several lines");
    if path.ends_with("/sched/features") {
        let feature = |word: &str| word.strip_prefix("NO_").unwrap_or(word).to_owned();
        let found = text.split(' ').find(|word| feature(word) == feature(value));
        return Ok(found.context("the kernel has no such feature")?.into());
    }
    // A menu, as in `always [madvise] never`.
    let chosen = text.split(' ').find_map(|word| {
        let within = |open, close| word.strip_prefix(open)?.strip_suffix(close);
        within('[', ']').or(within('(', ')'))
    });
    Ok(chosen.unwrap_or(&text).into())
}

fn write(path: &str, value: &str) -> Result<()> {
    let file = File::options()
        .write(true)
        .truncate(true)
        .open(host::path(path));
    file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes()))
        .with_context(|| format!("cannot write `{value}` to {path}"))
}

impl Saved {
    fn of(path: &str, value: &str) -> Result<Self> {
        Ok(Self {
            old: read(path, value)?,
            path: path.into(),
        })
    }

    fn now(&self) -> Result<String> {
        read(&self.path, &self.old)
    }

    fn restore(&self) -> Result<()> {
        if self.now()? != self.old {
            write(&self.path, &self.old)?;
        }
        let now = self.now()?;
        ensure!(
            now == self.old,
            "{} is `{now}`; set it to `{}`",
            self.path,
            self.old
        );
        Ok(())
    }
}

/// The files that an assignment names, with links followed, if all of them can be restored.
fn files(assignment: &Assignment) -> Result<Vec<String>> {
    let found = host::glob(&assignment.path)?;
    ensure!(!found.is_empty(), "there is no such file");
    ensure!(
        found.len() <= MAX_FILES,
        "it names more than {MAX_FILES} files"
    );
    let root = host::path("/").canonicalize()?;
    let vet = |path: &String| {
        let real = host::path(path).canonicalize()?;
        let path = Path::new("/").join(real.strip_prefix(&root).unwrap_or(Path::new("")));
        ensure!(
            path.starts_with("/sys") || path.starts_with("/proc/sys"),
            "only files below /sys and /proc/sys can be written"
        );
        let metadata = real.metadata()?;
        ensure!(
            metadata.is_file() && metadata.permissions().mode() & 0o600 == 0o600,
            "it is no file that can be both read and written"
        );
        let name = Path::new(path.file_name().unwrap_or_default());
        let matches = |pattern: &&str| {
            glob::Pattern::new(pattern).is_ok_and(|p| {
                p.matches_path(name) || (pattern.starts_with('/') && p.matches_path(&path))
            })
        };
        if let Some((why, _)) = IRREVERSIBLE
            .iter()
            .find(|(_, list)| list.iter().any(matches))
        {
            bail!("{why}");
        }
        Ok(path.to_string_lossy().into())
    };
    found.iter().map(vet).collect()
}

fn note(entries: &[Entry]) -> Result<()> {
    host::replace_file(&host::path(NOTE), &serde_json::to_vec(entries)?).context(NOTE)
}

/// With `rehearse`, each file gets the value that it has.
fn assign(entries: &mut Vec<Entry>, assignment: &Assignment, rehearse: bool) -> Result<()> {
    let first = entries.len();
    for path in files(assignment)? {
        let side_effect = SIDE_EFFECTS.iter().find_map(|(cause, effect)| {
            let folder = path
                .strip_suffix(cause)
                .filter(|rest| rest.ends_with('/'))?;
            Saved::of(&format!("{folder}{effect}"), "").ok()
        });
        entries.push(Entry {
            saved: Saved::of(&path, &assignment.value)?,
            side_effect,
            ours: None,
        });
    }
    note(entries)?;
    for Entry { saved, .. } in &entries[first..] {
        let value = if rehearse {
            &saved.old
        } else {
            &assignment.value
        };
        write(&saved.path, value)?;
    }
    for entry in &mut entries[first..] {
        entry.ours = Some(entry.saved.now()?);
    }
    note(entries)
}

/// Refuses what could not be undone. The way back is tried, by writing each old value.
pub fn check(assignments: &[Assignment]) -> Result<()> {
    assignments.iter().try_for_each(|assignment| {
        let rehearsed = assign(&mut Vec::new(), assignment, true);
        rehearsed
            .and(undo().map(drop))
            .with_context(|| format!("{} cannot be set and then restored", assignment.path))
    })
}

/// Returns what each file reads afterwards. Whatever this returns, [`undo`] must follow.
pub fn apply(assignments: &[Assignment]) -> Result<BTreeMap<String, String>> {
    let (mut entries, mut in_effect) = (Vec::new(), BTreeMap::new());
    for assignment in assignments {
        let first = entries.len();
        assign(&mut entries, assignment, false).with_context(|| assignment.path.clone())?;
        // Of a glob the first file speaks for all, and the list of features may come up twice.
        let ours = entries[first].ours.as_deref().unwrap_or_default();
        let said: &mut String = in_effect.entry(assignment.path.clone()).or_default();
        *said = format!("{said} {ours}").trim().into();
    }
    Ok(in_effect)
}

/// The files that [`undo`] dealt with.
#[derive(Default)]
pub struct Undone {
    pub restored: Vec<String>,
    /// Someone else has written to these since, so they keep that value.
    pub left_alone: Vec<String>,
}

/// Restores all that can be, last first. After a failure the note stays, for another attempt.
pub fn undo() -> Result<Undone> {
    let entries: Vec<Entry> = match fs::read(host::path(NOTE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Undone::default()),
        bytes => serde_json::from_slice(&bytes.context(NOTE)?).context(NOTE)?,
    };
    let (mut undone, mut outcome) = (Undone::default(), Ok(()));
    for entry @ Entry { saved, ours, .. } in entries.iter().rev() {
        // A cgroup may have been removed.
        if !host::path(&saved.path).exists() {
            continue;
        }
        let foreign =
            |now: String| now != saved.old && ours.as_ref().is_some_and(|ours| now != *ours);
        if saved.now().is_ok_and(foreign) {
            undone.left_alone.push(saved.path.clone());
            continue;
        }
        let restored = saved
            .restore()
            .and_then(|()| entry.side_effect.iter().try_for_each(Saved::restore));
        outcome = outcome.and(restored);
        undone.restored.push(saved.path.clone());
    }
    outcome?;
    fs::remove_file(host::path(NOTE)).context(NOTE)?;
    Ok(undone)
}
