//! Exit statuses. Scripts depend on them, so they never change.

use std::fmt::Display;
use std::process::ExitCode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// Whatever the verdict.
    Done,
    Error,
    Usage,
    /// Another experiment or scheduler is running, and was left alone.
    Busy,
    /// An arm did not load or was ejected.
    ArmFailed,
    GuardTripped,
    /// The host is not running what it ran before. This outranks every other status.
    NotRestored,
    Signal(i32),
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(match status {
            Status::Done => 0,
            Status::Error => 1,
            Status::Usage => 2,
            Status::Busy => 3,
            Status::ArmFailed => 4,
            Status::GuardTripped => 5,
            Status::NotRestored => 6,
            Status::Signal(signal) => 128 + signal as u8,
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Refusal(Status, String);

impl Status {
    /// An error that ends the program with this status.
    pub fn because(self, message: impl Display) -> anyhow::Error {
        Refusal(self, format!("{message:#}")).into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error
            .downcast_ref::<Refusal>()
            .map_or(Self::Error, |refusal| refusal.0)
    }
}
