//! The statistics socket, in the protocol of scx_stats.
//!
//! That crate's server bounds neither a request's size nor the number of clients, and wants types
//! known at compile time, so only its protocol is used here. The tests use its client.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use scx_classics_host::server::{self, Connection, NoLine, SocketFile};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Collector, Snapshot, fields};

/// The same for every sched_ext scheduler.
pub const SOCKET: &str = "/var/run/scx/root/stats";

/// The longest interval at which a client may ask.
pub const MAX_INTERVAL: Duration = Duration::from_secs(3600);
const MAX_REQUEST_BYTES: usize = 4096;

#[derive(Deserialize)]
struct Request {
    req: String,
    #[serde(default)]
    args: BTreeMap<String, String>,
}

type Answer = Result<Value, (i32, String)>;

/// Starts answering at `path`.
pub fn start(path: &Path, collector: Arc<Collector>) -> Result<SocketFile> {
    let (file, listener) = SocketFile::bind(path)?;
    server::serve(
        "stats",
        move || Ok(listener.accept()?.0),
        encode(Err((libc::EBUSY, "too many clients".into()))),
        move |connection| converse(&collector, connection),
    )?;
    Ok(file)
}

fn encode(answer: Answer) -> String {
    let (errno, body) = answer.map_or_else(|(errno, why)| (errno, why.into()), |body| (0, body));
    format!("{}\n", json!({ "errno": errno, "args": { "resp": body } }))
}

fn converse(collector: &Collector, mut connection: Connection<UnixStream>) {
    let Ok(mut previous) = collector.total() else {
        return;
    };
    loop {
        let line = connection.read_line(MAX_REQUEST_BYTES, Some(MAX_INTERVAL + server::PATIENCE));
        let answer = match &line {
            Ok(line) => answer(collector, line, &mut previous),
            Err(NoLine::Closed) => return,
            Err(NoLine::TooLong) => Err((libc::EMSGSIZE, "the request is over 4 KiB".into())),
            Err(NoLine::TooSlow) => Err((libc::ETIMEDOUT, "no whole request came in time".into())),
        };
        if connection.send(&encode(answer)).is_err() || line.is_err() {
            return;
        }
    }
}

fn answer(collector: &Collector, line: &[u8], previous: &mut Snapshot) -> Answer {
    let invalid = |why: String| (libc::EINVAL, why);
    let request: Request = serde_json::from_slice(line).map_err(|e| invalid(e.to_string()))?;
    let total = || collector.total().map_err(|e| (libc::EIO, format!("{e:#}")));
    let target = request.args.get("target").map_or("top", String::as_str);
    let policy = &collector.policy;
    match (request.req.as_str(), target) {
        ("stats_meta", _) => Ok(fields::meta(policy)),
        ("stats", "total") => Ok(fields::values(policy, &total()?)),
        ("stats", "top") => {
            let earlier = std::mem::replace(previous, total()?);
            Ok(fields::values(policy, &previous.since(&earlier)))
        }
        ("stats", _) => Err(invalid(format!(
            "the targets are top and total, not {target:?}"
        ))),
        (other, _) => Err(invalid(format!(
            "the requests are stats and stats_meta, not {other:?}"
        ))),
    }
}
