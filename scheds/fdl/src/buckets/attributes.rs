//! Extended attributes on cgroup directories, followed as they change.
//!
//! Any cgroup may get one, so every directory is watched, and after the first walk only those that
//! the kernel names are read again.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use scx_classics_loader::extension::parse_value;

use super::plan::Terms;
use crate::policy::{RULE_KEYS, validate_rule};

/// Only a process with CAP_SYS_ADMIN can set these.
const TRUSTED: &str = "trusted.fdl.";
/// The owner of a cgroup can set these.
pub const USER: &str = "user.fdl.";

/// The kernel's limit on the names of a file's attributes.
const MAX_NAMES_BYTES: usize = 65536;
const MAX_VALUE_BYTES: usize = 64;

/// What one cgroup's attributes say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tagged {
    pub id: u64,
    pub prefix: &'static str,
    /// The last that made sense.
    pub terms: Terms,
    /// Why the present ones do not.
    pub refusal: Option<String>,
}

/// By path from the root of the hierarchy.
pub type Tags = BTreeMap<PathBuf, Tagged>;

/// Where `cgroup` is in the hierarchy that is mounted at `root`.
pub fn directory(root: &Path, cgroup: &Path) -> PathBuf {
    root.join(cgroup.strip_prefix("/").unwrap_or(cgroup))
}

pub struct Watcher {
    root: PathBuf,
    prefixes: &'static [&'static str],
    inotify: Option<OwnedFd>,
    watches: HashMap<i32, PathBuf>,
    watch_of: HashMap<PathBuf, i32>,
    max_watches: usize,
    /// Some directory is not watched, so only a walk sees every change.
    pub incomplete: bool,
    pub tags: Tags,
    names: Vec<u8>,
}

impl Watcher {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            prefixes: &[],
            inotify: None,
            watches: HashMap::new(),
            watch_of: HashMap::new(),
            max_watches: 0,
            incomplete: false,
            tags: Tags::new(),
            names: vec![0; MAX_NAMES_BYTES],
        }
    }

    /// Brings `tags` up to date. Returns whether any directory's owner or attributes changed.
    pub fn refresh(&mut self, with_user: bool) -> bool {
        let prefixes: &[&str] = if with_user {
            &[TRUSTED, USER]
        } else {
            &[TRUSTED]
        };
        let (events, lost) = self.events();
        if lost {
            self.start_watching();
        }
        if lost || self.incomplete || prefixes != self.prefixes {
            self.prefixes = prefixes;
            self.incomplete = false;
            let known = Vec::from_iter(self.tags.keys().cloned());
            known.iter().for_each(|path| self.read(path));
            self.walk(PathBuf::from("/"));
            return true;
        }
        let mut changed = false;
        for (path, kinds) in events {
            let before = (self.tags.len(), self.tags.get(&path).cloned());
            if kinds.contains(ReadFlags::CREATE) {
                self.walk(path.clone());
            } else {
                self.read(&path);
            }
            changed |= kinds.contains(ReadFlags::ATTRIB);
            changed |= before != (self.tags.len(), self.tags.get(&path).cloned());
        }
        changed
    }

    fn start_watching(&mut self) {
        self.watches.clear();
        self.watch_of.clear();
        self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        // The limit is shared with root's other programs, systemd among them.
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
        self.max_watches = limit
            .ok()
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or(0)
            / 2;
    }

    fn watch(&mut self, path: &Path) {
        if self.watch_of.contains_key(path) {
            return;
        }
        let kinds = WatchFlags::ATTRIB | WatchFlags::CREATE | WatchFlags::DELETE;
        let fd = self
            .inotify
            .as_ref()
            .filter(|_| self.watches.len() < self.max_watches);
        match fd.map(|fd| inotify::add_watch(fd, self.directory(path), kinds)) {
            Some(Ok(watch)) => {
                self.watches.insert(watch, path.to_owned());
                self.watch_of.insert(path.to_owned(), watch);
            }
            Some(Err(Errno::NOENT)) => {}
            _ => self.incomplete = true,
        }
    }

    /// Sleeps until there may be something to refresh, for `limit` at most.
    pub fn wait(&self, limit: Duration) {
        let mut sources =
            Vec::from_iter(self.inotify.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
        let _ = poll(&mut sources, Timespec::try_from(limit).ok().as_ref());
    }

    /// The directories that were touched, with how; and whether any news was lost.
    fn events(&mut self) -> (BTreeMap<PathBuf, ReadFlags>, bool) {
        let (mut touched, mut lost) = (BTreeMap::new(), false);
        let Some(fd) = &self.inotify else {
            return (touched, true);
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(fd, &mut buffer);
        while let Ok(event) = reader.next() {
            let kind = event.events();
            lost |= kind.contains(ReadFlags::QUEUE_OVERFLOW);
            if kind.contains(ReadFlags::ISDIR)
                && let Some(parent) = self.watches.get(&event.wd())
                && let Some(name) = event.file_name()
            {
                let path = parent.join(OsStr::from_bytes(name.to_bytes()));
                // A removed cgroup would keep its watch, and the watch its memory.
                if kind.contains(ReadFlags::DELETE)
                    && let Some(watch) = self.watch_of.remove(&path)
                {
                    self.watches.remove(&watch);
                    let _ = inotify::remove_watch(fd, watch);
                }
                *touched.entry(path).or_insert(kind) |= kind;
            }
        }
        (touched, lost)
    }

    fn directory(&self, path: &Path) -> PathBuf {
        directory(&self.root, path)
    }

    fn walk(&mut self, top: PathBuf) {
        let mut pending = vec![top];
        while let Some(path) = pending.pop() {
            // Watch first, so that a change is either seen or announced.
            self.watch(&path);
            self.read(&path);
            let directory = self.directory(&path);
            // A directory's links count its subdirectories, which spares listing the leaves.
            if fs::metadata(&directory).is_ok_and(|metadata| metadata.nlink() != 2) {
                let entries = fs::read_dir(directory).into_iter().flatten().flatten();
                let children = entries.filter(|e| e.file_type().is_ok_and(|kind| kind.is_dir()));
                pending.extend(children.map(|child| path.join(child.file_name())));
            }
        }
    }

    fn read(&mut self, path: &Path) {
        let directory = self.directory(path);
        let before = self.tags.remove(path);
        let length = rustix::fs::listxattr(&directory, &mut self.names[..]).unwrap_or(0);
        let names = String::from_utf8_lossy(&self.names[..length]);
        let names = Vec::from_iter(names.split('\0'));
        let in_use = |prefix: &&&str| names.iter().any(|name| name.starts_with(**prefix));
        let Some(&prefix) = self.prefixes.iter().find(in_use) else {
            return;
        };
        let Ok(metadata) = fs::metadata(&directory) else {
            return;
        };
        let keys = names.iter().filter_map(|name| name.strip_prefix(prefix));
        let parsed = match path.parent() {
            None => Err("the root cannot be a bucket; tag its children".to_owned()),
            Some(_) => parse(&directory, prefix, keys),
        };
        let id = metadata.ino();
        let kept = before.filter(|before| (before.id, before.prefix) == (id, prefix));
        let tagged = Tagged {
            id,
            prefix,
            terms: *parsed
                .as_ref()
                .unwrap_or(&kept.map(|kept| kept.terms).unwrap_or_default()),
            refusal: parsed.err(),
        };
        self.tags.insert(path.to_owned(), tagged);
    }
}

/// Reads the attributes as a rule, by the same grammar and checks.
fn parse<'a>(
    directory: &Path,
    prefix: &str,
    keys: impl Iterator<Item = &'a str>,
) -> Result<Terms, String> {
    let mut values = HashMap::new();
    for name in keys {
        let Some(key) = RULE_KEYS.iter().find(|key| key.name == name) else {
            let known = Vec::from_iter(RULE_KEYS.iter().map(|key| key.name)).join(", ");
            return Err(format!("there is no key {name:?}; the keys are {known}"));
        };
        let mut value = [0; MAX_VALUE_BYTES];
        let length =
            match rustix::fs::getxattr(directory, format!("{prefix}{name}"), &mut value[..]) {
                Ok(length) => length,
                Err(Errno::NODATA) => continue,
                Err(Errno::RANGE) => {
                    return Err(format!("{name} has over {MAX_VALUE_BYTES} bytes"));
                }
                Err(error) => return Err(format!("cannot read {name}: {error}")),
            };
        // A program in C may have stored the terminator too.
        let text = String::from_utf8_lossy(&value[..length]);
        let parsed = parse_value(key, text.trim_end_matches('\0'));
        values.insert(name, parsed.map_err(|error| error.to_string())?);
    }
    let value = |name: &str| values.get(name).copied();
    validate_rule(&value).map(|()| Terms::from_keys(value))
}
