//! The thread that changes settings when no client asks: on SIGHUP, when a temporary change runs
//! out, and when cgroups come and go. With nothing due it never wakes.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::{info, warn};

use crate::settings::config;
use crate::sys::{self, Inotify, lock};
use crate::tuner::Tuner;

/// The least time between two looks at the cgroups, however fast they churn.
const CGROUP_PAUSE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The way to the thread. No method blocks.
pub struct Housekeeper {
    bell: UnixStream,
    reread: AtomicBool,
}

impl Housekeeper {
    pub fn start(
        tuner: Arc<Mutex<Tuner>>,
        inotify: Option<Arc<Inotify>>,
        config: Option<PathBuf>,
    ) -> Result<Arc<Self>> {
        let (bell, door) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        door.set_nonblocking(true)?;
        let reread = AtomicBool::new(false);
        let handle = Arc::new(Self { bell, reread });
        let own = handle.clone();
        thread::Builder::new()
            .name("housekeeper".into())
            .spawn(move || own.work(&door, &tuner, inotify.as_deref(), config.as_deref()))?;
        Ok(handle)
    }

    /// Makes it look again at when the next temporary change ends.
    pub fn wake(&self) {
        // If the socket is full, the thread is due to wake anyway.
        let _ = (&self.bell).write(&[0]);
    }

    /// Makes it read the configuration file again.
    pub fn reread(&self) {
        self.reread.store(true, Ordering::SeqCst);
        self.wake();
    }

    fn work(
        &self,
        door: &UnixStream,
        tuner: &Mutex<Tuner>,
        inotify: Option<&Inotify>,
        config: Option<&Path>,
    ) {
        let mut cgroups_stale = false;
        let mut quiet_until = Instant::now();
        loop {
            let mut sources = vec![door.as_fd()];
            sources.extend(
                inotify
                    .filter(|_| !cgroups_stale)
                    .map(|inotify| inotify.0.as_fd()),
            );
            let expiry = lock(tuner).next_expiry();
            let due = expiry
                .into_iter()
                .chain(cgroups_stale.then_some(quiet_until));
            let timeout = due
                .min()
                .map(|at| at.saturating_duration_since(Instant::now()));
            cgroups_stale |= sys::wait_readable(&sources, timeout).get(1) == Some(&true);
            sys::drain(door);

            if self.reread.swap(false, Ordering::SeqCst) {
                reread(tuner, config);
            }
            let now = Instant::now();
            let mut result = lock(tuner).expire(now);
            if cgroups_stale && now >= quiet_until && result.is_ok() {
                inotify.inspect(|inotify| inotify.clear());
                result = lock(tuner).refresh_cgroups();
                cgroups_stale = result.is_err();
                // A huge hierarchy takes long to list; spend at most a fifth of the time on it.
                quiet_until = Instant::now() + CGROUP_PAUSE.max(4 * now.elapsed());
            }
            if let Err(error) = result {
                warn!("{error:#}; trying again");
                thread::sleep(RETRY_PAUSE);
            }
        }
    }
}

fn reread(tuner: &Mutex<Tuner>, path: Option<&Path>) {
    let Some(path) = path else {
        return info!("SIGHUP ignored: there is no --config to reread");
    };
    let schema = lock(tuner).schema().clone();
    match config::load(&schema, path).and_then(|file| lock(tuner).replace_file(file)) {
        Ok(_) => info!("reread {}", path.display()),
        Err(error) => warn!("{error:#}; the running settings stay in force"),
    }
}
