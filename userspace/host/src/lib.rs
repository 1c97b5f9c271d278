//! What the programs share: the kernel's word on which scheduler runs, the way to control one of
//! ours, the names of pods, and small servers with bounds on their clients.

pub mod control;
pub mod marker;
pub mod metrics;
pub mod pods;
mod sched_ext;
pub mod server;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use sched_ext::{Attached, SCHED_EXT, SchedExt, ops_name};

static ROOT: OnceLock<PathBuf> = OnceLock::new();

/// Has [`path`] lead into `root`, where a test has made up a `/proc`, `/sys` and `/run`.
pub fn set_root(root: PathBuf) {
    ROOT.get_or_init(|| root);
}

/// Where a file of the system is.
pub fn path(absolute: &str) -> PathBuf {
    let root = ROOT.get().map_or(Path::new("/"), PathBuf::as_path);
    root.join(absolute.trim_start_matches('/'))
}
