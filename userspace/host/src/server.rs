//! What the servers share: a thread per client, and bounds on their number, on the size of a
//! request and on the time that one may take.

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// For each server.
pub const MAX_CLIENTS: usize = 64;

/// The time allowed to finish a request once it has begun, and to read an answer.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// A connection of either family.
pub trait Stream: Read + Write + Send + 'static {
    /// Bounds each later read and write.
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()>;
}

impl Stream for UnixStream {
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(timeout)?;
        self.set_write_timeout(timeout)
    }
}

impl Stream for TcpStream {
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(timeout)?;
        self.set_write_timeout(timeout)
    }
}

/// Why no line was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoLine {
    /// The other end has gone.
    Closed,
    /// The line is over its limit.
    TooLong,
    /// It did not begin, or end, in time.
    TooSlow,
}

/// A stream of lines. Its deadlines cover a whole line, so a trickle of bytes cannot hold it.
pub struct Connection<S>(BufReader<S>);

impl<S: Stream> Connection<S> {
    /// Takes over `stream`.
    pub fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    /// What it reads from.
    pub fn stream(&self) -> &S {
        self.0.get_ref()
    }

    fn arm(&self, deadline: Option<Instant>) -> io::Result<()> {
        match deadline.map(|at| at.saturating_duration_since(Instant::now())) {
            Some(Duration::ZERO) => Err(ErrorKind::TimedOut.into()),
            left => self.stream().set_timeout(left),
        }
    }

    /// The next line, of `limit` bytes at most, which must begin within `idle`.
    pub fn read_line(&mut self, limit: usize, idle: Option<Duration>) -> Result<Vec<u8>, NoLine> {
        let mut line = Vec::new();
        let mut deadline = idle.map(|idle| Instant::now() + idle);
        loop {
            let available = match self.arm(deadline).and_then(|()| self.0.fill_buf()) {
                Ok([]) if !line.is_empty() => return Ok(line),
                Ok([]) => return Err(NoLine::Closed),
                Ok(available) => available,
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted => continue,
                    ErrorKind::TimedOut | ErrorKind::WouldBlock => return Err(NoLine::TooSlow),
                    _ => return Err(NoLine::Closed),
                },
            };
            if line.is_empty() {
                deadline = Some(Instant::now() + PATIENCE);
            }
            let end = available.iter().position(|&byte| byte == b'\n');
            let taken = end.unwrap_or(available.len());
            if line.len() + taken > limit {
                return Err(NoLine::TooLong);
            }
            line.extend_from_slice(&available[..taken]);
            self.0.consume(taken + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(line);
            }
        }
    }

    /// Writes all of `text`, within [`PATIENCE`].
    pub fn send(&mut self, text: &str) -> io::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            self.arm(Some(deadline))?;
            match self.0.get_mut().write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Serves each connection from `accept` on a thread of its own, until the process ends. A client
/// past the limit is sent `busy` and dropped.
pub fn serve<S: Stream>(
    name: &'static str,
    accept: impl Fn() -> io::Result<S> + Send + 'static,
    busy: String,
    handle: impl Fn(Connection<S>) + Send + Sync + 'static,
) -> Result<()> {
    let thread = move || thread::Builder::new().name(name.into());
    let handle = Arc::new(handle);
    let listen = move || {
        loop {
            let Ok(mut connection) = accept().map(Connection::new) else {
                // Out of descriptors or memory. The client stays in the backlog.
                thread::sleep(Duration::from_secs(1));
                continue;
            };
            // Each client's thread holds one reference.
            if Arc::strong_count(&handle) > MAX_CLIENTS {
                let _ = connection.send(&busy);
                continue;
            }
            let handle = handle.clone();
            let _ = thread().spawn(move || handle(connection));
        }
    };
    thread().spawn(listen).context("cannot start a thread")?;
    Ok(())
}

/// A socket's name, which is removed on drop unless a successor has taken it.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    /// Replaces whatever is at `path`. Only the attached scheduler may call this, which is what
    /// proves an earlier socket stale.
    pub fn bind(path: &Path) -> Result<(Self, UnixListener)> {
        let bind = || -> io::Result<_> {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)?;
            let (path, inode) = (path.to_owned(), fs::metadata(path)?.ino());
            Ok((Self { path, inode }, listener))
        };
        bind().with_context(|| format!("cannot listen on {}", path.display()))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::metadata(&self.path).is_ok_and(|metadata| metadata.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
