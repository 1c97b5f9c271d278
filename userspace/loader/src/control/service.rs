//! The running scheduler's end of the control socket.

use std::fs::{self, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Result, ensure};
use log::warn;
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::geteuid;
use scx_classics_host::control::{Code, Refusal, Request, Response, Set, VERSION, refuse};
use scx_classics_host::server::{self, Connection, MAX_CLIENTS, NoLine, SocketFile};
use serde_json::{Map, Value, json};

use crate::exit::Status;
use crate::housekeeper::Housekeeper;
use crate::orders::{Messenger, Order};
use crate::settings::{Layer, Schema, report, value};
use crate::sys::{self, lock};
use crate::tuner::{Basis, Term, Tuner};
use crate::{census, stored};

/// Room for the most rules at their longest.
const MAX_REQUEST_BYTES: usize = 1 << 20;

/// How long a connection without a lease may stay silent.
const IDLE: Duration = Duration::from_secs(30);

struct Service {
    schema: Arc<Schema>,
    tuner: Arc<Mutex<Tuner>>,
    housekeeper: Arc<Housekeeper>,
    messenger: Messenger,
    /// A client has asked it to yield or stop, so what others changed now would be lost.
    leaving: AtomicBool,
    connections: AtomicU64,
}

/// One connection's state.
struct Client {
    /// Absent in the fuzzer.
    stream: Option<UnixStream>,
    id: u64,
    pid: i32,
    has_lease: bool,
    is_successor: bool,
    stops: bool,
}

/// Starts answering at `path`.
pub fn start(
    path: &Path,
    tuner: Arc<Mutex<Tuner>>,
    housekeeper: Arc<Housekeeper>,
    messenger: Messenger,
) -> Result<SocketFile> {
    let (file, listener) = SocketFile::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    let schema = lock(&tuner).schema().clone();
    let service = Service {
        schema,
        tuner,
        housekeeper,
        messenger,
        leaving: AtomicBool::new(false),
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
            Housekeeper::start(Arc::new(Mutex::new(unused)), None).expect("a thread")
        });
    let service = Service {
        schema: tuner.schema().clone(),
        tuner: Arc::new(Mutex::new(tuner)),
        housekeeper: IDLE_HOUSEKEEPER.clone(),
        messenger: Messenger::new().expect("a socket").0,
        leaving: AtomicBool::new(false),
        connections: AtomicU64::new(0),
    };
    let mut client = Client {
        stream: None,
        id: 0,
        pid: 1,
        has_lease: false,
        is_successor: false,
        stops: false,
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
            stream: connection.stream().try_clone().ok(),
            id: self.connections.fetch_add(1, Ordering::Relaxed),
            pid: peer.pid(),
            has_lease: false,
            is_successor: false,
            stops: false,
        };
        loop {
            let line = connection.read_line(MAX_REQUEST_BYTES, (!client.has_lease).then_some(IDLE));
            let answer = match &line {
                Ok(line) => self.parse(line).and_then(|r| self.answer(r, &mut client)),
                Err(NoLine::Closed) => break,
                Err(NoLine::TooLong) => refuse(Code::TooLong, "a request may have 1 MiB at most"),
                Err(NoLine::TooSlow) => refuse(Code::Timeout, "no whole request came in time"),
            };
            if connection.send(&self.encode(answer)).is_err() || line.is_err() || client.stops {
                break;
            }
        }
        if client.stops {
            // Only now, so that the answer is out. The end of the process closes the connection.
            std::mem::forget(client.stream.take());
            self.messenger.send(Order::Stop);
        } else if client.is_successor {
            self.messenger.send(Order::Resume);
            self.leaving.store(false, Ordering::SeqCst);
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
        let leaving = match request {
            Request::Yield {} | Request::Stop {} => self.leaving.swap(true, Ordering::SeqCst),
            _ => self.leaving.load(Ordering::SeqCst),
        };
        if leaving && !client.is_successor {
            return refuse(Code::Busy, "the scheduler is stopping or handing over");
        }
        self.perform(request, client).or_else(|error| {
            let code = match Status::of(&error) {
                Status::Invalid => Code::Invalid,
                Status::NotRunning => Code::NotRunning,
                _ => Code::Failed,
            };
            refuse(code, format!("{error:#}"))
        })
    }

    /// Returns once the scheduler is detached.
    fn make_way(&self, client: &mut Client) -> Result<()> {
        client.is_successor = true;
        // A request that waited for a stopped loader may have outlived its sender.
        let streams = Vec::from_iter(client.stream.iter().map(AsFd::as_fd));
        let hung_up = sys::wait_readable(&streams, Some(Duration::ZERO)).contains(&true);
        ensure!(!hung_up, "a successor must wait for the answer");
        let (sender, detached) = mpsc::channel();
        self.messenger.send(Order::Yield(client.pid, sender));
        detached
            .recv()
            .map_err(|_| Status::NotRunning.because("the scheduler is not attached"))
    }

    fn perform(&self, request: Request, client: &mut Client) -> Result<Value> {
        let tuner = &*self.tuner;
        match request {
            Request::Get {} => Ok(json!(lock(tuner).report())),
            Request::Count {} => Ok(json!(census::report(tuner))),
            Request::Diff {} => Ok(json!(stored::drift(tuner)?)),
            Request::Export { without_flags } => Ok(json!(lock(tuner).export(without_flags)?)),
            Request::Reload { saved } => Ok(json!(stored::reload(tuner, saved)?)),
            Request::Reset { names, defaults } => {
                let cause = format!("reset by pid {}", client.pid);
                Ok(json!(match defaults {
                    true => lock(tuner).reset(&names, Basis::Defaults, &cause)?,
                    false => stored::reset(tuner, &names, &cause)?,
                }))
            }
            Request::Yield {} => self.make_way(client).map(|()| Value::Null),
            Request::Stop {} => {
                client.stops = true;
                Ok(Value::Null)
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
