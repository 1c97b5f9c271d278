//! `scx_ab tune` on real schedulers: with metrics whose best settings are planted, and with Redis.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use scx_tests::prelude::*;
use serde_json::Value;

use super::{PATIENCE, Run, await_scheduler, loads, number, records, running};

pub fn scenarios() -> Vec<Scenario> {
    let planted = |scenario: Scenario| {
        scenario
            .on(Machine::cpus(1).shift(3))
            .needs(&["scx_eevdf", "scx_fdl"])
    };
    let real = |scenario: Scenario| {
        scenario
            .on(Machine::cpus(2).shift(3).lockstep())
            .needs(&[crate::redis::PROGRAM, "redis-cli"])
            .kernels(&["6.18"])
            .timeout(secs(1200))
    };
    vec![
        planted(Scenario::quick("tune_finds_what_matters", finds)),
        planted(Scenario::full("tune_keeps_what_is_as_good", keeps)),
        planted(Scenario::full("tune_picks_a_policy_and_its_rule", picks)),
        planted(Scenario::full("tune_resumes_and_restores", resumes)),
        real(Scenario::bench("redis_from_why_to_a_verdict", |g| {
            with_redis_beside_hogs(g, &[0, 1], readme)
        }))
        .needs(&["./README.md"]),
        real(Scenario::bench("redis_tuned", |g| {
            with_redis_beside_hogs(g, &[1], tuned)
        }))
        .needs(&["scx_eevdf", "redis-benchmark"]),
    ]
}

/// Serves `cost` of the scheduler's name and its `get`, with 1% noise. Returns the options that read it.
fn plant(cost: fn(&str, &Value) -> f64) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        let mut rng = fastrand::Rng::with_seed(1);
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            let ops = running().unwrap_or_default();
            let name = ops.split('_').next().unwrap_or_default();
            let get = Command::new(format!("scx_{name}"))
                .args(["get", "--json"])
                .output();
            let get = get
                .ok()
                .and_then(|get| serde_json::from_slice(&get.stdout).ok());
            let cost = get.map_or(100.0, |get| cost(name, &get)) * (0.99 + 0.02 * rng.f64());
            let _ = write!(
                client,
                "HTTP/1.0 200 OK\r\n\r\n# TYPE cost gauge\ncost {cost}\n"
            );
        }
    });
    Ok(format!(
        "--metric-url http://{address}/ --metric-name cost --better lower --period 100ms --washout 0s --seed 1"
    ))
}

fn setting(get: &Value, name: &str) -> Value {
    get["settings"][name]["value"].clone()
}

/// Best with a slice of 8 ms and without run-to-parity.
fn bowl(_: &str, get: &Value) -> f64 {
    let off = (number(&setting(get, "slice-us")) / 8000.0).ln();
    100.0 + 4.0 * off * off - 15.0 * f64::from(setting(get, "run-to-parity") == "off")
}

fn tune(g: &Guest, options: &str) -> Result<Run> {
    g.sh("rm -rf /tmp/ab")?;
    Run::spawn_as("tune", options)
}

/// What the scheduler has in effect when it is loaded with best.toml.
fn best(g: &mut Guest, policy: &str) -> Result<Value> {
    g.under(policy, &["--config", "/tmp/ab/best.toml"], |g| {
        Ok(serde_json::from_str(
            &g.run(&format!("scx_{policy}"), &["get", "--json"])?,
        )?)
    })
}

fn finds(g: &mut Guest) -> Result<()> {
    let (metric, before) = (plant(bowl)?, loads()?);
    let options = format!("--arm 'scx_eevdf --balance-ms 9' {metric} --periods 24 --blocks 8");
    let report = tune(g, &options)?.expect(g, 0, "Use best.toml")?;
    ensure!(
        report["comparisons"][0]["verdict"] == "better" && running()? == "kernel",
        "{report}"
    );
    g.expect("loads", (loads()? - before) as f64).near(1.0, 0.0);

    let get = best(g, "eevdf")?;
    g.expect("cost under best.toml, of 85 to 124", bowl("", &get))
        .at_most(89.0);
    let settings = get["settings"].as_object().context("no settings")?;
    let given = Vec::from_iter(
        settings
            .keys()
            .filter(|name| settings[*name]["source"] == "file"),
    );
    ensure!(
        given == ["balance-ms", "run-to-parity", "slice-us"],
        "{given:?}"
    );

    g.run("scx_ab", &["report", "--html", "/tmp/ab.html", "/tmp/ab"])?;
    let plots = read("/tmp/ab.html")?.matches("The metric against ").count();
    // Six settings of its own, and --batching-us.
    ensure!(plots == 7, "{plots} plots");
    Ok(())
}

fn keeps(g: &mut Guest) -> Result<()> {
    let (metric, before) = (plant(|_, _| 100.0)?, loads()?);
    for (options, words) in [
        ("--arm scx_eevdf --vary slice", "slice-us, hold-us"),
        ("--arm scx_eevdf --vary slice-us=1..500", "100 to 100000"),
        ("--arm kernel", "nothing to tune"),
    ] {
        let said = g.try_run(
            "sh",
            &[
                "-c",
                &format!("scx_ab tune --out /tmp/no {metric} {options}"),
            ],
        )?;
        ensure!(
            said.code == Some(2) && said.stderr.contains(words),
            "{said:?}"
        );
    }
    ensure!(loads()? == before && read("/tmp/no/results.jsonl").is_err());

    let options = format!(
        "--arm scx_eevdf --vary slice-us --vary hold-us=0..30000 {metric} --periods 10 --blocks 8"
    );
    let report = tune(g, &options)?.expect(g, 0, "Keep what you have")?;
    ensure!(
        report["tuning"]["outcome"] == "keep" && read("/tmp/ab/best.toml").is_err(),
        "{report}"
    );
    Ok(())
}

/// scx_fdl is the worse as given, and the better with a short deadline. It refuses any that is
/// shorter than the rule's other key, and below 1.5 ms the guard trips.
fn picks(g: &mut Guest) -> Result<()> {
    fn deadline_us(get: &Value) -> f64 {
        let text = get["rules"][0]["values"]["deadline_rr"]
            .as_str()
            .unwrap_or_default();
        let (digits, scale) = text
            .strip_suffix("ms")
            .map_or((text.trim_end_matches("us"), 1.0), |ms| (ms, 1e3));
        digits.parse().unwrap_or(f64::NAN) * scale
    }
    let metric = plant(|name, get| match deadline_us(get) {
        _ if name == "eevdf" => 100.0,
        ..1500.0 => 1000.0,
        us => 12.0 * us.ln() - 20.0,
    })?;
    let _web = Cgroup::new("web")?;
    let arms =
        "--arm scx_eevdf --arm 'scx_fdl --rule cgroup=/web:deadline_rr=50ms,deadline_wakeup=400us'";
    let vary = "--vary cgroup=/web:deadline_rr=100us..100ms --guard 'primary<500'";
    let report = tune(
        g,
        &format!("{arms} {vary} {metric} --periods 14 --blocks 7"),
    )?
    .expect(g, 0, "scx_fdl --config")?;

    let trials = report["tuning"]["trials"].as_array().context("no trials")?;
    let mut tripped_at = 0f64;
    for trial in trials
        .iter()
        .filter(|trial| trial["changes"] != serde_json::json!({}))
    {
        let get = serde_json::json!({"rules": [{"values": {"deadline_rr": trial["changes"]["cgroup=/web:deadline_rr"]}}]});
        ensure!(
            deadline_us(&get) > (2.0 * tripped_at).max(399.0),
            "{trials:?}"
        );
        if trial["tripped"].is_string() {
            tripped_at = deadline_us(&get);
        }
    }
    g.expect("the last deadline that tripped, us", tripped_at)
        .between(400.0, 1500.0);
    let get = best(g, "fdl")?;
    g.expect("the deadline in best.toml, us", deadline_us(&get))
        .between(1500.0, 8000.0);
    ensure!(
        get["rules"][0]["values"]["deadline_wakeup"] == "400us",
        "{get}"
    );
    Ok(())
}

/// Killed in the search, interrupted in the blocks, and all the while on a scheduler that was running.
fn resumes(g: &mut Guest) -> Result<()> {
    let metric = plant(bowl)?;
    g.sh("scx_eevdf --balance-ms 9 >/tmp/incumbent.log 2>&1 &")?;
    await_scheduler("eevdf")?;
    g.run("scx_eevdf", &["set", "--rotate-ms", "77"])?;
    let as_before = |g: &Guest| {
        let get: Value = serde_json::from_str(&g.run("scx_eevdf", &["get", "--json"])?)?;
        let values = ["balance-ms", "rotate-ms", "slice-us", "run-to-parity"]
            .map(|name| setting(&get, name));
        ensure!(
            serde_json::json!(values) == serde_json::json!([9, 77, 700, "on"]),
            "{get}"
        );
        Ok(())
    };

    let vary = "--vary slice-us --vary run-to-parity";
    let run = tune(
        g,
        &format!("--take-over --arm current {vary} {metric} --periods 12 --blocks 8"),
    )?;
    wait_until("five trials", PATIENCE, || Ok(records("trial").len() >= 5))?;
    run.signal(g, "KILL")?;
    await_scheduler("kernel")?;
    ensure!(
        g.run("scx_ab", &["report", "/tmp/ab"])?
            .contains("search is unfinished")
    );

    let run = Run::spawn_as("tune", "--resume")?;
    wait_until("some blocks", PATIENCE, || Ok(records("period").len() >= 6))?;
    run.signal(g, "INT")?;
    run.expect(g, 130, "not yet confirmed")?;
    ensure!(read("/tmp/ab/best.toml").is_err());
    as_before(g)?;

    Run::spawn_as("tune", "--resume --take-over")?.expect(g, 0, "Use best.toml")?;
    ensure!(records("trial").len() == 12 && records("winner").len() == 1);
    as_before(g)?;
    let config = read("/tmp/ab/best.toml")?;
    ensure!(
        [
            "balance-ms = 9",
            "rotate-ms = 77",
            "run-to-parity = \"off\""
        ]
        .iter()
        .all(|line| config.contains(line)),
        "{config}"
    );
    g.sh("kill -INT $(pidof scx_eevdf)")?;
    await_scheduler("kernel")
}

fn with_redis_beside_hogs(
    g: &mut Guest,
    cpus: &[usize],
    experiment: fn(&mut Guest) -> Result<()>,
) -> Result<()> {
    let (system, batch) = (Cgroup::new("system.slice")?, Cgroup::new("batch.slice")?);
    let service = system.child("redis.service")?;
    crate::redis::install(g)?;
    let inside = |cgroup| task().cgroup(cgroup).cpus(cpus.iter().copied());
    let _server =
        inside(&service).program("redis-server", &["--save", "", "--loglevel", "warning"])?;
    let _hogs = inside(&batch).count(4).comm("hog").hog()?;
    wait_until("Redis", PATIENCE, || {
        Ok(g.run("redis-cli", &["ping"]).is_ok())
    })?;
    experiment(g)
}

/// The comparison in `dir` must be a gain of a tenth or more.
fn expect_a_gain(g: &Guest, dir: &str) -> Result<()> {
    let report: Value = serde_json::from_str(&g.run("scx_ab", &["report", "--json", dir])?)?;
    let comparison = &report["comparisons"][0];
    ensure!(comparison["verdict"] == "better", "{comparison}");
    g.expect(
        "change of the latency, %",
        number(&comparison["effect_pct"]),
    )
    .at_most(-10.0);
    Ok(())
}

/// The README's example as it is written, while a client asks Redis every 10 ms.
fn readme(g: &mut Guest) -> Result<()> {
    let _client = task().program("redis-cli", &["--latency", "-i", "3600"])?;
    let text = crate::install::readme_commands()?;
    let [why, run] = ["scx_ab why ", "scx_ab run "].map(|start| {
        let line = text.iter().find(|line| line.starts_with(start));
        line.with_context(|| format!("the README has no {start}"))
    });
    let (advice, run) = (g.sh(why?)?, run?);
    println!(
        "{advice}\n{}",
        g.sh(&format!("cd /tmp; rm -rf trial; {run}"))?
    );
    let arm = run.split('\'').nth(1).context("no arm in quotes")?;
    ensure!(
        advice.contains(&format!("--arm '{arm}'")),
        "`why` did not advise {arm}"
    );
    expect_a_gain(g, "/tmp/trial")
}

/// Redis is kept busy, so it takes turns with the hogs. Its client has the other CPU, as if it were
/// on another machine: left to roam, it flips the latency threefold under any settings.
fn tuned(g: &mut Guest) -> Result<()> {
    let bench = "taskset 1 redis-benchmark -t get -c 3 -n 700 | tee /tmp/redis.txt";
    g.sh(bench)?;
    let column = |n| format!(r"p99 +max\s+(?:\S+ +){{{n}}}(\S+)");
    let (p50, p99) = (column(2), column(4));
    let options = format!(
        r#"--arm scx_eevdf --bench '{bench}' --metric-pattern '{p50}' --better lower \
        --also "p99 --metric-cmd 'cat /tmp/redis.txt' --metric-pattern '{p99}' --better lower" \
        --vary slice-us=200..10000 --vary wake-hold-us=0..10000 --vary run-to-parity \
        --cgroup /batch.slice --washout 100ms --periods 14 --blocks 8 --seed 1 --load-timeout 10m"#
    );
    tune(g, &options)?.expect(g, 0, "Use best.toml")?;
    println!("{}\n{}", read("/tmp/ab.log")?, read("/tmp/ab/best.toml")?);
    expect_a_gain(g, "/tmp/ab")
}
