//! The thread that changes settings when no client asks: on SIGHUP, when a temporary change runs
//! out, and when cgroups come and go. With nothing due it never wakes.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::{info, warn};

use crate::stored;
use crate::sys::{self, Bell, Haste, Inotify, lock};
use crate::tuner::Tuner;

/// The least time between two looks at the cgroups, however fast they churn.
const CGROUP_PAUSE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The way to the thread. No method blocks.
pub struct Housekeeper {
    bell: Bell,
    reread: AtomicBool,
}

impl Housekeeper {
    pub fn start(tuner: Arc<Mutex<Tuner>>, inotify: Option<Arc<Inotify>>) -> Result<Arc<Self>> {
        let bell = Bell::new()?;
        let reread = AtomicBool::new(false);
        let handle = Arc::new(Self { bell, reread });
        let own = handle.clone();
        // A rule matters most on a busy host, where a normal thread would be seconds late with it.
        let _haste = Haste::start();
        thread::Builder::new()
            .name("housekeeper".into())
            .spawn(move || own.work(&tuner, inotify.as_deref()))?;
        Ok(handle)
    }

    /// Makes it look again at when the next temporary change ends.
    pub fn wake(&self) {
        self.bell.ring();
    }

    /// Makes it read the configuration file again.
    pub fn reread(&self) {
        self.reread.store(true, Ordering::SeqCst);
        self.wake();
    }

    fn work(&self, tuner: &Mutex<Tuner>, inotify: Option<&Inotify>) {
        let mut cgroups_stale = false;
        let mut quiet_until = Instant::now();
        loop {
            let mut sources = vec![self.bell.as_fd()];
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
            self.bell.silence();

            if self.reread.swap(false, Ordering::SeqCst) {
                reread(tuner);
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

fn reread(tuner: &Mutex<Tuner>) {
    if lock(tuner).config().is_none() {
        info!("SIGHUP ignored: there is no --config to reread");
    } else if let Err(error) = stored::reload(tuner, false) {
        warn!("{error:#}; the running settings stay in force");
    }
}
