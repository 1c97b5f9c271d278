//! The paths of cgroups by id, kept current without walking the tree again and again.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use libbpf_rs::MapCore;

use super::{ProbesSkel, types};
use crate::host;

/// After this many new cgroups, the dead are forgotten.
const MAX_BIRTHS: usize = 20_000;

pub struct Cgroups {
    /// As in `/proc/PID/cgroup`.
    paths: HashMap<u64, PathBuf>,
    born: usize,
    missed: u64,
}

impl Cgroups {
    /// The paths of all cgroups that exist. A cgroup's id is the inode number of its folder.
    pub fn walk() -> HashMap<u64, PathBuf> {
        let root = host::path(host::CGROUPS);
        let named = host::cgroups().into_iter().filter_map(|dir| {
            let path = Path::new("/").join(dir.strip_prefix(&root).ok()?);
            Some((dir.metadata().ok()?.ino(), path))
        });
        named.collect()
    }

    /// The programs must be attached, so that no cgroup is made unseen.
    pub(super) fn new() -> Self {
        Self {
            paths: Self::walk(),
            born: 0,
            missed: 0,
        }
    }

    /// Learns of new cgroups, and returns the ids of all that may be new.
    pub(super) fn refresh(&mut self, skeleton: &mut ProbesSkel) -> Result<Vec<u64>> {
        let mut new = Vec::new();
        while let Some(birth) = skeleton.maps.births.lookup_and_delete(&[])?
            && let Some((id, parent, name)) = decode(&birth)
        {
            // The parent is unknown if it lies outside this process's cgroup namespace.
            if let Some(path) = self.paths.get(&parent).map(|parent| parent.join(name)) {
                self.paths.insert(id, path);
                new.push(id);
            }
        }
        self.born += new.len();
        let missed = super::variables(skeleton)?.births_missed;
        if missed != self.missed || self.born > MAX_BIRTHS {
            (self.paths, self.born, self.missed) = (Self::walk(), 0, missed);
            new = self.paths.keys().copied().collect();
        }
        Ok(new)
    }

    pub fn path(&self, id: u64) -> Option<&Path> {
        self.paths.get(&id).map(PathBuf::as_path)
    }

    pub fn all(&self) -> &HashMap<u64, PathBuf> {
        &self.paths
    }
}

fn decode(birth: &[u8]) -> Option<(u64, u64, PathBuf)> {
    let number = |at: usize| Some(u64::from_ne_bytes(*birth.get(at..)?.first_chunk()?));
    let name = birth.get(offset_of!(types::birth, name)..)?;
    Some((
        number(offset_of!(types::birth, id))?,
        number(offset_of!(types::birth, parent))?,
        OsStr::from_bytes(name.split(|&byte| byte == 0).next()?).into(),
    ))
}
