//! `--watch-config`. The file is polled, since a change may be anywhere on the way to it: Kubernetes
//! updates a ConfigMap by replacing a link to its folder.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

const INTERVAL: Duration = Duration::from_millis(500);

/// Differs after any write or replacement. `None` while there is no file.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    let file = fs::metadata(path).ok()?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

pub struct ConfigWatch {
    path: PathBuf,
    announced: Stamp,
    seen: Stamp,
}

impl ConfigWatch {
    /// Call this before the file is first read, so that no change falls in between.
    pub fn new(path: &Path) -> Self {
        let now = stamp(path);
        Self {
            path: path.into(),
            announced: now,
            seen: now,
        }
    }

    /// Whether it has changed, and then rested since the last call: half a file is often valid.
    fn has_changed(&mut self) -> bool {
        let now = stamp(&self.path);
        std::mem::replace(&mut self.seen, now) == now
            && std::mem::replace(&mut self.announced, now) != now
    }

    /// Calls `reread` after each change, on a thread of its own.
    pub fn start(mut self, reread: impl Fn() + Send + 'static) -> io::Result<()> {
        let watch = move || loop {
            thread::sleep(INTERVAL);
            if self.has_changed() {
                reread();
            }
        };
        thread::Builder::new()
            .name("config".into())
            .spawn(watch)
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_change_is_announced_once_when_it_has_rested() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        let publish = |version: &str| {
            fs::create_dir(at(version)).unwrap();
            fs::write(at(version).join("config"), version).unwrap();
            symlink(version, at("next")).unwrap();
            fs::rename(at("next"), at("..data")).unwrap();
        };
        publish("1");
        symlink("..data/config", at("config")).unwrap();
        let mut watch = ConfigWatch::new(&at("config"));
        assert!(!watch.has_changed());
        publish("2");
        assert_eq!([(); 3].map(|()| watch.has_changed()), [false, true, false]);
        for growing in ["", "slice-us = 2", "slice-us = 2000"] {
            fs::write(at("config"), growing).unwrap();
            assert!(!watch.has_changed());
        }
        assert!(watch.has_changed());
    }
}
