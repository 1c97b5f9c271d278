//! Whether the causes are the true ones, and the advice helps.

use scx_tests::prelude::*;

use super::plant::{KINDS, Plant, SUBJECT};
use super::{causes, number, share, why};

pub fn scenarios() -> Vec<Scenario> {
    let mut all = vec![
        Scenario::quick("why_three_causes", |g| {
            check(g, &["behind", "throttled", "realtime"])
        })
        .kernels(ALL_KERNELS),
        Scenario::full("why_across_migrations", migrations)
            .on(Machine::cpus(3))
            .kernels(ALL_KERNELS),
        Scenario::full("why_starved", starved).on(Machine::cpus(2)),
        Scenario::full("why_behind_many_switches", many_switches),
        Scenario::full("why_nothing_wrong", nothing_wrong),
        Scenario::full("why_under_a_foreign_scheduler", foreign).needs(&["scx_fifo"]),
    ];
    for (first, kind) in KINDS.into_iter().enumerate() {
        let with_later_ones = move |g: &mut Guest| {
            check(g, &[kind])?;
            KINDS[first + 1..]
                .iter()
                .try_for_each(|other| check(g, &[kind, other]))
        };
        let named =
            |scheduler| Scenario::full(format!("why_planted_{scheduler}_{kind}"), with_later_ones);
        all.push(named("kernel").kernels(ALL_KERNELS));
        all.push(named("eevdf").under("eevdf", &[]).kernels(&["6.18"]));
    }
    for policy in ["ule", "4bsd", "muqss", "fdl"] {
        let mix = |g: &mut Guest| check(g, &["own", "throttled", "realtime"]);
        all.push(Scenario::full(format!("why_mixed_{policy}"), mix).under(policy, &[]));
    }
    for kind in KINDS {
        // The others are cured by a second CPU.
        let machine = match kind {
            "behind" | "throttled" => Machine::cpus(1),
            _ => Machine::cpus(2).interleaved(),
        };
        let name = format!("why_advice_for_{kind}");
        let scenario = Scenario::full(name, move |g| follow_advice(g, kind));
        all.push(scenario.on(machine).kernels(&["6.18"]));
    }
    all
}

fn check(g: &Guest, kinds: &[&str]) -> Result<()> {
    // Beside throttling, no other cause would reach the tail.
    let quantile = match kinds {
        [_] => 0.99,
        _ if kinds.contains(&"throttled") => 0.0,
        _ => 0.9,
    };
    let plant = Plant::new(kinds)?;
    let report = why(
        g,
        &format!("--cgroup {SUBJECT} --for 3s --quantile {quantile}"),
    )?;
    let watched = Duration::from_secs_f64(number(&report["seconds"]));
    // Taking the probes down makes waits of its own.
    let truth = plant.truth(now() - watched..now() - ms(100), quantile)?;

    let case = kinds.join("+");
    let true_share = |kind: &str| truth.get(kind).copied().unwrap_or(0.0);
    let mut unplanted = 100.0;
    for kind in KINDS {
        let found = match kind {
            "behind" => share(&report, "cgroup", "/batch.service"),
            _ => share(&report, "kind", kind),
        };
        unplanted -= found;
        if kinds.contains(&kind) || found.max(true_share(kind)) > 1.0 {
            g.expect(&format!("{case}: {kind}, %"), found)
                .near(true_share(kind), 10.0);
        }
    }
    // Mostly scx_ab itself and the kernel's threads, which keep no log.
    g.expect(&format!("{case}: the rest, %"), unplanted)
        .near(true_share("unlogged"), 10.0);
    let shares = Vec::from_iter(causes(&report).map(|cause| number(&cause["share_pct"])));
    ensure!(
        shares.is_sorted_by(|a, b| a >= b) && (shares.iter().sum::<f64>() - 100.0).abs() < 1e-6
    );
    ensure!(report["lost_events"] == 0, "{report}");

    let top = report["causes"][0]["kind"].as_str().context("no cause")?;
    let most = truth.values().copied().fold(0.0, f64::max);
    // The logs cannot tell a closer race.
    ensure!(
        kinds.contains(&top) && true_share(top) > most - 3.0,
        "{case}: {truth:?} {report}"
    );
    for (kind, field, name) in [
        ("behind", "cgroup", "/batch.service"),
        ("behind", "comm", "ffmpeg"),
        ("throttled", "cgroup", "/shop.slice"),
        ("realtime", "comm", "audio"),
    ] {
        let first = causes(&report).find(|cause| cause["kind"] == kind);
        let is_named = first.is_some_and(|cause| cause[field] == name);
        ensure!(
            is_named || true_share(kind) < 10.0,
            "{case}: no {name} in {report}"
        );
    }
    if let [kind @ ("behind" | "throttled")] = kinds {
        let idle = if *kind == "throttled" { 100.0 } else { 0.0 };
        g.expect(
            &format!("{case}: idle, %"),
            number(&report["idle_allowed_pct"]),
        )
        .near(idle, 10.0);
    }
    Ok(())
}

fn foreign(g: &mut Guest) -> Result<()> {
    g.load("fifo", &[])?;
    check(g, &["behind", "realtime"])
}

/// The next time at which the clock is `phase` into a tenth of a second.
fn next(phase: Duration) -> Duration {
    let tenths = (now() - phase).as_millis() as u32 / 100 + 1;
    ms(100) * tenths + phase
}

/// Each wait spends 30 ms on CPU 1 and 60 ms on CPU 2, while CPU 0 is idle but forbidden.
fn migrations(g: &mut Guest) -> Result<()> {
    let cgroups = [Cgroup::new("first")?, Cgroup::new("second")?];
    let blocker = |index: usize| {
        let realtime = task()
            .cgroup(&cgroups[index])
            .cpu(index + 1)
            .policy(Policy::Fifo(1));
        realtime.spawn(|_| {
            loop {
                sleep_until(next(ms(0)));
                spin_until(next(ms(90)));
            }
        })
    };
    let _blockers = [blocker(0)?, blocker(1)?];
    let moved = task().cpu(1).hog()?;
    let pid = moved[0].pid();
    let _mover = task().cpu(0).policy(Policy::Fifo(2)).spawn(|_| {
        loop {
            for (phase, cpu) in [(30, 2), (95, 1)] {
                sleep_until(next(ms(phase)));
                task().cpu(cpu).apply_to_pid(pid)?;
            }
        }
    })?;
    let json = g.sh(&format!(
        "taskset 1 scx_ab why --json --pid {pid} --for 2s --quantile 0.8"
    ))?;
    let report = serde_json::from_str(&json)?;
    g.expect("behind the first, %", share(&report, "cgroup", "/first"))
        .near(33.3, 5.0);
    g.expect("behind the second, %", share(&report, "cgroup", "/second"))
        .near(66.7, 5.0);
    g.expect("longest, us", number(&report["longest_us"]))
        .near(90e3, 5e3);
    g.expect("allowed CPU idle, %", number(&report["idle_allowed_pct"]))
        .at_most(5.0);
    g.expect(
        "forbidden CPU idle, %",
        number(&report["idle_forbidden_pct"]),
    )
    .at_least(90.0);
    Ok(())
}

/// Neither task is in any switch while it watches.
fn starved(g: &mut Guest) -> Result<()> {
    let realtime = |priority| task().cpu(1).policy(Policy::Fifo(priority));
    let _victim = realtime(1).comm("victim").hog()?;
    let _culprit = realtime(2).comm("culprit").hog()?;
    let json = g.sh("taskset 1 scx_ab why --json --comm victim --for 300ms")?;
    let report = serde_json::from_str(&json)?;
    g.expect("behind the culprit, %", share(&report, "comm", "culprit"))
        .at_least(90.0);
    g.expect("waiting, %", number(&report["waiting_pct"]))
        .at_least(99.0);
    Ok(())
}

/// A wait that spans more switches than a history holds, behind a cgroup that comes and goes.
fn many_switches(g: &mut Guest) -> Result<()> {
    let _victim = task().comm("victim").hog()?;
    let _passing = task().policy(Policy::Fifo(3)).reset_on_fork().spawn(|_| {
        loop {
            sleep(ms(400));
            let cgroup = Cgroup::new("passing")?;
            let _pair = task().cgroup(&cgroup).policy(Policy::Fifo(1)).pipe_pair()?;
            sleep(ms(80));
        }
    })?;
    let report = why(g, "--comm victim --for 1500ms")?;
    g.expect("behind the pair, %", share(&report, "cgroup", "/passing"))
        .at_least(90.0);
    g.expect("guessed waits", number(&report["guessed_waits"]))
        .at_least(1.0);
    Ok(())
}

fn nothing_wrong(g: &mut Guest) -> Result<()> {
    let _sleeper = task().comm("sleeper").sleeper()?;
    let text = g.sh("scx_ab why --comm sleeper --for 3s")?;
    ensure!(
        text.contains("Scheduling is not your problem") && !text.contains("Try:"),
        "{text}"
    );
    Ok(())
}

/// All tasks start confined to CPU 0.
fn follow_advice(g: &mut Guest, kind: &str) -> Result<()> {
    task().cpu(0).apply_to_pid(0)?;
    let plant = match kind {
        "interrupts" => Plant::with_foreign_storms(),
        "own" => Plant::with_a_pool(),
        "behind" => Plant::with_a_busy_server(),
        _ => Plant::new(&[kind]),
    };
    task().cpus(0..g.cpus()).apply_to_pid(0)?;
    let _plant = plant?;
    let options = format!("--cgroup {SUBJECT} --for 1s");
    let before = why(g, &options)?;
    let command = before["advice"]["command"].as_str();
    let command = command.with_context(|| format!("no command in {before}"))?;
    println!("{command}");
    let is_trial = command.starts_with("scx_ab run");
    let seed = if is_trial { "--seed 1" } else { "" };
    g.sh(&format!("cd /tmp; rm -rf trial-*; {command} {seed}"))?;
    let change_pct = if is_trial {
        let verdict = g.sh("scx_ab report --json /tmp/trial-*")?;
        let comparison = &serde_json::from_str::<serde_json::Value>(&verdict)?["comparisons"][0];
        ensure!(comparison["verdict"] == "better", "{comparison}");
        number(&comparison["effect_pct"])
    } else {
        100.0 * (number(&why(g, &options)?["p99_us"]) / number(&before["p99_us"]) - 1.0)
    };
    g.expect("change of the p99, %", change_pct).at_most(-20.0);
    Ok(())
}
