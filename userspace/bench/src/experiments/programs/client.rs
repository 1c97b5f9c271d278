//! An open-loop client, for servers whose own benchmarks wait for each answer.
//!
//! It sends at random times whatever the answers do, and counts a latency from the time at which
//! the request was due. So a stall delays every request that falls into it, as it would for users.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::{Samples, now, secs, sleep};

/// How long the last answers may take.
const PATIENCE: Duration = secs(60);

/// More requests than this wait in the client, since a full socket would block it.
const MAX_UNANSWERED: usize = 64;

pub trait Socket: Read + Write + AsFd + Send {}

impl<S: Read + Write + AsFd + Send> Socket for S {}

/// Sends `request`, and returns the length of its answer, which must end in `ending`.
pub fn exchange(socket: &mut impl Socket, request: &[u8], ending: &[u8]) -> Result<usize> {
    socket.write_all(request)?;
    let (mut answer, mut buffer) = (Vec::new(), [0; 4096]);
    while !answer.ends_with(ending) {
        let length = socket.read(&mut buffer).unwrap_or(0);
        ensure!(
            length > 0,
            "the server answered {:?}",
            String::from_utf8_lossy(&answer)
        );
        answer.extend(&buffer[..length]);
    }
    Ok(answer.len())
}

/// A connection on which every answer has the same length.
pub struct Connection<S> {
    socket: S,
    request: &'static [u8],
    answer_length: usize,
    /// When each unanswered request was due. The first `sent` are with the server.
    due: VecDeque<Duration>,
    sent: usize,
    /// How much of the next answer has come.
    received: usize,
}

impl<S: Socket> Connection<S> {
    pub fn new(mut socket: S, request: &'static [u8], ending: &[u8]) -> Result<Self> {
        Ok(Self {
            answer_length: exchange(&mut socket, request, ending)?,
            socket,
            request,
            due: VecDeque::new(),
            sent: 0,
            received: 0,
        })
    }

    fn send(&mut self) -> io::Result<()> {
        let count = self.due.len().min(MAX_UNANSWERED) - self.sent;
        self.sent += count;
        self.socket.write_all(&self.request.repeat(count))
    }

    /// Reads once, and returns when the requests that this answers were due.
    fn receive(&mut self, buffer: &mut [u8]) -> Result<impl Iterator<Item = Duration>> {
        match self.socket.read(buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) => return Err(anyhow!("the server closed a connection")),
            length => self.received += length?,
        }
        let answers = self.received / self.answer_length;
        self.received %= self.answer_length;
        self.sent = self
            .sent
            .checked_sub(answers)
            .context("an answer came unasked")?;
        Ok(self.due.drain(..answers))
    }
}

/// One thread's requests, until `end` is set and all that were due by then have their answers.
/// Returns when each was due, and its latency.
fn drive<S: Socket>(
    mut connections: Vec<Connection<S>>,
    mean_gap: Duration,
    mut rng: Rng,
    first: Duration,
    end: &OnceLock<Duration>,
) -> Result<Vec<(Duration, Duration)>> {
    // SAFETY: no pointers. The default slack would count as 50 µs of latency.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1usize) };
    let (mut latencies, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    let (mut next, mut turn) = (first, 0);
    loop {
        let end = end.get().copied().unwrap_or(Duration::MAX);
        while next <= now().min(end) {
            turn = (turn + 1) % connections.len();
            connections[turn].due.push_back(next);
            next += mean_gap.mul_f64(-(1.0 - rng.f64()).ln());
        }
        connections.iter_mut().try_for_each(Connection::send)?;
        let mut waiting = Vec::from_iter(connections.iter_mut().filter(|one| one.sent > 0));
        if next > end && waiting.is_empty() {
            return Ok(latencies);
        }
        let timeout = if next > end {
            PATIENCE
        } else {
            next.saturating_sub(now())
        };
        let mut polled = Vec::from_iter(
            waiting
                .iter()
                .map(|one| PollFd::new(one.socket.as_fd(), PollFlags::POLLIN)),
        );
        match ppoll(&mut polled, Some(timeout.into()), None) {
            Err(Errno::EINTR) => continue,
            ready => ensure!(ready? > 0 || next <= end, "the server stopped answering"),
        }
        let ready = Vec::from_iter(polled.iter().map(|one| one.any() != Some(false)));
        for (connection, _) in waiting.iter_mut().zip(ready).filter(|(_, ready)| *ready) {
            let answered = connection.receive(&mut buffer)?;
            let time = now();
            latencies.extend(answered.map(|due| (due, time - due)));
        }
    }
}

/// Offers `rate` requests a second, from a thread for each group of connections. After `warm_up`
/// it runs `meanwhile`, and returns the latencies of the requests that were due during that.
pub fn offer<S: Socket, T>(
    groups: Vec<Vec<Connection<S>>>,
    rate: f64,
    warm_up: Duration,
    meanwhile: impl FnOnce() -> T,
) -> Result<(Samples, T)> {
    let mean_gap = Duration::try_from_secs_f64(groups.len() as f64 / rate)
        .with_context(|| format!("cannot offer {rate} requests a second"))?;
    let (first, end) = (now(), &OnceLock::new());
    thread::scope(|scope| {
        let threads = Vec::from_iter(groups.into_iter().zip(0..).map(|(group, seed)| {
            scope.spawn(move || drive(group, mean_gap, Rng::with_seed(seed), first, end))
        }));
        sleep(warm_up);
        let (start, result) = (now(), meanwhile());
        end.get_or_init(now);
        let mut all = Vec::new();
        for thread in threads {
            all.extend(thread.join().map_err(|_| anyhow!("a client panicked"))??);
        }
        let measured = all.into_iter().filter(|&(due, _)| due >= start);
        Ok((measured.map(|(_, latency)| latency).collect(), result))
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::{Connection, offer};
    use crate::{ms, sleep};

    #[test]
    fn a_stall_delays_every_request_that_falls_into_it() {
        let (near, mut far) = UnixStream::pair().unwrap();
        let server = std::thread::spawn(move || {
            let mut served = 0;
            while far.read_exact(&mut [0]).is_ok() {
                served += 1;
                if served == 2 {
                    sleep(ms(600));
                }
                far.write_all(b"ok").unwrap();
            }
        });
        let connection = Connection::new(near, b"?", b"ok").unwrap();
        let (latencies, ()) =
            offer(vec![vec![connection]], 1000.0, ms(0), || sleep(ms(400))).unwrap();
        server.join().unwrap();
        // A client that waited for each answer would have one slow request, and no others.
        assert!(latencies.len() > 300, "{latencies}");
        assert!(latencies.p50_us() > 200_000.0, "{latencies}");
    }
}
