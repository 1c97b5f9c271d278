//! PostgreSQL under pgbench.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::command::{Daemon, command, output, run_connected, server_folder, server_user};
use super::{half_load, kept, window};
use crate::experiments::{Figures, Setup, figures};
use crate::suite::{HALF_LOAD_P99, P99, READS, TRANSACTIONS};
use crate::{Samples, ms, read, secs, sleep, us};

/// No background work may fall into one scheduler's window and not into another's.
const SETTINGS: &str = "-c listen_addresses= -c fsync=off -c jit=off -c autovacuum=off \
    -c full_page_writes=off -c wal_init_zero=off -c checkpoint_timeout=1d -c max_wal_size=64MB";

/// Reads the accounts and their index into the server's buffers.
const WARM_UP: &str = "SELECT count(abalance) FROM pgbench_accounts;
    SET enable_seqscan = off;
    SELECT count(aid) FROM pgbench_accounts WHERE aid > 0;";

/// A server with pgbench's tables. It listens only on a socket in its own folder, and stays up
/// between experiments so that its buffers are warm.
pub struct Database {
    _server: Daemon,
    folder: TempDir,
}

fn command_in(folder: &Path, name: &str, args: &str) -> Result<Command> {
    let mut command = command(name, args)?;
    // The caller's own settings must not lead a client to another server.
    command
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap_or_default());
    command.envs([
        ("LC_ALL", "C"),
        ("PGUSER", "bench"),
        ("PGDATABASE", "postgres"),
    ]);
    command.env("PGHOST", folder).current_dir(folder);
    if let Some(user) = server_user() {
        command.uid(user).gid(user);
    }
    Ok(command)
}

fn clients(setup: &Setup) -> usize {
    2 * setup.cpus.len()
}

impl Database {
    fn new(setup: &Setup) -> Result<Self> {
        let folder = server_folder(setup)?;
        let path = &folder.path().to_owned();
        output(&mut command_in(
            path,
            "initdb",
            "-D data -A trust -U bench --no-sync",
        )?)?;
        let args = format!("-D data {SETTINGS} -N {} -k", 2 * clients(setup) + 10);
        let server = Daemon::start(Signal::SIGQUIT, || {
            let mut postgres = command_in(path, "postgres", &args)?;
            postgres.arg(path).stderr(Stdio::null());
            Ok(postgres)
        })?;
        server.await_ready("PostgreSQL", || {
            read(path.join("data/postmaster.pid")).is_ok_and(|status| status.ends_with("ready"))
        })?;
        output(&mut command_in(path, "pgbench", "-i -q -I dtGvp")?)?;
        let script = path.join("warm-up");
        fs::write(&script, WARM_UP)?;
        chown(script, server_user(), server_user())?;
        output(&mut command_in(path, "pgbench", "-n -t 1 -f warm-up")?)?;
        Ok(Self {
            _server: server,
            folder,
        })
    }

    /// The transactions per second over `length`, and their latencies. pgbench's own summary has no
    /// percentiles, and includes each new connection's slow first queries; so this reads its logs.
    fn measure(&self, setup: &Setup, options: &str, length: Duration) -> Result<(f64, Samples)> {
        // A long run on a fast machine would log gigabytes.
        let sampled = ms(500).div_duration_f64(length).min(1.0);
        let (threads, clients, limit) =
            (setup.cpus.len(), clients(setup), 2 * length.as_secs() + 60);
        let args = format!(
            "{options} -M prepared -c {clients} -j {threads} -T {limit} --random-seed 1 \
             --log --log-prefix log --sampling-rate {sampled}"
        );
        let mut pgbench = command_in(self.folder.path(), "pgbench", &args)?;
        // Its limit is in whole seconds, and arrives as this signal.
        let (_, (start, end)) = run_connected(&mut pgbench, clients, Signal::SIGALRM, || {
            // New connections start slowly, and at a fixed rate they leave a backlog.
            sleep((length / 5).max(ms(140)));
            let start = SystemTime::now();
            sleep(length);
            let end = SystemTime::now();
            // The window's last transactions must not have to compete with servers that exit.
            sleep(length / 10);
            (start, end)
        })?;
        let mut transactions = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"log."))
            {
                for line in read(&path)?.lines() {
                    transactions.push(
                        ending_and_latency(line)
                            .with_context(|| format!("pgbench logged {line:?}"))?,
                    );
                }
                fs::remove_file(path)?;
            }
        }
        let within = |time| (start..end).contains(&time);
        let done = transactions
            .iter()
            .filter(|&&(ending, _)| within(ending))
            .count();
        ensure!(
            done > 0,
            "no transaction ended within {length:?}; raise --length-pct"
        );
        let rate = done as f64 / sampled / end.duration_since(start)?.as_secs_f64();
        transactions.retain(|&(ending, latency)| within(ending - latency));
        let latencies = transactions.into_iter().map(|(_, latency)| latency);
        Ok((rate, latencies.collect()))
    }
}

/// A line of the log has the client, the count, the latency in µs, the script and the time of day.
fn ending_and_latency(line: &str) -> Option<(SystemTime, Duration)> {
    let mut fields = line.split(' ').map(|field| field.parse().ok());
    let (latency, seconds, micros) = (fields.nth(2)??, fields.nth(1)??, fields.next()??);
    Some((
        SystemTime::UNIX_EPOCH + secs(seconds) + us(micros),
        us(latency),
    ))
}

fn pgbench(setup: &Setup, options: &str, label: &'static str) -> Result<Figures> {
    let (database, length) = (
        kept(&setup.database, || Database::new(setup))?,
        window(setup),
    );
    let (rate, saturated) = database.measure(setup, options, length)?;
    // With a rate, pgbench counts each latency from the time at which the transaction was due.
    let paced = format!("{options} --rate {}", half_load(setup, label, rate));
    let (_, half) = database.measure(setup, &paced, length)?;
    figures([
        (label, rate),
        (P99, saturated.p99_us()),
        (HALF_LOAD_P99, half.p99_us()),
    ])
}

pub fn reads(setup: &Setup) -> Result<Figures> {
    pgbench(setup, "-n -b select-only", READS)
}

/// In pgbench's default script all clients would queue for the one row of the branches' table.
/// Without `-n`, it first empties the history that earlier runs wrote.
pub fn writes(setup: &Setup) -> Result<Figures> {
    pgbench(setup, "-b simple-update", TRANSACTIONS)
}
