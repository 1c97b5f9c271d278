//! Finds the cgroups that rules name, and notices when that may have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::DirEntryExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::inotify::WatchDescriptor;
use scx_classics_declare::limits::MAX_RULE_CGROUPS;
use scx_classics_host::pods::{self, POD_LOGS, Place};

use crate::matches::{Cgroup, Matches};
use crate::settings::{Effective, Matcher};
use crate::sys::Inotify;

/// Where the unified hierarchy is mounted.
pub fn mount_point() -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    String::from_utf8_lossy(&mounts).lines().find_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let (path, kind) = (fields.next()?, fields.next()?);
        (kind == "cgroup2").then(|| path.replace("\\040", " ").into())
    })
}

/// Resolves globs, and watches just the directories in which a new match could appear.
pub struct Resolver {
    root: Option<PathBuf>,
    inotify: Option<Arc<Inotify>>,
    watches: BTreeSet<WatchDescriptor>,
}

/// The children of each directory that one resolution has visited.
type Listings = BTreeMap<PathBuf, Vec<(PathBuf, u64)>>;

impl Resolver {
    /// Without a `root`, the hierarchy's mount point is looked up each time that it is needed.
    pub fn new(root: Option<PathBuf>, inotify: Option<Arc<Inotify>>) -> Self {
        Self {
            root,
            inotify,
            watches: BTreeSet::new(),
        }
    }

    pub fn resolve(&mut self, effective: &Effective) -> Matches {
        let stale = std::mem::take(&mut self.watches);
        let mut matches = Matches::default();
        let mut listings = Listings::new();
        let mut pods = None;
        let mut root = self.root.clone();
        let mut room = MAX_RULE_CGROUPS;

        for (index, (rule, _)) in effective.rules.iter().enumerate() {
            if !rule.matcher.names_cgroups() {
                continue;
            }
            root = root.or_else(mount_point);
            let warnings = &mut matches.warnings;
            let mut found = match (&root, &rule.matcher) {
                (Some(root), Matcher::Pod(glob)) => {
                    let all = pods.get_or_insert_with(|| self.pods(root, warnings)).iter();
                    let named = all.filter(|(name, _)| glob.matches(name));
                    named.map(|(_, cgroup)| cgroup.clone()).collect()
                }
                (Some(root), matcher) => self.expand(root, matcher, &mut listings, warnings),
                (None, _) => {
                    let warning = "cgroup2 is not mounted, so cgroup rules match nothing";
                    warnings.insert(warning.into());
                    Vec::new()
                }
            };
            if found.len() > room {
                found.truncate(room);
                matches.warnings.insert(format!(
                    "rules name over {MAX_RULE_CGROUPS} cgroups, and the newest are left out; \
                     name their parents instead"
                ));
            }
            room -= found.len();
            matches.by_rule.insert(index, found);
        }
        if let Some(inotify) = &self.inotify {
            for &watch in stale.difference(&self.watches) {
                // This fails if the directory has gone, which is as good.
                let _ = inotify.0.rm_watch(watch);
            }
        }
        matches
    }

    /// The cgroups that `matcher` names, oldest first.
    fn expand(
        &mut self,
        root: &Path,
        matcher: &Matcher,
        listings: &mut Listings,
        warnings: &mut BTreeSet<String>,
    ) -> Vec<Cgroup> {
        let top = fs::metadata(root).map(|metadata| (root.to_owned(), metadata.ino()));
        let mut reached = Vec::from_iter(top);
        let mut list = |(parent, _): (PathBuf, u64)| {
            let children = listings.entry(parent).or_insert_with_key(|parent| {
                // Watch first, so that a child is either listed or announced.
                warnings.extend(self.watch(parent));
                children(parent)
            });
            children.clone()
        };
        let name = |(path, _): &(PathBuf, u64)| {
            path.file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        match matcher {
            Matcher::Cgroup(levels) => {
                for level in levels {
                    let children = reached.into_iter().flat_map(&mut list);
                    reached = children.filter(|c| level.matches(&name(c))).collect();
                }
            }
            // Only slices are searched. Below any other unit, its owner chooses the names.
            Matcher::Unit(unit) => {
                let mut slices = std::mem::take(&mut reached);
                while let Some(slice) = slices.pop() {
                    for child in list(slice) {
                        let name = name(&child);
                        // systemd puts _ before a name that could be taken for a controller's file.
                        if unit.matches(name.strip_prefix('_').unwrap_or(&name)) {
                            reached.push(child);
                        } else if name.ends_with(".slice") {
                            slices.push(child);
                        }
                    }
                }
            }
            _ => reached.clear(),
        }
        reached.sort_by_key(|&(_, id)| id);
        reached.iter().map(|entry| cgroup(root, entry)).collect()
    }

    /// The pods whose names are known, oldest first.
    fn pods(&mut self, root: &Path, warnings: &mut BTreeSet<String>) -> Vec<(String, Cgroup)> {
        let owner = |path: &Path| fs::metadata(path).ok().map(|metadata| metadata.uid());
        let (mut found, mut pending) = (Vec::new(), vec![root.to_owned()]);
        while let Some(parent) = pending.pop() {
            warnings.extend(self.watch(&parent));
            for child in children(&parent) {
                let cgroup = cgroup(root, &child);
                match Place::of(&cgroup.path) {
                    Place::Pod(uid) => found.push((uid, cgroup)),
                    // Whoever has been given a cgroup could make up pods in it.
                    Place::Above if owner(&child.0) == owner(root) => pending.push(child.0),
                    _ => {}
                }
            }
        }
        found.sort_by_key(|(_, cgroup)| cgroup.id);

        // If the kubelet has yet to make this folder, its first pod's cgroup brings us back here.
        let logs = scx_classics_host::path(POD_LOGS);
        warnings.extend(self.watch(&logs));
        if let (Err(error), [_, ..]) = (fs::read_dir(&logs), &found[..]) {
            warnings.insert(format!(
                "pod rules match nothing, since the pods' names are in {} ({error}); mount or link \
                 the kubelet's podLogsDir there",
                logs.display()
            ));
        }
        let names = pods::pod_names();
        let named = |(uid, cgroup)| Some((names.get::<String>(&uid)?.clone(), cgroup));
        found.into_iter().filter_map(named).collect()
    }

    /// Returns a warning if it cannot.
    fn watch(&mut self, directory: &Path) -> Option<String> {
        match self.inotify.as_ref()?.watch(directory) {
            Ok(watch) => {
                self.watches.insert(watch);
                None
            }
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => Some(format!(
                "rules will miss new cgroups, since inotify failed ({error}); raise \
                 fs.inotify.max_user_watches"
            )),
        }
    }
}

fn cgroup(root: &Path, (path, id): &(PathBuf, u64)) -> Cgroup {
    let path = format!("/{}", path.strip_prefix(root).unwrap_or(path).display());
    Cgroup { id: *id, path }
}

/// The directories in `parent`, with their inode numbers. None, if it has just been removed.
pub fn children(parent: &Path) -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| (entry.path(), entry.ino()))
        .collect()
}
