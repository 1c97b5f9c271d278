//! A scheduler of this collection whose period is over, and that stays attached so that the next
//! can take over from it. No guard runs between periods and a disk can hang, so a thread of its own
//! stops it if nobody comes.

use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;

use super::loader::Loader;

const LINGER: Duration = Duration::from_secs(5);

pub struct Outgoing {
    reclaim: Sender<()>,
    keeper: JoinHandle<Result<Option<Loader>>>,
}

impl Outgoing {
    pub fn keep(loader: Loader) -> Self {
        let (reclaim, reclaimed) = mpsc::channel();
        let keeper = thread::spawn(move || match reclaimed.recv_timeout(LINGER) {
            Ok(()) => Ok(Some(loader)),
            Err(_) => loader.stop().1.map(|()| None),
        });
        Self { reclaim, keeper }
    }

    /// The loader, unless its time ran out. Fails if it then could not be detached.
    pub fn reclaim(self) -> Result<Option<Loader>> {
        let _ = self.reclaim.send(());
        self.keeper.join().expect("the keeper does not panic")
    }
}
