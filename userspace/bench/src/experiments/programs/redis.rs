//! Redis, alone and beside a build.
//!
//! One server with one client flips between two rates over twofold apart, by where the two happen
//! to run. So there is a pair for each CPU.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::client::{Connection, exchange, offer};
use super::command::{Daemon, command, output, server_folder};
use super::make::Build;
use super::{half_load, kept, window};
use crate::experiments::{Figures, Setup, figures};
use crate::suite::{BUILD_TIME, HALF_LOAD_P99, P99, REQUESTS};
use crate::{Samples, secs, sleep};

const CONNECTIONS: usize = 10;

/// The key is the one that redis-benchmark reads.
const SET: &[u8] = b"SET key:__rand_int__ xxx\r\n";
const GET: &[u8] = b"*2\r\n$3\r\nGET\r\n$16\r\nkey:__rand_int__\r\n";

/// Each listens only on a socket in their folder. They stay up between experiments.
pub struct Servers {
    sockets: Vec<PathBuf>,
    _tasks: Vec<Daemon>,
    _folder: TempDir,
}

fn connect(path: &Path) -> Result<UnixStream> {
    let socket = UnixStream::connect(path)?;
    socket.set_read_timeout(Some(secs(60)))?;
    Ok(socket)
}

impl Servers {
    fn of(setup: &Setup) -> Result<&Self> {
        kept(&setup.redis, || Self::start(setup))
    }

    fn start(setup: &Setup) -> Result<Self> {
        let folder = server_folder(setup)?;
        let sockets = Vec::from_iter(
            setup
                .cpus
                .iter()
                .map(|cpu| folder.path().join(cpu.to_string())),
        );
        let start = |socket: &PathBuf| {
            Daemon::start(Signal::SIGTERM, || {
                let mut redis = command("redis-server", "--port 0 --unixsocket")?;
                redis.arg(socket).args(["--save", ""]).current_dir(&folder);
                Ok(redis)
            })
        };
        let tasks = sockets.iter().map(start).collect::<Result<Vec<_>>>()?;
        for (socket, server) in sockets.iter().zip(&tasks) {
            server.await_ready("Redis", || connect(socket).is_ok())?;
            exchange(&mut connect(socket)?, SET, b"+OK\r\n")?;
        }
        Ok(Self {
            sockets,
            _tasks: tasks,
            _folder: folder,
        })
    }

    /// The requests per second until the last pair is done, and the worst pair's p99 in µs.
    fn saturate(&self, requests: u32) -> Result<(f64, f64)> {
        let args = format!("--csv -t get -c {CONNECTIONS} -n {requests} -s");
        let benchmark =
            |socket| rate_and_p99(&output(command("redis-benchmark", &args)?.arg(socket))?);
        thread::scope(|scope| {
            let clients = Vec::from_iter(
                self.sockets
                    .iter()
                    .map(|socket| scope.spawn(move || benchmark(socket))),
            );
            let (mut slowest, mut worst) = (f64::INFINITY, 0.0);
            for client in clients {
                let (rate, p99) = client.join().map_err(|_| anyhow!("a client panicked"))??;
                (slowest, worst) = (rate.min(slowest), p99.max(worst));
            }
            Ok((slowest * self.sockets.len() as f64, worst))
        })
    }

    fn offer<T>(
        &self,
        setup: &Setup,
        rate: f64,
        meanwhile: impl FnOnce() -> T,
    ) -> Result<(Samples, T)> {
        let group = |socket: &PathBuf| {
            let connection = |_| Connection::new(connect(socket)?, GET, b"xxx\r\n");
            (0..CONNECTIONS).map(connection).collect()
        };
        let groups = self.sockets.iter().map(group).collect::<Result<_>>()?;
        offer(groups, rate, window(setup) / 10, meanwhile)
    }
}

/// Reads redis-benchmark's CSV, which gives latencies in ms.
fn rate_and_p99(report: &str) -> Result<(f64, f64)> {
    let row = |first: &str| report.lines().find(|line| line.starts_with(first));
    let value = |name: &str| -> Option<f64> {
        let mut cells = row("\"test\"")?.split(',').zip(row("\"GET\"")?.split(','));
        let (_, cell) = cells.find(|(heading, _)| heading.trim_matches('"') == name)?;
        cell.trim_matches('"').parse().ok()
    };
    let both = value("rps").zip(value("p99_latency_ms").map(|p99| 1e3 * p99));
    both.with_context(|| {
        format!("redis-benchmark, of version 6.2 or later, gave no rate and p99: {report}")
    })
}

pub fn alone(setup: &Setup) -> Result<Figures> {
    let servers = Servers::of(setup)?;
    let (rate, p99) = servers.saturate(setup.count(60_000))?;
    let half = half_load(setup, "redis", rate);
    let (latencies, ()) = servers.offer(setup, half, || sleep(window(setup)))?;
    figures([
        (REQUESTS, rate),
        (P99, p99),
        (HALF_LOAD_P99, latencies.p99_us()),
    ])
}

pub fn beside_make(setup: &Setup) -> Result<Figures> {
    let (build, servers) = (Build::new(setup)?, Servers::of(setup)?);
    let builder = build.endlessly()?;
    let (rate, p99) = servers.saturate(setup.count(20_000))?;
    builder.check_running()?;
    drop(builder);
    let half = half_load(setup, "redis beside make", rate);
    let (latencies, time) = servers.offer(setup, half, || build.time_ms())?;
    figures([
        (REQUESTS, rate),
        (P99, p99),
        (HALF_LOAD_P99, latencies.p99_us()),
        (BUILD_TIME, time?),
    ])
}
