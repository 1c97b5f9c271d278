//! Rules and extended attributes, as cgroups come and go, and what is reported about them.

use std::ffi::CString;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::chown;
use std::os::unix::net::UnixStream;
use std::path::Path;

use scx_tests::prelude::*;
use serde_json::Value;

use super::{Busy, cpus, cpus_over, load};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::quick("rules_follow_cgroups", rules_follow_cgroups),
        Scenario::quick("attributes", attributes),
        Scenario::quick("bad_rules", bad_rules),
        Scenario::full("config_file", config_file),
        Scenario::full("delegation", delegation),
        Scenario::full("statistics", statistics).needs(&["promtool"]),
        Scenario::full("more_buckets_than_lanes", more_buckets_than_lanes),
        Scenario::full("ten_thousand_cgroups", ten_thousand_cgroups)
            .on(Machine::cpus(4))
            .kernels(&["6.18"])
            .own_boot(),
        Scenario::full("churn", churn).on(Machine::cpus(4).parallel()),
        Scenario::full("hotplug", hotplug)
            .on(Machine::cpus(4))
            .own_boot(),
    ]
}

/// Sets an extended attribute, or removes it.
fn tag(cgroup: &Path, name: &str, value: Option<&str>) -> Result<()> {
    let (path, name) = (
        CString::new(cgroup.as_os_str().as_bytes())?,
        CString::new(name)?,
    );
    // SAFETY: the strings are terminated, and the value has the length that is given.
    let status = unsafe {
        match value {
            Some(v) => libc::setxattr(path.as_ptr(), name.as_ptr(), v.as_ptr().cast(), v.len(), 0),
            None => libc::removexattr(path.as_ptr(), name.as_ptr()),
        }
    };
    ensure!(status == 0, "{name:?}: {}", std::io::Error::last_os_error());
    Ok(())
}

/// What a cgroup uses in the second that ends 2 s from now.
fn soon(cgroup: &Cgroup) -> Result<f64> {
    sleep(secs(1));
    Ok(cpus_over(secs(1), [cgroup])?[0])
}

/// The `cgroups` of `get --json`.
fn listed(fdl: &Scheduler) -> Result<Vec<Value>> {
    let report: Value = serde_json::from_str(&fdl.run(&["get", "--json"])?)?;
    Ok(report["cgroups"].as_array().cloned().unwrap_or_default())
}

fn await_log(fdl: &Scheduler, text: &str) -> Result<()> {
    wait_until(text, secs(5), || Ok(fdl.log()?.contains(text))).map(drop)
}

fn rules_follow_cgroups(g: &mut Guest) -> Result<()> {
    let (slice, _heavy) = (Cgroup::new("system.slice")?, Busy::heavy(g)?);
    let fdl = load(g, &["/system.slice/web-*.service:guaranteed_shares=512"])?;
    await_log(&fdl, "matches no cgroup")?;
    for _ in 0..2 {
        let web = Busy::within(slice.child("web-1.service")?, 1)?;
        g.expect("in a new cgroup, CPUs", soon(&web.cgroup)?)
            .between(0.475, 0.6);
        let used = fdl.stats()?["cgroups"]["/system.slice/web-1.service"]["cpu_seconds"].as_f64();
        g.expect(
            "counted in a recycled slot, s",
            used.context("no statistics")?,
        )
        .between(0.7, 1.2);
        let listed = listed(&fdl)?;
        ensure!(listed.len() == 1 && listed[0]["cgroup"] == "/system.slice/web-1.service");
        ensure!(listed[0]["source"] == "rule cgroup=/system.slice/web-*.service");
        drop(web);
        sleep(ms(500));
    }
    ensure!(listed(&fdl)?.is_empty(), "a removed cgroup is still listed");

    // Without the cpu controller, the kernel tells the scheduler nothing of a move.
    let (web, other) = (
        slice.child("web-2.service")?,
        Busy::within(slice.child("other")?, 1)?,
    );
    slice.set("cgroup.subtree_control", "-cpu")?;
    g.expect("outside, CPUs", soon(&slice)?).at_most(0.15);
    fs::create_dir(web.path().join("below"))?;
    write(web.path().join("below/cgroup.procs"), other.hogs[0].pid())?;
    g.expect("moved in, CPUs", soon(&slice)?).at_least(0.475);
    task().cgroup(&other.cgroup).apply(&other.hogs)?;
    g.expect("moved out, CPUs", soon(&slice)?).at_most(0.15);
    Ok(())
}

fn attributes(g: &mut Guest) -> Result<()> {
    const SHARES: &str = "trusted.fdl.guaranteed_shares";
    let (early, _heavy) = (Busy::new("early", 1)?, Busy::heavy(g)?);
    tag(early.cgroup.path(), SHARES, Some("512\n"))?;
    let fdl = load(g, &[])?;
    g.expect("tagged before the load, CPUs", soon(&early.cgroup)?)
        .near(0.53, 0.055);
    drop(early);

    let parent = Cgroup::new("parent")?;
    let web = Busy::within(parent.child("web")?, 1)?;
    let path = web.cgroup.path();
    tag(path, SHARES, Some("768"))?;
    g.expect("tagged when new, CPUs", soon(&web.cgroup)?)
        .near(0.77, 0.055);
    tag(path, SHARES, Some("307"))?;
    g.expect("changed, CPUs", soon(&web.cgroup)?)
        .near(0.33, 0.045);
    ensure!(
        fdl.run(&["get"])?
            .contains("\"/parent/web\"  guaranteed_shares=307  from trusted.fdl.*")
    );

    for (name, value, complaint) in [
        ("trusted.fdl.deadline_wakeup", "1ms", "needs deadline_rr"),
        ("trusted.fdl.deadline_rr", "soon", "\"soon\""),
        ("trusted.fdl.deadline", "1ms", "no key \"deadline\""),
    ] {
        tag(path, name, Some(value))?;
        await_log(&fdl, complaint)?;
        ensure!(listed(&fdl)?[0]["values"] == serde_json::json!({"guaranteed_shares": 307}));
        tag(path, name, None)?;
    }

    fdl.run(&["set", "--rule", "cgroup=/parent/web:guaranteed_shares=0"])?;
    g.expect("overruled, CPUs", soon(&web.cgroup)?)
        .at_most(0.15);
    fdl.run(&["reset", "rules"])?;
    g.expect("no longer overruled, CPUs", soon(&web.cgroup)?)
        .at_least(0.285);
    tag(path, SHARES, None)?;
    g.expect("untagged, CPUs", soon(&web.cgroup)?).at_most(0.15);
    Ok(())
}

fn bad_rules(g: &mut Guest) -> Result<()> {
    let _web = Cgroup::new("web")?;
    let fdl = load(g, &["/web:guaranteed_shares=512"])?;
    let before = fdl.run(&["get"])?;
    for (rule, complaint) in [
        ("cgroup=/web:deadline_wakeup=100us", "needs deadline_rr"),
        (
            "cgroup=/web:deadline_rr=1ms,deadline_wakeup=2ms",
            "longer than",
        ),
        ("cgroup=/web:deadline_rr=10us", "too short"),
        ("cgroup=/web:guaranteed_shares=-1", "guaranteed_shares"),
        ("cgroup=/:guaranteed_shares=1", "below the root"),
        ("comm=web:guaranteed_shares=1", "cgroup=GLOB"),
    ] {
        let refusal = fdl.try_run(&[
            "set",
            "--rule",
            "cgroup=/web2:deadline_rr=1ms",
            "--rule",
            rule,
        ])?;
        ensure!(
            refusal.code != Some(0) && refusal.stderr.contains(complaint),
            "{refusal:?}"
        );
    }
    ensure!(
        fdl.run(&["get"])? == before,
        "a refused rule changed something"
    );
    let accepted = fdl.try_run(&["set", "--rule", "cgroup=/web:guaranteed_shares=1000"])?;
    ensure!(
        accepted.code == Some(0) && accepted.stderr.contains("overcommitted"),
        "{accepted:?}"
    );
    Ok(())
}

fn config_file(g: &mut Guest) -> Result<()> {
    const FILE: &str = "/tmp/fdl.toml";
    let (a, b, _heavy) = (
        Busy::new("web-a", 1)?,
        Busy::new("web-b", 1)?,
        Busy::heavy(g)?,
    );
    let rule = |values: &str| {
        write(
            FILE,
            format!("[[rule]]\nmatch = \"cgroup=/web-*\"\n{values}\n"),
        )
    };
    rule("guaranteed_shares = 205")?;
    let fdl = g.load("fdl", &["--config", FILE])?;
    for used in cpus([&a.cgroup, &b.cgroup])? {
        g.expect("each match of 0.2, CPUs", used)
            .between(0.19, 0.26);
    }
    rule("guaranteed_shares = 410\ndeadline_rr = \"2ms\"")?;
    fdl.signal(libc::SIGHUP)?;
    g.expect("reread with 0.4, CPUs", soon(&a.cgroup)?)
        .between(0.38, 0.46);
    rule("deadline_wakeup = \"2ms\"")?;
    fdl.signal(libc::SIGHUP)?;
    await_log(&fdl, "needs deadline_rr")?;
    g.expect("after a bad file, CPUs", soon(&a.cgroup)?)
        .between(0.38, 0.46);
    Ok(())
}

fn delegation(g: &mut Guest) -> Result<()> {
    const OWNER: u32 = 1000;
    let (user, _heavy) = (Cgroup::new("user")?, Busy::heavy(g)?);
    chown(user.path(), Some(OWNER), Some(OWNER))?;
    let fdl = load(g, &["/user/web-*:guaranteed_shares=205"])?;
    let names = ["own", "web-1", "web-2", "web-3", "web-4"];
    let as_owner = task().uid(OWNER).spawn(|_| {
        names
            .iter()
            .try_for_each(|name| fs::create_dir(user.path().join(name)))?;
        let own = user.path().join("own");
        ensure!(tag(&own, "trusted.fdl.guaranteed_shares", Some("700")).is_err());
        tag(&own, "user.fdl.guaranteed_shares", Some("700"))
    })?;
    as_owner.wait()?;
    let hogs = task().count(names.len()).hog()?;
    for (hog, name) in hogs.iter().zip(names) {
        write(user.path().join(name).join("cgroup.procs"), hog.pid())?;
    }
    sleep(secs(1));
    let window = measure(secs(3), &[&hogs])?;
    g.expect("tagged by its owner, %", window.share(&hogs[..1]))
        .at_most(10.0);
    g.expect(
        "four matches of 20 between them, %",
        window.share(&hogs[1..]),
    )
    .between(19.0, 26.0);
    ensure!(
        listed(&fdl)?
            .iter()
            .all(|c| c["values"]["shared_with"] == "/user/web-*")
    );

    fdl.run(&["set", "--user-xattrs", "on"])?;
    sleep(ms(1500));
    g.expect(
        "with --user-xattrs, %",
        measure(secs(2), &[&hogs])?.share(&hogs[..1]),
    )
    .at_least(65.0);
    Ok(())
}

fn statistics(g: &mut Guest) -> Result<()> {
    let (odd, busy, _heavy) = (
        Cgroup::new("a \"b\\")?,
        Busy::new("busy", 1)?,
        Busy::heavy(g)?,
    );
    let fdl = g.load(
        "fdl",
        &[
            "--rule=cgroup=/a*:deadline_rr=3ms,guaranteed_shares=128",
            "--rule=cgroup=/busy:deadline_rr=1ms,guaranteed_shares=512",
            "--metrics-listen=127.0.0.1:9815",
        ],
    )?;
    sleep(ms(300));
    let figure = |cgroup: &str, name: &str| -> Result<f64> {
        fdl.stats()?["cgroups"][cgroup][name]
            .as_f64()
            .with_context(|| format!("no {name} of {cgroup}"))
    };
    // The loader takes a while to answer, so each answer lies between two of the kernel's.
    let bracket = || -> Result<[f64; 3]> {
        let usage = || busy.cgroup.usage().map(|usage| usage.as_secs_f64());
        Ok([usage()?, figure("/busy", "cpu_seconds")?, usage()?])
    };
    let start = bracket()?;
    let sleeper = task().cgroup(&odd).sleeper()?;
    let latency = measure(secs(5), &[&sleeper])?.samples(&sleeper);
    let end = bracket()?;
    let (used, ticks) = (end[0] - start[2], 0.008);
    g.expect("cpu_seconds", end[1] - start[1])
        .between(used - ticks, end[2] - start[0] + ticks);
    g.expect("used_cpus", figure("/busy", "used_cpus")?)
        .near(used / 5.0, 0.1);
    g.expect("guaranteed_cpus", figure("/busy", "guaranteed_cpus")?)
        .near(0.5, 0.0);
    // A wait also follows each preemption, so the tail is that of either kind.
    g.expect("wait_p99_us", figure("/a \"b\\", "wait_p99_us")?)
        .near(latency.p99_us(), 0.15 * latency.p99_us());

    // Nothing can keep a deadline on a CPU that a real-time task holds.
    let misses = figure("/busy", "deadline_misses")?;
    for _ in 0..20 {
        work(ms(3));
        sleep(ms(10));
    }
    g.expect(
        "misses in 20 thefts of the CPU",
        figure("/busy", "deadline_misses")? - misses,
    )
    .between(20.0, 40.0);

    g.sh("ip link set lo up")?;
    let (mut stream, mut page) = (TcpStream::connect("127.0.0.1:9815")?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut page)?;
    let line =
        r#"scx_classics_cgroup_guaranteed_cpus{scheduler="scx_fdl",cgroup="/a \"b\\"} 0.125"#;
    ensure!(page.lines().any(|seen| seen == line), "no {line} in {page}");
    write(
        "/tmp/fdl.prom",
        page.split_once("\r\n\r\n").context("no body")?.1,
    )?;
    g.sh("promtool check metrics < /tmp/fdl.prom").map(drop)
}

fn more_buckets_than_lanes(g: &mut Guest) -> Result<()> {
    let groups = Result::<Vec<_>>::from_iter((0..4).map(|i| Busy::new(&format!("b{i}"), 1)))?;
    let fdl = g.load(
        "fdl",
        &[
            "--buckets-per-cpu=2",
            "--rule=cgroup=/b*:guaranteed_shares=100",
        ],
    )?;
    for used in cpus([0, 1, 2, 3].map(|i| &groups[i].cgroup))? {
        g.expect("with a lane or without, CPUs", used)
            .at_least(0.02);
    }
    g.expect("fallbacks", fdl.counter("fallback_no_lane")? as f64)
        .at_least(1.0);
    Ok(())
}

fn ten_thousand_cgroups(g: &mut Guest) -> Result<()> {
    let (crowd, heavy) = (Cgroup::new("crowd")?, Cgroup::new("heavy")?);
    let name = |i: usize| {
        crowd
            .path()
            .join(format!("{}-{i}", if i < 256 { "svc" } else { "idle" }))
    };
    // The default grows with the memory, of which a host with this many cgroups has more.
    write("/proc/sys/fs/inotify/max_user_watches", 65_536)?;
    (0..10_000).try_for_each(|i| fs::create_dir(name(i)))?;
    let fdl = load(g, &["/crowd/svc-*:deadline_rr=50ms,guaranteed_shares=10"])?;
    g.expect("load, s", fdl.load_time().as_secs_f64())
        .at_most(3.0);
    g.expect("buckets", listed(&fdl)?.len() as f64)
        .near(256.0, 0.0);

    let hogs = task().count(256).hog()?;
    for (i, hog) in hogs.iter().enumerate() {
        write(name(i).join("cgroup.procs"), hog.pid())?;
    }
    heavy.set_weight(10_000)?;
    let _heavy = Busy::within(heavy, 16)?;
    sleep(secs(2));
    let shares = measure(secs(5), &[&hogs])?.shares(&hogs);
    let least = shares.into_iter().fold(f64::MAX, f64::min) * 1024.0 / 100.0;
    g.expect("the least of 256 guarantees of 10 shares", least)
        .at_least(9.5);
    drop(hogs);

    tag(&name(9999), "trusted.fdl.deadline_rr", Some("1ms"))?;
    let took = wait_until("the attribute", secs(60), || {
        sleep(ms(200));
        // Not through `get`, which with the 1% of a CPU that it has here takes a second to start.
        let mut socket = UnixStream::connect("/run/scx-classics/control")?;
        socket.write_all(b"{\"version\":1,\"request\":\"get\"}\n")?;
        let mut line = String::new();
        BufReader::new(socket).read_line(&mut line)?;
        let answer: Value = serde_json::from_str(&line)?;
        Ok(answer["result"]["cgroups"][256].is_object())
    })?;
    g.expect("noticing an attribute, s", took.as_secs_f64())
        .at_most(2.0);

    let outcome = fdl.try_run(&["set", "--rule", "cgroup=/crowd/idle-1*:deadline_rr=1ms"])?;
    ensure!(
        outcome.stderr.contains("limit of 1024 buckets"),
        "{outcome:?}"
    );
    let mut listed = listed(&fdl)?;
    listed.retain(|cgroup| cgroup["values"]["left_out"].is_null());
    g.expect("buckets past the limit", listed.len() as f64)
        .near(1024.0, 0.0);
    listed.retain(|cgroup| cgroup["source"] == "rule cgroup=/crowd/svc-*");
    g.expect("of the first rule", listed.len() as f64)
        .near(256.0, 0.0);
    Ok(())
}

/// Removes a cgroup, and lets its tasks live.
fn evacuate(cgroup: Cgroup) -> Result<()> {
    let pids = read(cgroup.path().join("cgroup.procs"))?;
    pids.lines()
        .try_for_each(|pid| write("/sys/fs/cgroup/cgroup.procs", pid))
}

/// On truly parallel CPUs: cgroups, rules and members change under load, and nothing is left over.
fn churn(g: &mut Guest) -> Result<()> {
    let top = Cgroup::new("top")?;
    let fdl = g.load(
        "fdl",
        &[
            "--buckets-per-cpu=3",
            "--rule=cgroup=/top/*:deadline_rr=1ms,guaranteed_shares=300",
        ],
    )?;
    let workloads = [
        task().count(6).hog()?,
        task().count(6).sleeper()?,
        task().count(2).pipe_pair()?,
    ];
    let tasks = Vec::from_iter(workloads.iter().flat_map(|tasks| tasks.iter()));
    let (mut random, mut cgroups) = (
        fastrand::Rng::with_seed(1),
        std::collections::VecDeque::new(),
    );
    let mut most_listed = 0;
    for round in 0..120 {
        cgroups.push_back(top.child(&format!("c{round}"))?);
        for _ in 0..4 {
            let change = task().cgroup(&cgroups[random.usize(..cgroups.len())]);
            let change = change.cpus(random.usize(0..4)..4).nice(random.i32(-5..10));
            change.apply_to_pid(tasks[random.usize(..tasks.len())].pid())?;
        }
        if round % 10 == 9 {
            fdl.run(&[
                "set",
                "--rule",
                &format!("cgroup=/top:guaranteed_shares={}", round % 20 * 100 - 900),
            ])?;
            most_listed = most_listed.max(listed(&fdl)?.len());
        }
        if cgroups.len() > 8 {
            cgroups.pop_front().map_or(Ok(()), evacuate)?;
        }
        sleep(ms(50));
    }
    g.expect("the most buckets at once", most_listed as f64)
        .at_least(5.0);
    cgroups.drain(..).try_for_each(evacuate)?;
    fdl.run(&["set", "--drop-rule", "cgroup=/top"])?;
    wait_until("the buckets to go", secs(120), || {
        Ok(listed(&fdl)?.is_empty())
    })?;
    g.expect(
        "tasks handled without state",
        fdl.counter("fallback_no_state")? as f64,
    )
    .at_most(0.0);
    Ok(())
}

fn hotplug(g: &mut Guest) -> Result<()> {
    let (web, _heavy) = (Busy::new("web", 4)?, Busy::heavy(g)?);
    let fdl = load(g, &["/web:guaranteed_shares=2048"])?;
    sleep(secs(5));
    let counted = || {
        fdl.stats()?["cgroups"]["/web"]["cpu_seconds"]
            .as_f64()
            .context("no statistics")
    };
    let before = counted()?;
    write("/sys/devices/system/cpu/cpu1/online", 0)?;
    fdl.await_restart()?;
    g.expect("cpu_seconds across the restart", counted()?)
        .between(before, before + 3.0);
    g.expect("2 guaranteed of 3, CPUs", cpus([&web.cgroup])?[0])
        .between(1.9, 2.3);
    Ok(())
}
