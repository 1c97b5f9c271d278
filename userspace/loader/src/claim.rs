//! Who may attach. A loader holds a lock for as long as it lives, so that of two that start
//! together one wins, and none slips in while another restarts or hands over.
//!
//! A hand-over runs over the predecessor's control socket. The successor, with its BPF verified,
//! sends `yield`, attaches, and sends `stop`. If the connection ends before that, however the
//! successor failed, the predecessor attaches again.

use std::cell::Cell;
use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use anyhow::Result;
use log::warn;
use scx_classics_host::control::{Client, Code, Request, Session};
use scx_classics_host::{Attached, SchedExt};

use crate::exit::Status;
use crate::{control, record};

pub const INTERVAL: Duration = Duration::from_millis(20);
/// A scheduler that has just been told to stop gets this long to start detaching.
const PREDECESSOR_GRACE: Duration = Duration::from_secs(1);
/// Likewise, a successor that was killed just after it attached.
const SUCCESSOR_GRACE: Duration = Duration::from_secs(10);
/// The longest wait for another loader to finish loading or leaving.
const CLAIM_WITHIN: Duration = Duration::from_secs(60);

pub struct Claim {
    /// Without a writable /run, the kernel still lets only one attach.
    lock: Option<File>,
    held: Cell<bool>,
    /// Whether to have one of our schedulers make way.
    pub replace: bool,
}

pub enum Room {
    Vacant,
    /// The predecessor has detached, and comes back if this is dropped.
    Yielded(Session),
    /// This loader was told to stop.
    Unwanted,
}

pub fn already_running(attached: &Attached) -> anyhow::Error {
    let name = attached.describe();
    let cure = attached
        .ours()
        .map_or("", |_| ", or take over with --replace");
    Status::OtherScheduler.because(format!(
        "{name} is already running, and was left untouched; stop it first{cure}"
    ))
}

impl Claim {
    pub fn new() -> Self {
        Self {
            lock: record::open_lock().ok(),
            held: Cell::new(false),
            replace: false,
        }
    }

    fn try_lock(&self) -> bool {
        let contended = |file: &File| matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        !self.lock.as_ref().is_some_and(contended)
    }

    /// Waits until no scheduler is attached or on its way. `stop` waits for the time that it is
    /// given, and says whether to give up.
    pub fn make_room(&self, stop: impl Fn(Duration) -> bool) -> Result<Room> {
        let (started, mut pause) = (Instant::now(), Duration::ZERO);
        while !stop(pause) {
            let now = SchedExt::read();
            if self.held.get() || (now.is_disabled() && self.try_lock()) {
                self.held.set(true);
                return Ok(Room::Vacant);
            }
            match now.attached() {
                Some(attached) if self.replace && attached.ours().is_some() => {
                    if let Some(predecessor) = ask_to_yield(&attached)? {
                        return Ok(Room::Yielded(predecessor));
                    }
                }
                Some(attached) if started.elapsed() > PREDECESSOR_GRACE => {
                    return Err(already_running(&attached));
                }
                _ => {}
            }
            if started.elapsed() > CLAIM_WITHIN {
                let message =
                    "another scheduler is stuck starting or stopping; end its process first";
                return Err(Status::OtherScheduler.because(message));
            }
            pause = INTERVAL;
        }
        Ok(Room::Unwanted)
    }

    /// Once attached: waits for the predecessor to end, and takes the lock over.
    pub fn settle(&self, predecessor: Option<Session>) {
        if let Some(mut session) = predecessor {
            let ended = session
                .call(&Request::Stop {})
                .and_then(|()| session.close());
            if let Err(error) = ended {
                warn!("the previous scheduler is detached, but may not have ended: {error}");
            }
            self.try_lock();
            self.held.set(true);
        }
    }
}

/// `None` if it is on its way out or in, so that the host needs another look.
fn ask_to_yield(attached: &Attached) -> Result<Option<Session>> {
    let client = Client {
        program: None,
        patience: control::PATIENCE,
    };
    let (status, why) = match client.open(&Request::Yield {}) {
        Ok(((), session)) => return Ok(Some(session)),
        Err(refusal) => match refusal.code {
            Code::NotRunning | Code::WrongScheduler => return Ok(None),
            Code::Malformed => (
                Status::OtherScheduler,
                "it is too old; stop it first".into(),
            ),
            Code::Silent => (Status::OtherScheduler, "its loader does not answer".into()),
            Code::Denied => (Status::NoPrivilege, refusal.message),
            _ => (Status::OtherScheduler, refusal.message),
        },
    };
    let name = attached.describe();
    Err(status.because(format!("{name} runs on, as it does not hand over: {why}")))
}

/// After a successor has hung up. False if it has stayed attached after all, or `stop` says so.
pub fn await_vacancy(stop: impl Fn(Duration) -> bool) -> bool {
    let mut last_unsettled = Instant::now();
    loop {
        let now = SchedExt::read();
        if now.is_disabled() {
            return true;
        }
        if !now.is_enabled() {
            last_unsettled = Instant::now();
        }
        if stop(INTERVAL) || last_unsettled.elapsed() > SUCCESSOR_GRACE {
            return false;
        }
    }
}
