//! What `/proc` and `/sys` say about this machine.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use procfs_core::{CpuInfo, FromRead};
pub use scx_classics_host::{SchedExt, path};

use crate::results::{Host, Topology};

const CPUS: &str = "/sys/devices/system/cpu";
pub const CGROUPS: &str = "/sys/fs/cgroup";

pub fn read(absolute: impl AsRef<Path>) -> Result<String> {
    let absolute = absolute.as_ref();
    let text = fs::read(path("/").join(absolute.strip_prefix("/")?));
    let text = text.with_context(|| format!("cannot read {}", absolute.display()))?;
    Ok(String::from_utf8_lossy(&text).trim().into())
}

/// `cgroup` is written as in `/proc/PID/cgroup`, with or without the first slash.
pub fn control_file(cgroup: &Path, file: &str) -> PathBuf {
    let mut path = PathBuf::from(CGROUPS);
    path.extend(cgroup.iter().filter(|name| *name != "/"));
    path.join(file)
}

/// The CPU time of all that has run in and below a cgroup.
pub fn cpu_used_us(cgroup: &Path) -> Result<u64> {
    let stat = read(control_file(cgroup, "cpu.stat"))?;
    let used = stat
        .lines()
        .find_map(|line| line.strip_prefix("usage_usec "));
    Ok(used.context("cpu.stat has no usage_usec")?.parse()?)
}

/// Writes a file whole or not at all.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let _ = fs::remove_file(&draft);
    let mut file = fs::File::create_new(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

pub fn online_cpus() -> Vec<u32> {
    let list = read(format!("{CPUS}/online")).unwrap_or_default();
    let ranges = list.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

/// The entries of a folder; none if it cannot be read, as when its process has gone.
pub fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// The paths that match a shell's pattern, in order.
pub fn glob(absolute: &str) -> Result<Vec<String>> {
    let root = path("/").display().to_string();
    let root = root.trim_end_matches('/');
    let matches = glob::glob(&format!("{}{absolute}", glob::Pattern::escape(root)))?;
    let paths = matches
        .flatten()
        .map(|path| Some(path.to_str()?.strip_prefix(root)?.into()));
    Ok(paths.flatten().collect())
}

/// The folders of all cgroups, the root's first.
pub fn cgroups() -> Vec<PathBuf> {
    let mut found = vec![path(CGROUPS)];
    let mut next = 0;
    while let Some(dir) = found.get(next) {
        let children = entries(dir).filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir()));
        found.extend(children.map(|entry| entry.path()));
        next += 1;
    }
    found
}

fn topology() -> Topology {
    let cpus = online_cpus();
    let distinct = |file: &str| {
        let lists = cpus
            .iter()
            .filter_map(|cpu| read(format!("{CPUS}/cpu{cpu}/{file}")).ok());
        lists.collect::<BTreeSet<_>>().len() as u32
    };
    let mut caches = (0..5)
        .rev()
        .map(|i| distinct(&format!("cache/index{i}/shared_cpu_list")));
    let nodes = entries(&path("/sys/devices/system/node"));
    let cpuinfo = CpuInfo::from_file(path("/proc/cpuinfo")).ok();
    Topology {
        model: cpuinfo.and_then(|info| Some(info.model_name(0)?.into())),
        cpus: cpus.len() as u32,
        cores: distinct("topology/thread_siblings_list"),
        last_level_caches: caches.find(|&count| count > 0).unwrap_or(1),
        nodes: nodes
            .filter(|entry| entry.path().join("cpulist").exists())
            .count()
            .max(1) as u32,
    }
}

/// What to remember about this host beside its results.
pub fn describe(name: Option<&str>) -> Host {
    let sysctl = |name| read(format!("/proc/sys/kernel/{name}")).ok();
    let has_quota = |dir: &&PathBuf| {
        fs::read_to_string(dir.join("cpu.max")).is_ok_and(|limit| !limit.starts_with("max"))
    };
    Host {
        name: name
            .map(String::from)
            .or(sysctl("hostname"))
            .unwrap_or_default(),
        kernel: sysctl("osrelease").unwrap_or_default(),
        topology: topology(),
        cpufreq_governor: read(format!("{CPUS}/cpu0/cpufreq/scaling_governor")).ok(),
        numa_balancing: sysctl("numa_balancing").map(|mode| mode != "0"),
        cgroups_with_quota: cgroups().iter().filter(has_quota).count() as u32,
    }
}
