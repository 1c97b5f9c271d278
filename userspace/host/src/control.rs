//! The control socket: one JSON object per line each way, as docs/tuning.md describes. This is the
//! protocol and its client.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::server::{Connection, NoLine};
use crate::{Attached, path};

/// Where the attached scheduler listens.
pub const SOCKET: &str = "/run/scx-classics/control";
/// Of the protocol.
pub const VERSION: u32 = 1;

const MAX_RESPONSE_BYTES: usize = 64 << 20;
/// The socket appears just after the scheduler attaches, so a client may be early by this much.
const APPEARS_WITHIN: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Unknown fields are refused: a misspelt `lease` must not make a change permanent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "lowercase", deny_unknown_fields)]
pub enum Request {
    /// The settings and rules in effect.
    Get {},
    /// Like `Get`, with what each rule matches. That may take a look at every task.
    Count {},
    /// Changes them.
    Set(Set),
    /// Undoes changes.
    Reset {
        /// Settings, or `rules`; none for everything.
        #[serde(default)]
        names: Vec<String>,
        /// Also drops what the file and the flags say.
        #[serde(default)]
        defaults: bool,
    },
    /// How they differ from what the file and the flags say.
    Diff {},
    /// The lasting ones, as a configuration file.
    Export {
        /// Leaves out the flags, which the next start will have again.
        #[serde(default)]
        without_flags: bool,
    },
    /// Reads the configuration file again.
    Reload {
        /// Also forgets each `set` that the file now holds.
        #[serde(default)]
        saved: bool,
    },
    /// Detaches, and attaches again if the connection ends without a `Stop`.
    Yield {},
    /// Detaches and ends. The connection closes when that is done.
    Stop {},
}

/// A change of settings and rules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Set {
    /// Numbers or words, by name.
    pub settings: BTreeMap<String, Value>,
    /// As `--rule` takes them.
    pub rules: Vec<String>,
    /// As `--drop-rule` takes them.
    pub drop_rules: Vec<String>,
    /// It reverts after this long.
    pub for_ms: Option<u64>,
    /// It reverts when the connection closes.
    pub lease: bool,
}

/// Why a request came to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// Not a request of this protocol.
    Malformed,
    /// A request of another version of it.
    Version,
    /// The change was judged and refused.
    Invalid,
    /// The request names another scheduler.
    WrongScheduler,
    /// The client is not root.
    Denied,
    /// Trying again may help.
    Busy,
    /// The request is over the limit.
    TooLong,
    /// No whole request came in time.
    Timeout,
    /// The client found no scheduler.
    NotRunning,
    /// The client got no answer in time.
    Silent,
    /// Anything else.
    #[serde(other)]
    Failed,
}

/// The error in an answer, or one that the client met.
#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    /// For programs.
    pub code: Code,
    /// For people.
    pub message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// Fails with a [`Refusal`].
pub fn refuse<T>(code: Code, message: impl Into<String>) -> Result<T, Refusal> {
    let message = message.into();
    Err(Refusal { code, message })
}

/// The answer to any request.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Response {
    pub version: u32,
    pub scheduler: String,
    pub ok: bool,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub result: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Refusal>,
}

/// Whom to ask, and how long to wait.
#[derive(Clone, Copy, Debug)]
pub struct Client<'a> {
    /// The program that must be running; without it, any of ours will do.
    pub program: Option<&'a str>,
    /// For an answer.
    pub patience: Duration,
}

/// The connection on which a request succeeded. A lease lasts as long as this.
pub struct Session {
    connection: Connection<UnixStream>,
    patience: Duration,
}

impl Session {
    /// It becomes readable when the scheduler ends.
    pub fn stream(&self) -> &UnixStream {
        self.connection.stream()
    }

    /// Returns once the scheduler has closed its end, which it does after ending the lease.
    pub fn close(mut self) -> Result<(), Refusal> {
        let _ = self.stream().shutdown(Shutdown::Write);
        match self.connection.read_line(0, Some(self.patience)) {
            Err(NoLine::Closed) => Ok(()),
            _ => silent(),
        }
    }

    /// Sends another request.
    pub fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, Refusal> {
        self.ask(json!(request))
    }

    fn ask<T: DeserializeOwned>(&mut self, mut line: Value) -> Result<T, Refusal> {
        line["version"] = VERSION.into();
        // A refusal may be waiting to be read even if this fails.
        let _ = self.connection.send(&format!("{line}\n"));
        let garbled = |error| Refusal {
            code: Code::Failed,
            message: format!("the answer is garbled: {error}"),
        };
        let answer = self
            .connection
            .read_line(MAX_RESPONSE_BYTES, Some(self.patience));
        let response: Response = match answer {
            Ok(line) => serde_json::from_slice(&line).map_err(garbled)?,
            Err(NoLine::Closed) => {
                return refuse(Code::NotRunning, "the scheduler stopped before it answered");
            }
            Err(_) => return silent(),
        };
        match response.error {
            Some(refusal) => Err(refusal),
            None => serde_json::from_value(response.result).map_err(garbled),
        }
    }
}

fn silent<T>() -> Result<T, Refusal> {
    refuse(
        Code::Silent,
        "the scheduler's loader does not answer; if it is stopped or starved, it may still act on \
         this request later",
    )
}

impl Client<'_> {
    /// Sends `request`, and returns its result.
    pub fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal> {
        self.open(request).map(|(result, _)| result)
    }

    /// Like [`call`](Self::call), but keeps the connection.
    pub fn open<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, Session), Refusal> {
        let mut line = json!(request);
        if let Some(program) = self.program {
            line["scheduler"] = program.into();
        }
        let (give_up, mut was_busy) = (Instant::now() + self.patience, false);
        loop {
            let mut session = Session {
                connection: Connection::new(self.connect()?),
                patience: self.patience,
            };
            let answer = session.ask(line.clone());
            // A loader that is handing over is busy until it ends, and then its successor answers.
            was_busy = match answer.as_ref().map_err(|refusal| refusal.code) {
                Err(Code::Busy) if Instant::now() < give_up => true,
                Err(Code::NotRunning) if was_busy => false,
                _ => return Ok((answer?, session)),
            };
            thread::sleep(RETRY_PAUSE);
        }
    }

    /// Only sysfs says who is attached. A socket's file proves nothing, since it outlives a crash.
    fn connect(&self) -> Result<UnixStream, Refusal> {
        let wanted = self.program.unwrap_or("one of ours");
        let fits = |a: &&Attached| {
            a.ours()
                .is_some_and(|ours| self.program.is_none_or(|p| p == ours))
        };
        let give_up = Instant::now() + APPEARS_WITHIN;
        loop {
            let attached = Attached::now();
            if let Some(other) = attached.as_ref().filter(|a| !fits(a)) {
                let message = format!(
                    "the running scheduler is {}, not {wanted}",
                    other.describe()
                );
                return refuse(Code::WrongScheduler, message);
            }
            // A loader that is restarting after hotplug is not attached, but answers.
            let error = match UnixStream::connect(path(SOCKET)) {
                Ok(stream) => return Ok(stream),
                Err(error) => error,
            };
            let Some(name) = attached.map(|attached| attached.describe()) else {
                let name = self.program.unwrap_or("the scheduler");
                return refuse(
                    Code::NotRunning,
                    format!("{name} is not running; start it first"),
                );
            };
            if error.kind() == ErrorKind::PermissionDenied {
                return refuse(
                    Code::Denied,
                    "only root may control the scheduler; use sudo",
                );
            }
            if Instant::now() > give_up {
                let message = format!(
                    "{name} is attached, but {SOCKET} does not answer ({error}); see its log"
                );
                return refuse(Code::Failed, message);
            }
            thread::sleep(RETRY_PAUSE);
        }
    }
}
