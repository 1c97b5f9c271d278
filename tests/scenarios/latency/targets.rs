//! What a target is worth on four CPUs in lockstep, and what it costs the work beside it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use scx_tests::prelude::*;

use crate::policies::{PEERS, POLICIES, needing_all};
use crate::redis;

pub fn scenarios() -> Vec<Scenario> {
    let shape = |scenario: Scenario| {
        let scenario = scenario.on(Machine::cpus(4).lockstep()).kernels(&["7.3"]);
        scenario.needs(&["hackbench"]).timeout(secs(1800))
    };
    let mut all = Vec::from(POLICIES.map(|policy| {
        shape(Scenario::bench(format!("sleeper_{policy}"), sleeper).under(policy, &[]))
    }));
    all.push(needing_all(shape(Scenario::bench("redis", redis))).needs(&[redis::PROGRAM]));
    all.extend(PEERS.map(|program| {
        let peer = program.trim_start_matches("scx_");
        let scenario = Scenario::bench(format!("peer_{peer}"), move |g| redis_under_peer(g, peer));
        shape(scenario).needs(&[redis::PROGRAM, program])
    }));
    all
}

fn hackbench(member: Builder, loops: &str) -> Result<Tasks> {
    member.program("hackbench", &["-g", "2", "-f", "10", "-l", loops])
}

/// The background's rate, while a `sleeper` runs or none does; and the window.
type Background = fn(&[Task]) -> Result<(f64, Measurement)>;

fn hogs_rate(sleeper: &[Task]) -> Result<(f64, Measurement)> {
    let hogs = task().count(8).counting_hog()?;
    sleep(ms(300));
    let window = measure(secs(2), &[&hogs, sleeper])?;
    Ok((window.per_second(window.usage(&hogs).operations), window))
}

fn hackbenchs_rate(sleeper: &[Task]) -> Result<(f64, Measurement)> {
    let window = Window::open(&[sleeper])?;
    hackbench(task(), "2000")?.wait()?;
    let window = window.close()?;
    Ok((window.per_second(1), window))
}

fn sleeper(g: &mut Guest) -> Result<()> {
    super::grant(g, "comm=service:latency=200us")?;
    for (name, rate) in [
        ("8 hogs", hogs_rate as Background),
        ("hackbench", hackbenchs_rate),
    ] {
        let (alone, _) = rate(&[])?;
        let sleeper = task().comm("service").sleeper()?;
        let (beside, window) = rate(&sleeper)?;
        let waits = window.samples(&sleeper);
        g.expect(
            &format!("p99 of {} wake-ups beside {name}, us", waits.len()),
            waits.p99_us(),
        )
        .at_most(200.0);
        let loss = 100.0 * (1.0 - beside / alone) - window.share(&sleeper) / g.cpus() as f64;
        g.expect(&format!("{name} lose beyond the sleeper's time, %"), loss)
            .at_most(3.0);
    }
    g.scheduler()?.run(&["reset", "rules"]).map(drop)
}

/// Redis in one cgroup, and batch work in another.
struct Host {
    server: Tasks,
    batch: Cgroup,
    _service: Cgroup,
}

const SOCKET: &str = "/tmp/redis.sock";

impl Host {
    fn start(g: &Guest) -> Result<Self> {
        let (service, batch) = (Cgroup::new("redis")?, Cgroup::new("batch")?);
        redis::install(g)?;
        let args = ["--port", "0", "--unixsocket", SOCKET, "--save", ""];
        let server = task().cgroup(&service).program("redis-server", &args)?;
        wait_until(
            "Redis",
            secs(10),
            || Ok(UnixStream::connect(SOCKET).is_ok()),
        )?;
        Ok(Self {
            server,
            batch,
            _service: service,
        })
    }

    /// Sends requests at random times, whatever the answers do. The client is real-time, since it
    /// stands for another machine.
    fn load(&self, mean_gap: Duration, length: Duration) -> Result<(Measurement, Tasks)> {
        const REQUEST: &[u8] = b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n";
        const ANSWER: &[u8] = b"$-1\r\n";
        let client = task().policy(Policy::Fifo(1)).spawn(|probe| {
            let socket = &UnixStream::connect(SOCKET)?;
            let (sent, outstanding) = mpsc::channel();
            thread::scope(|scope| {
                scope.spawn(move || -> Result<()> {
                    let (mut rng, mut due) = (fastrand::Rng::with_seed(1), now());
                    loop {
                        due += mean_gap.mul_f64(-(1.0 - rng.f64()).ln());
                        sleep_until(due);
                        sent.send(due)?;
                        { socket }.write_all(REQUEST)?;
                    }
                });
                loop {
                    { socket }.read_exact(&mut [0; ANSWER.len()])?;
                    probe.record(outstanding.recv()?, now());
                }
            })
        })?;
        sleep(ms(50));
        Ok((measure(length, &[&client, &self.server])?, client))
    }

    /// The gap between requests at which Redis alone uses a third of a CPU.
    fn calibrate(&self, g: &Guest) -> Result<Duration> {
        let mut gap = us(500);
        for _ in 0..3 {
            let share = self.load(gap, ms(100))?.0.share(&self.server);
            gap = gap.mul_f64(share / 33.3);
        }
        g.expect("requests a second", 1.0 / gap.as_secs_f64())
            .report();
        Ok(gap)
    }

    fn p99_us(&self, g: &Guest, gap: Duration) -> Result<f64> {
        let member = || task().cgroup(&self.batch);
        let _batch = [member().count(8).hog()?, hackbench(member(), "1000000")?];
        sleep(ms(100));
        self.p99_alone_us(g, gap)
    }

    fn p99_alone_us(&self, g: &Guest, gap: Duration) -> Result<f64> {
        let (window, client) = self.load(gap, ms(500))?;
        let times = window.samples(&client);
        g.expect("a request's p50, us", times.p50_us()).report();
        g.expect("Redis, % of a CPU", window.share(&self.server))
            .report();
        Ok(times.p99_us())
    }
}

fn redis(g: &mut Guest) -> Result<()> {
    let host = Host::start(g)?;
    let gap = host.calibrate(g)?;
    // Requests also wait for one another, which no scheduler can help.
    g.expect("the p99 on an idle machine, us", host.p99_alone_us(g, gap)?)
        .report();
    let kernel = host.p99_us(g, gap)?;
    g.expect("the kernel's p99, us", kernel).report();
    host.batch.set("cpu.idle", 1)?;
    let tuned = host.p99_us(g, gap)?;
    g.expect("with cpu.idle on the batch work, us", tuned)
        .report();
    host.batch.set("cpu.idle", 0)?;
    for policy in POLICIES {
        g.under(policy, &["--rule", "cgroup=/redis:latency=200us"], |g| {
            g.expect("p99, us", host.p99_us(g, gap)?)
                .at_most(tuned.min(kernel / 5.0));
            Ok(())
        })?;
    }
    Ok(())
}

fn redis_under_peer(g: &mut Guest, peer: &str) -> Result<()> {
    let host = Host::start(g)?;
    let gap = host.calibrate(g)?;
    g.under(peer, &[], |g| {
        g.expect("p99, us", host.p99_us(g, gap)?).report();
        Ok(())
    })
}
