//! The running scheduler's end of the control socket.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use log::warn;
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::geteuid;
use scx_classics_host::control::{Code, Refusal, Request, Response, Set, VERSION, refuse};
use scx_classics_host::server::{self, Connection, MAX_CLIENTS, NoLine, SocketFile};
use serde_json::{Map, Value, json};

use crate::exit::Status;
use crate::housekeeper::Housekeeper;
use crate::settings::{Layer, Schema, report, value};
use crate::sys::lock;
use crate::tuner::{Term, Tuner};

/// Room for the most rules at their longest.
const MAX_REQUEST_BYTES: usize = 1 << 20;

/// How long a connection without a lease may stay silent.
const IDLE: Duration = Duration::from_secs(30);

struct Service {
    schema: Arc<Schema>,
    tuner: Arc<Mutex<Tuner>>,
    housekeeper: Arc<Housekeeper>,
    connections: AtomicU64,
}

/// One connection's state.
struct Client {
    id: u64,
    pid: i32,
    has_lease: bool,
}

/// Starts answering at `path`.
pub fn start(
    path: &Path,
    tuner: Arc<Mutex<Tuner>>,
    housekeeper: Arc<Housekeeper>,
) -> Result<SocketFile> {
    let (file, listener) = SocketFile::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    let schema = lock(&tuner).schema().clone();
    let service = Service {
        schema,
        tuner,
        housekeeper,
        connections: AtomicU64::new(0),
    };
    let busy = format!("{MAX_CLIENTS} clients are connected; try again");
    server::serve(
        "control",
        move || Ok(listener.accept()?.0),
        service.encode(refuse(Code::Busy, busy)),
        move |connection| service.converse(connection),
    )?;
    Ok(file)
}

/// Answers each line as one client's request, without a socket or a thread.
#[cfg(fuzzing)]
pub fn answer_lines(tuner: Tuner, lines: &[u8]) {
    static IDLE_HOUSEKEEPER: std::sync::LazyLock<Arc<Housekeeper>> =
        std::sync::LazyLock::new(|| {
            let unused = crate::settings::testing::tuner(Default::default(), None).0;
            Housekeeper::start(Arc::new(Mutex::new(unused)), None, None).expect("a thread")
        });
    let service = Service {
        schema: tuner.schema().clone(),
        tuner: Arc::new(Mutex::new(tuner)),
        housekeeper: IDLE_HOUSEKEEPER.clone(),
        connections: AtomicU64::new(0),
    };
    let mut client = Client {
        id: 0,
        pid: 1,
        has_lease: false,
    };
    for line in lines.split(|&byte| byte == b'\n') {
        service.encode(
            service
                .parse(line)
                .and_then(|request| service.answer(request, &mut client)),
        );
    }
}

impl Service {
    fn encode(&self, answer: Result<Value, Refusal>) -> String {
        let (result, error) = match answer {
            Ok(result) => (result, None),
            Err(refusal) => (Value::Null, Some(refusal)),
        };
        let response = Response {
            version: VERSION,
            scheduler: self.schema.program(),
            ok: error.is_none(),
            result,
            error,
        };
        format!("{}\n", json!(response))
    }

    fn converse(&self, mut connection: Connection<UnixStream>) {
        // The file's mode says the same, but anyone who owns the file can loosen that.
        let peer = getsockopt(connection.stream(), PeerCredentials).ok();
        let Some(peer) = peer.filter(|peer| [0, geteuid().as_raw()].contains(&peer.uid())) else {
            let denied = refuse(
                Code::Denied,
                "only root may control the scheduler; use sudo",
            );
            let _ = connection.send(&self.encode(denied));
            return;
        };
        let mut client = Client {
            id: self.connections.fetch_add(1, Ordering::Relaxed),
            pid: peer.pid(),
            has_lease: false,
        };
        loop {
            let line = connection.read_line(MAX_REQUEST_BYTES, (!client.has_lease).then_some(IDLE));
            let answer = match &line {
                Ok(line) => self.parse(line).and_then(|r| self.answer(r, &mut client)),
                Err(NoLine::Closed) => break,
                Err(NoLine::TooLong) => refuse(Code::TooLong, "a request may have 1 MiB at most"),
                Err(NoLine::TooSlow) => refuse(Code::Timeout, "no whole request came in time"),
            };
            if connection.send(&self.encode(answer)).is_err() || line.is_err() {
                break;
            }
        }
        // Before the socket closes, so that a client can wait for the end of its lease.
        if client.has_lease
            && let Err(error) = lock(&self.tuner).release(client.id)
        {
            warn!("cannot end a lease yet: {error:#}");
            self.housekeeper.wake();
        }
    }

    fn parse(&self, line: &[u8]) -> Result<Request, Refusal> {
        let malformed = |error: serde_json::Error| Refusal {
            code: Code::Malformed,
            message: format!("not a request: {error}"),
        };
        let mut fields: Map<String, Value> = serde_json::from_slice(line).map_err(malformed)?;
        if fields.remove("version") != Some(VERSION.into()) {
            return refuse(
                Code::Version,
                format!("a request needs \"version\": {VERSION}"),
            );
        }
        let program = self.schema.program();
        if fields
            .remove("scheduler")
            .is_some_and(|name| name != program)
        {
            let message = format!("the running scheduler is {program}");
            return refuse(Code::WrongScheduler, message);
        }
        serde_json::from_value(fields.into()).map_err(malformed)
    }

    fn answer(&self, request: Request, client: &mut Client) -> Result<Value, Refusal> {
        self.perform(request, client).or_else(|error| {
            let invalid = Status::of(&error) == Status::Invalid;
            let code = if invalid { Code::Invalid } else { Code::Failed };
            refuse(code, format!("{error:#}"))
        })
    }

    fn perform(&self, request: Request, client: &mut Client) -> Result<Value> {
        match request {
            Request::Get {} => Ok(json!(lock(&self.tuner).report())),
            Request::Reset { names } => {
                let cause = format!("reset by pid {}", client.pid);
                Ok(json!(lock(&self.tuner).reset(&names, &cause)?))
            }
            Request::Set(Set {
                settings,
                rules,
                drop_rules,
                for_ms,
                lease,
            }) => {
                let values = settings.iter().map(|(name, v)| (name, value::text(v)));
                let change = Layer::parse(&self.schema, values, &rules, &drop_rules)?;
                let term = Term {
                    duration: for_ms.map(Duration::from_millis),
                    connection: lease.then_some(client.id),
                };
                let mut cause = format!("set by pid {}", client.pid);
                if lease || for_ms.is_some() {
                    cause += &format!(", reverts {}", report::ending(for_ms, lease));
                }
                let outcome = lock(&self.tuner).set(change, term, &cause)?;
                client.has_lease |= lease;
                if for_ms.is_some() {
                    self.housekeeper.wake();
                }
                Ok(json!(outcome))
            }
        }
    }
}
