//! The kernel's dumps of ejected schedulers, kept on disk.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub const DIRECTORY: &str = "/var/lib/scx-classics/ejections";

/// For each scheduler.
const KEPT: usize = 10;

#[derive(Debug, Serialize)]
pub struct Ejection {
    /// In RFC 3339.
    pub time: Option<String>,
    /// Absent if this user may not read the dump.
    pub reason: Option<String>,
    pub dump: String,
}

/// Oldest first. They are numbered rather than dated, since clocks get set back.
fn list(directory: &Path, program: &str) -> Vec<(u32, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let numbered = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let number = name.strip_prefix(program)?.strip_prefix('.')?;
        Some((number.strip_suffix(".txt")?.parse().ok()?, entry.path()))
    };
    let mut dumps: Vec<_> = entries.filter_map(numbered).collect();
    dumps.sort();
    dumps
}

/// Stores `text`, whose first line is the reason, and removes the oldest dumps.
pub fn save(directory: &Path, program: &str, text: &str) -> io::Result<PathBuf> {
    fs::create_dir_all(directory)?;
    let earlier = list(directory, program);
    let number = earlier.last().map_or(1, |(last, _)| last.saturating_add(1));
    let path = directory.join(format!("{program}.{number}.txt"));
    // A dump holds kernel addresses and other users' task names.
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)?;
    if let Err(error) = file
        .write_all(text.as_bytes())
        .and_then(|()| file.sync_all())
    {
        let _ = fs::remove_file(&path);
        return Err(error);
    }
    for (_, old) in earlier.iter().rev().skip(KEPT - 1) {
        let _ = fs::remove_file(old);
    }
    Ok(path)
}

/// How often `program` has been ejected on this host, which is the number of its last dump.
pub fn count(directory: &Path, program: &str) -> u32 {
    list(directory, program)
        .pop()
        .map_or(0, |(number, _)| number)
}

/// That of `program`, or else of any.
pub fn last(directory: &Path, program: Option<&str>) -> Option<Ejection> {
    let modified = |path: &PathBuf| fs::metadata(path).and_then(|file| file.modified()).ok();
    let path = match program {
        Some(program) => list(directory, program).pop()?.1,
        None => {
            let all = fs::read_dir(directory)
                .ok()?
                .flatten()
                .map(|entry| entry.path());
            all.max_by_key(modified)?
        }
    };
    let time = modified(&path);
    let first_line = |file| BufReader::new(file).lines().next()?.ok();
    Some(Ejection {
        time: time.map(crate::output::timestamp),
        reason: File::open(&path).ok().and_then(first_line),
        dump: path.display().to_string(),
    })
}

/// The first task of a higher class that a dump shows running on a CPU where ours wait.
pub fn real_time_hog(dump: &str) -> Option<String> {
    dump.split("\nCPU ").skip(1).find_map(|cpu| {
        let (task, class) = cpu
            .split_once("curr=")?
            .1
            .lines()
            .next()?
            .rsplit_once(" class=")?;
        let is_higher = ["rt_sched_class", "dl_sched_class"]
            .iter()
            .any(|name| class.starts_with(name));
        (is_higher && !cpu.contains("nr_run=0 ")).then(|| task.replace(char::is_control, " "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_time_task_is_blamed_only_where_others_wait() {
        let cpu = |id, waiting, task, class| {
            format!(
                "\nCPU {id}   : nr_run={waiting} flags=0x1\n          curr={task} class={class}_sched_class\n"
            )
        };
        let innocent = cpu(0, 0, "irq[5]", "rt") + &cpu(1, 2, "make[7]", "ext");
        assert_eq!(real_time_hog(&innocent), None);
        assert_eq!(
            real_time_hog(&(innocent + &cpu(2, 1, "a b[9]", "rt"))).unwrap(),
            "a b[9]"
        );
    }

    #[test]
    fn only_the_newest_dumps_of_each_scheduler_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        assert!(last(directory, Some("scx_a")).is_none());
        save(directory, "scx_ab", "another's\n").unwrap();
        for number in 1..=25 {
            save(directory, "scx_a", &format!("stall {number}\ndump\n")).unwrap();
        }
        let kept: Vec<u32> = list(directory, "scx_a").iter().map(|d| d.0).collect();
        assert_eq!(kept, Vec::from_iter(16..=25));
        assert_eq!(
            last(directory, Some("scx_a")).unwrap().reason.unwrap(),
            "stall 25"
        );
        assert_eq!(list(directory, "scx_ab").len(), 1);
    }
}
