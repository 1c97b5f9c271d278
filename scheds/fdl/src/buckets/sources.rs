//! Where a cgroup's terms come from: the first rule that names it, or else its attributes.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use scx_classics_loader::extension::CgroupRule;
use scx_classics_loader::host::pods::Place;

use super::attributes::{Tags, directory};
use super::plan::{Configured, Delegation, Terms, UNIT};
use super::requests;

/// The weight that the kernel gives a cgroup under `cpu.idle`, as shares.
const IDLE_SHARES: u64 = 3;

fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The cgroup file system, mounted at `root`.
pub struct Tree<'a> {
    root: &'a Path,
    open: HashMap<PathBuf, bool>,
}

impl<'a> Tree<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            open: HashMap::new(),
        }
    }

    /// Whether anyone but root can make cgroups in `cgroup`. In doubt, they can.
    fn is_open(&mut self, cgroup: &Path) -> bool {
        *self.open.entry(cgroup.to_owned()).or_insert_with(|| {
            let Ok(metadata) = fs::metadata(directory(self.root, cgroup)) else {
                return true;
            };
            let others_write = if metadata.gid() == 0 { 0o002 } else { 0o022 };
            metadata.uid() != 0 || metadata.mode() & others_write != 0
        })
    }

    /// The first open directory on the way to `cgroup` in which `levels` has a wildcard.
    fn delegation(&mut self, cgroup: &Path, levels: &[String]) -> Option<Delegation> {
        let mut path = PathBuf::new();
        for (name, level) in cgroup.components().zip(levels) {
            path.push(name);
            if level.contains(['*', '?', '[']) && self.is_open(&path) {
                return Some(Delegation {
                    path,
                    levels: levels.to_vec(),
                });
            }
        }
        None
    }

    /// `cpu.weight` as shares. It counts only where root chose it.
    pub fn weight(&mut self, cgroup: &Path) -> u64 {
        let directory = directory(self.root, cgroup);
        let number = |file| number(&directory.join(file));
        if number("cpu.idle") == Some(1) {
            return IDLE_SHARES;
        }
        let shares = number("cpu.weight").map_or(UNIT, |weight| weight * UNIT / 100);
        match cgroup.parent() {
            Some(parent) if self.is_open(parent) => shares.min(UNIT),
            _ => shares,
        }
    }

    /// The CPU request of the pod whose cgroup this is, as shares. `None` if it is no pod's.
    pub fn request(&mut self, cgroup: &Path) -> Option<u64> {
        let is_pod = matches!(Place::of(&cgroup.to_string_lossy()), Place::Pod(_));
        let pod = directory(self.root, cgroup);
        // One that has just gone is no cause for a warning.
        if !is_pod || (self.is_open(cgroup.parent()?) && pod.exists()) {
            return None;
        }
        let weight = |directory: &Path| number(&directory.join("cpu.weight"));
        let entries = fs::read_dir(&pod).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let containers = Vec::from_iter(children.filter_map(|entry| weight(&entry.path())));
        Some(weight(&pod).map_or(0, |pod| requests::shares(pod, &containers)))
    }

    pub fn configured(&mut self, rules: &[CgroupRule], tags: &Tags) -> Vec<Configured> {
        let mut found = BTreeMap::new();
        for rule in rules {
            for cgroup in &rule.cgroups {
                found.entry(cgroup.id).or_insert_with(|| Configured {
                    id: cgroup.id,
                    path: PathBuf::from(&cgroup.path),
                    terms: Terms::from_keys(|key| rule.values.get(key).copied()),
                    source: format!("rule {}", rule.matcher),
                    delegation: self.delegation(Path::new(&cgroup.path), &rule.levels),
                });
            }
        }
        for (path, tagged) in tags {
            found.entry(tagged.id).or_insert_with(|| Configured {
                id: tagged.id,
                // As the rules' matches spell it, so that nesting is seen.
                path: PathBuf::from(&*path.to_string_lossy()),
                terms: tagged.terms,
                source: format!("{}*", tagged.prefix),
                delegation: None,
            });
        }
        found.into_values().collect()
    }
}
