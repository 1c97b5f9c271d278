//! nginx, serving a small file to wrk over the loopback interface.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::chown;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::client::{Connection, offer};
use super::command::{Daemon, command, numbers_after, run_connected, server_folder, server_user};
use super::{half_load, window};
use crate::experiments::{Figures, Setup, figures};
use crate::suite::{HALF_LOAD_P99, P99, REQUESTS};
use crate::{secs, sleep};

/// For each CPU.
const CONNECTIONS: usize = 10;
const REQUEST: &[u8] = b"GET /page HTTP/1.1\r\nHost: localhost\r\n\r\n";
const PAGE_END: &str = "the end\n";

struct Server {
    address: SocketAddr,
    _task: Daemon,
    _folder: TempDir,
}

impl Server {
    fn start(setup: &Setup) -> Result<Self> {
        let folder = server_folder(setup)?;
        // wrk knows no Unix sockets, so the kernel is asked for a port that is free.
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let workers = setup.cpus.len();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path temp;"))
            .join(" ");
        let configuration = format!(
            "daemon off; pid pid; error_log stderr; worker_processes {workers}; events {{}}
            http {{
                access_log off; keepalive_requests 2000000000; {temporary}
                server {{ listen {address} reuseport; location = /page {{ root .; }} location / {{ return 404; }} }}
            }}"
        );
        for (name, text) in [
            ("nginx.conf", configuration),
            ("page", format!("{PAGE_END:>1024}")),
        ] {
            fs::write(folder.path().join(name), text)?;
            chown(folder.path().join(name), server_user(), server_user())?;
        }
        let task = Daemon::start(Signal::SIGTERM, || {
            let mut nginx = command("nginx", "-e stderr -c nginx.conf -p")?;
            nginx.arg(folder.path());
            Ok(nginx)
        })?;
        // It writes this file once the port is its own, so no request goes to another server.
        task.await_ready("nginx", || folder.path().join("pid").exists())?;
        Ok(Self {
            address,
            _task: task,
            _folder: folder,
        })
    }

    fn connect(&self) -> Result<Connection<TcpStream>> {
        let socket = TcpStream::connect(self.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(secs(60)))?;
        Connection::new(socket, REQUEST, PAGE_END.as_bytes())
    }

    /// The requests per second, and their p99 in µs.
    fn saturate(&self, setup: &Setup) -> Result<(f64, f64)> {
        let (threads, length) = (setup.cpus.len(), window(setup));
        let (connections, limit) = (CONNECTIONS * threads, length.as_secs() + 60);
        let args = format!(
            "--latency -t {threads} -c {connections} -d {limit} http://{}/page",
            self.address
        );
        let mut wrk = command("wrk", &args)?;
        // Its own limit is in whole seconds, but it reports when it is interrupted.
        let (report, ()) = run_connected(&mut wrk, connections, Signal::SIGINT, || sleep(length))?;
        ensure!(
            !report.contains("Non-2xx") && !report.contains("Socket errors"),
            "requests failed: {report}"
        );
        let p99 = p99_us(&report).with_context(|| format!("wrk gave no p99: {report}"))?;
        Ok((numbers_after(&report, "Requests/sec:")?[0], p99))
    }
}

fn p99_us(report: &str) -> Option<f64> {
    let time = report
        .lines()
        .find_map(|line| line.trim().strip_prefix("99%"))?
        .trim();
    let in_unit =
        |(unit, us): (&str, f64)| Some(us * time.strip_suffix(unit)?.parse::<f64>().ok()?);
    [("us", 1.0), ("ms", 1e3), ("s", 1e6)]
        .into_iter()
        .find_map(in_unit)
}

pub fn wrk(setup: &Setup) -> Result<Figures> {
    let server = Server::start(setup)?;
    // Their first answers show that the workers are up.
    let group = |_| (0..CONNECTIONS).map(|_| server.connect()).collect();
    let groups = || setup.cpus.iter().map(group).collect::<Result<Vec<_>>>();
    drop(groups()?);
    let (rate, p99) = server.saturate(setup)?;
    let (half, length) = (half_load(setup, "nginx", rate), window(setup));
    let (latencies, ()) = offer(groups()?, half, length / 10, || sleep(length))?;
    figures([
        (REQUESTS, rate),
        (P99, p99),
        (HALF_LOAD_P99, latencies.p99_us()),
    ])
}

#[cfg(test)]
mod tests {
    use super::p99_us;

    #[test]
    fn the_p99_is_read_in_each_unit() {
        let report = |time| {
            format!("  Latency  1.00ms  2.00ms  9.00ms  70.99%\n  90%  1.00us\n  99%  {time}\n")
        };
        let read = ["812.00us", "2.50ms", "1.25s ", "soon"].map(|time| p99_us(&report(time)));
        assert_eq!(read, [Some(812.0), Some(2500.0), Some(1.25e6), None]);
    }
}
