//! Rules reach the right tasks, seen in how long those tasks' turns are.

use scx_tests::prelude::*;

use super::{POLICY, json, run, tuned, turn_ms};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        tuned("rules_pick_tasks", matching),
        tuned("the_closest_rule_wins", closest).kernels(&["6.18", "7.3"]),
        Scenario::full("a_rule_follows_a_thousand_cgroups", many_cgroups).on(super::small()),
    ]
}

fn expect_turn(g: &Guest, label: &str, hogs: &[Task], millis: f64) -> Result<()> {
    sleep(ms(300));
    g.expect(&format!("{label}: turn, ms"), turn_ms(hogs)?)
        .near(millis, millis / 5.0);
    Ok(())
}

fn matching(g: &mut Guest) -> Result<()> {
    run("set --rule comm=fifteen-letters:slice=16ms")?;
    run("set --rule uid=1000:slice=8ms --rule cgroup=/web-*/app:slice=4ms")?;
    let pair = || task().count(2);
    expect_turn(
        g,
        "no rule",
        &pair().comm("fifteen-letter").recorder()?,
        2.0,
    )?;
    expect_turn(g, "uid", &pair().uid(1000).recorder()?, 8.0)?;

    let hogs = pair().uid(1000).comm("fifteen-letters").recorder()?;
    expect_turn(g, "the first of two", &hogs, 16.0)?;
    run("set --drop-rule comm=fifteen-letters")?;
    expect_turn(g, "the first dropped", &hogs, 8.0)?;
    run("set --rule uid=1000:slice=12ms")?;
    expect_turn(g, "replaced", &hogs, 12.0)?;
    drop(hogs);

    // These cgroups are younger than the rule, and the tasks move in while they run.
    let web = Cgroup::new("web-1")?;
    let app = web.child("app")?;
    let inner = app.child("inner")?;
    let hogs = pair().recorder()?;
    expect_turn(g, "outside", &hogs, 2.0)?;
    hogs.iter()
        .try_for_each(|hog| inner.set("cgroup.procs", hog.pid()))?;
    expect_turn(g, "below a matching cgroup", &hogs, 4.0)?;
    ensure!(json("get --json")?["rules"][1]["cgroups"][0] == "/web-1/app");

    run("reset rules")?;
    expect_turn(g, "after reset", &hogs, 2.0)?;
    let [a, b] = [0, 1].map(|index| hogs[index].pid());
    run(&format!(
        "set --rule pid={a}:slice=10ms --rule pid={b}:slice=10ms"
    ))?;
    expect_turn(g, "pid", &hogs, 10.0)
}

/// Each later rule is a closer match than the one before. `get` must agree with the turns.
fn closest(g: &mut Guest) -> Result<()> {
    let counts = || -> Result<Vec<u64>> {
        let rules = json("get --json")?["rules"].take();
        let rules = rules.as_array().context("no rules")?.iter();
        Ok(rules.filter_map(|rule| rule["matches"].as_u64()).collect())
    };
    run("set --rule comm=php*:slice=4ms --rule comm=php-fpm8*:slice=8ms")?;
    run("set --rule comm=php-fpm8.2*:slice=12ms --rule comm=php-fpm8.2-x:slice=16ms")?;
    for (comm, millis, expected) in [
        ("ph", 2.0, [0, 0, 0, 0]),
        ("php", 4.0, [2, 0, 0, 0]),
        ("php-fpm8.1", 8.0, [0, 2, 0, 0]),
        ("php-fpm8.2-work", 12.0, [0, 0, 2, 0]),
        ("php-fpm8.2-x", 16.0, [0, 0, 0, 2]),
    ] {
        let hogs = task().count(2).comm(comm).recorder()?;
        expect_turn(g, comm, &hogs, millis)?;
        ensure!(counts()? == expected, "{comm}: {:?}", counts()?);
    }

    run("reset rules")?;
    run("set --rule cgroup=/system.slice:slice=4ms --rule unit=web-app@1:slice=8ms")?;
    run("set --rule comm=web:slice=16ms")?;
    let system = Cgroup::new("system.slice")?;
    let instances = system.child(r"system-web\x2dapp.slice")?;
    let (other, unit) = (
        instances.child("db.service")?,
        instances.child("web-app@1.service")?,
    );
    for (label, cgroup, millis) in [("the parent's", &other, 4.0), ("the unit's", &unit, 8.0)] {
        let hogs = task().count(2).comm("web").cgroup(cgroup).recorder()?;
        expect_turn(g, label, &hogs, millis)?;
        ensure!(counts()? == [1, 1, 0], "{:?}", counts()?);
    }
    Ok(())
}

fn many_cgroups(g: &mut Guest) -> Result<()> {
    g.load(
        POLICY,
        &[
            "--slice-us",
            "2000",
            "--rule",
            "cgroup=/pods/pod-*:slice=10ms",
        ],
    )?;
    let matched = || -> Result<usize> {
        let cgroups = json("get --json")?["rules"][0]["cgroups"].take();
        Ok(cgroups.as_array().context("no list")?.len())
    };
    let pods = Cgroup::new("pods")?;
    let all: Result<Vec<_>> = (0..1000).map(|n| pods.child(&format!("pod-{n}"))).collect();
    let all = all?;
    wait_until("all to match", secs(10), || Ok(matched()? == 1000))?;
    expect_turn(
        g,
        "in the last",
        &task().count(2).cpu(1).cgroup(&all[999]).recorder()?,
        10.0,
    )?;
    drop(all);
    wait_until("none to match", secs(10), || Ok(matched()? == 0)).map(drop)
}
