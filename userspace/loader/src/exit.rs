//! Exit statuses. docs/troubleshooting.md lists them, and units and scripts rely on the numbers.

use std::fmt;

use scx_classics_host::control::{Code, Refusal};

/// Why the program ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    /// Anything not listed below.
    Failed = 1,
    /// A flag, a value or the configuration file is wrong. Nothing was changed.
    Invalid = 2,
    NotRunning = 3,
    NoPrivilege = 4,
    /// The kernel lacks something, or was booted so that it refuses every scheduler.
    Unsupported = 5,
    OtherScheduler = 6,
    Ejected = 7,
    /// The operator unloaded it with SysRq-S, so a service manager should not bring it back.
    SysRq = 8,
    /// It is attached and schedules, but its loader does not answer.
    Unresponsive = 9,
}

impl From<Status> for std::process::ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

#[derive(Debug)]
struct Failure(Status, String);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

impl Status {
    /// An error that ends the program with this status.
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Failure(self, message.into()).into()
    }

    /// The status that `error` was given, or `Failed`.
    pub fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<Refusal>().map(|refusal| refusal.code) {
            Some(Code::Invalid | Code::TooLong) => Self::Invalid,
            Some(Code::NotRunning) => Self::NotRunning,
            Some(Code::Denied) => Self::NoPrivilege,
            Some(Code::WrongScheduler) => Self::OtherScheduler,
            _ => error
                .downcast_ref::<Failure>()
                .map_or(Self::Failed, |failure| failure.0),
        }
    }
}

/// An error in what the user supplied.
pub fn invalid(message: impl Into<String>) -> anyhow::Error {
    Status::Invalid.because(message)
}
