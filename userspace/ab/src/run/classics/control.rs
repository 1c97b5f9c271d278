//! A client of the control socket that docs/tuning.md describes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Change;
use crate::host;
use crate::job::wait_until;

const SOCKET: &str = "/run/scx-classics/control";
const MAX_ANSWER_BYTES: u64 = 64 << 20;
pub const TIMEOUT: Duration = Duration::from_secs(10);

fn exchange(mut request: Value) -> Result<(Value, UnixStream)> {
    // The socket appears a moment after the scheduler attaches.
    let mut stream = None;
    wait_until(TIMEOUT, || {
        stream = UnixStream::connect(host::path(SOCKET)).ok();
        stream.is_some() || host::SchedExt::read().is_disabled()
    });
    let mut stream = stream.with_context(|| format!("nothing listens at {SOCKET}"))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    request["version"] = 1.into();
    stream.write_all(format!("{request}\n").as_bytes())?;

    let mut line = String::new();
    let read = BufReader::new((&stream).take(MAX_ANSWER_BYTES)).read_line(&mut line);
    let mut answer: Value = (read.ok().and_then(|_| serde_json::from_str(&line).ok()))
        .filter(Value::is_object)
        .context("the scheduler does not answer")?;
    ensure!(
        answer["ok"] == true,
        "the scheduler refused: {}",
        answer["error"]["message"]
    );
    Ok((answer["result"].take(), stream))
}

pub fn call(request: Value) -> Result<Value> {
    exchange(request).map(|(result, _)| result)
}

fn set_request(change: &Change, lease: bool) -> Value {
    let mut request = json!(change);
    (request["request"], request["lease"]) = ("set".into(), lease.into());
    request
}

pub fn set(change: &Change) -> Result<()> {
    call(set_request(change, false)).map(drop)
}

/// A change that the scheduler undoes when this connection closes, as it does if we are killed.
pub struct Lease(UnixStream);

impl Lease {
    pub fn take(change: &Change) -> Result<Self> {
        exchange(set_request(change, true)).map(|(_, stream)| Self(stream))
    }

    /// Returns once the change is undone, which is when the scheduler closes its end.
    pub fn release(mut self) -> Result<()> {
        self.0.shutdown(Shutdown::Write)?;
        ensure!(
            self.0.read(&mut [0])? == 0,
            "the scheduler spoke out of turn"
        );
        Ok(())
    }
}
