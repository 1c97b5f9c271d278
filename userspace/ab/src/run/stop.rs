//! The ways in which a period ends before its time.

use anyhow::anyhow;

use crate::host::SchedExt;
use crate::results::Cause;
use crate::sys;

/// Why a period did not run its course.
#[derive(Debug)]
pub enum Stop {
    /// Through no fault of the arm. The experiment goes on.
    Void(String),
    Failed(Cause, String),
    /// The primary metric has gone silent, which may or may not be the arm's doing.
    Blind(String),
    Signal(i32),
    Error(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

impl Stop {
    pub fn guard(why: String) -> Self {
        Self::Failed(Cause::Guard, why)
    }

    pub fn if_signalled() -> Result<(), Self> {
        sys::stop_signal().map_or(Ok(()), |signal| Err(Self::Signal(signal)))
    }

    pub fn intruder(now: &SchedExt) -> Self {
        Self::Error(anyhow!(
            "someone else attached {}, which was left alone",
            now.name()
        ))
    }
}
