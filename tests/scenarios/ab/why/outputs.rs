//! What `why` and `top` show, with tenants' names that try to be more than text.

use std::fs;
use std::process::{Command, Stdio};

use scx_tests::prelude::*;
use serde_json::Value;

use super::{number, why};
use crate::ab::PATIENCE;

const HOSTILE_CGROUP: &str = "<img src=x>\"'$(id)\x1b[2J";
const HOSTILE_COMM: &str = "</svg>\x1b]0;\"\\";
const REDIS: &str = "shop/cache-0/redis";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::quick("why_and_top_name_a_pod", a_pod),
        Scenario::full("why_leaves_nothing_attached", nothing_left),
        Scenario::full("why_page_in_chromium", pictures)
            .on(Machine::cpus(2).parallel())
            .kernels(&["6.18"])
            .host(1, inspect),
        Scenario::full("top_metrics_span_a_rollout", rollout)
            .needs(&["scx_eevdf", "promtool"])
            .kernels(&["6.18"]),
    ]
}

/// Redis in a pod, beside hogs. The tasks come first, to end before their cgroups.
struct Node {
    _tasks: [Tasks; 2],
    hogs: Cgroup,
    _cgroups: [Cgroup; 3],
}

impl Node {
    fn new(g: &Guest) -> Result<Self> {
        let id = "37a0".repeat(16);
        g.sh(&format!(
            "mkdir -p /var/log/containers; touch /var/log/containers/cache-0_shop_redis-{id}.log"
        ))?;
        let pods = Cgroup::new("kubepods.slice")?;
        let pod = pods.child("kubepods-pod0a1b2c3d_1111_2222_3333_444455556666.slice")?;
        let redis = pod.child(&format!("cri-containerd-{id}.scope"))?;
        let hogs = Cgroup::new(HOSTILE_CGROUP)?;
        let tasks = [
            task()
                .cgroup(&redis)
                .comm("redis")
                .duty_cycle(ms(2), ms(1))?,
            task().cgroup(&hogs).comm(HOSTILE_COMM).count(6).hog()?,
        ];
        Ok(Self {
            _tasks: tasks,
            hogs,
            _cgroups: [redis, pod, pods],
        })
    }
}

fn a_pod(g: &mut Guest) -> Result<()> {
    let node = Node::new(g)?;
    let text = g.sh("scx_ab why --for 2s")?;
    println!("{text}");
    let mut lines = text.lines();
    ensure!(
        lines
            .next()
            .is_some_and(|line| line.starts_with(&format!("{REDIS} waited")))
    );
    ensure!(
        lines
            .nth(1)
            .is_some_and(|line| line.contains("behind /<img") && line.contains("(</svg>"))
    );
    ensure!(!text.contains('\x1b'));

    node.hogs.set_max(ms(20), ms(100))?;
    let screen = g.sh("scx_ab top --by cgroup --count 1")?;
    println!("{screen}");
    let rows = Vec::from_iter(screen.lines().skip(2));
    ensure!(rows[0].starts_with(REDIS) && !screen.contains('\x1b'));
    // Six hogs share the CPU with Redis for 30 to 40 ms, and are throttled for the rest.
    let hogs = rows.iter().find_map(|row| row.split_once("[2J"));
    let throttled = hogs.and_then(|(_, cells)| cells.split_whitespace().nth(1));
    g.expect("throttled, ms/s", throttled.context("no hogs")?.parse()?)
        .between(3000.0, 4800.0);
    Ok(())
}

/// How many BPF programs the kernel has.
fn programs() -> usize {
    const PROG_GET_NEXT_ID: i32 = 11;
    let next = |&id: &u32| {
        let mut ids = [id, 0, 0];
        // SAFETY: the kernel reads and writes these three words.
        let status = unsafe { libc::syscall(libc::SYS_bpf, PROG_GET_NEXT_ID, &mut ids, 12) };
        (status == 0).then_some(ids[1])
    };
    std::iter::successors(Some(0), next).count() - 1
}

fn nothing_left(g: &mut Guest) -> Result<()> {
    let _hogs = task().comm("hog").count(2).hog()?;
    sleep(secs(2));
    let before = programs();
    for signal in ["KILL", "INT"] {
        let mut command = Command::new("scx_ab");
        command.args(["why", "--comm", "hog", "--for", "1h"]);
        let child = command.stdout(Stdio::piped()).spawn()?;
        wait_until("the probes", PATIENCE, || Ok(programs() > before + 8))?;
        sleep(secs(3));
        g.sh(&format!("kill -{signal} {}", child.id()))?;
        let text = String::from_utf8(child.wait_with_output()?.stdout)?;
        ensure!(
            text.contains("behind its own threads") == (signal == "INT"),
            "{text}"
        );
        wait_until("the probes to go", secs(10), || Ok(programs() == before))?;
    }
    Ok(())
}

fn pictures(g: &mut Guest) -> Result<()> {
    let node = Node::new(g)?;
    node.hogs.set_max(ms(80), ms(100))?;
    let _audio = task()
        .policy(Policy::Fifo(1))
        .comm("audio")
        .duty_cycle(ms(4), ms(20))?;
    let report = why(g, "--for 4s --html /tmp/page.html --trace /tmp/trace.json")?;

    let trace: Value = serde_json::from_str(&read("/tmp/trace.json")?)?;
    let events = trace["traceEvents"].as_array().context("no events")?;
    let slices = Vec::from_iter(events.iter().filter(|event| event["ph"] == "X"));
    let of_longest = |slice: &&&Value| slice["tid"] == 1000;
    let waited: f64 = slices
        .iter()
        .filter(of_longest)
        .map(|slice| number(&slice["dur"]))
        .sum();
    g.expect("the first wait in the trace, us", waited)
        .near(number(&report["longest_us"]), 1.0);
    ensure!(slices.iter().any(|slice| slice["name"] == HOSTILE_COMM));

    g.signal_host(&read("/tmp/page.html")?);
    g.wait_for_host();
    Ok(())
}

fn inspect(links: &mut [Link]) -> Result<()> {
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("page.html"), links[0].wait()?)?;
    let inspect = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../userspace/ab/tests/browser/inspect"
    );
    let browser = Command::new(inspect)
        .arg("why")
        .current_dir(&dir)
        .output()?;
    let said = [browser.stdout, browser.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    ensure!(said.contains("; faults: none</title>"), "{said}");
    Ok(())
}

fn rollout(g: &mut Guest) -> Result<()> {
    let _node = Node::new(g)?;
    let _top = task().program("scx_ab", &["top", "--metrics-listen", "127.0.0.1:9816"])?;
    let mut last = 0.0;
    let mut scrape = |g: &Guest, scheduler: &str| {
        let mut page = String::new();
        wait_until(scheduler, PATIENCE, || {
            sleep(secs(2));
            page = g.sh("wget -qO- http://127.0.0.1:9816/metrics || true")?;
            Ok(page.contains(&format!("scx_ab_scheduler{{scheduler=\"{scheduler}")))
        })?;
        let series = format!("scx_ab_wait_seconds_count{{service=\"{REDIS}\"}} ");
        let count = page.lines().find_map(|line| line.strip_prefix(&series));
        let count: f64 = count
            .with_context(|| format!("no Redis in {page}"))?
            .parse()?;
        g.expect(&format!("waits so far, under {scheduler}"), count)
            .at_least(last + 50.0);
        last = count;
        write("/tmp/page", page)
    };
    scrape(g, "kernel")?;
    g.under("eevdf", &[], |g| scrape(g, "eevdf"))?;
    scrape(g, "kernel")?;
    g.sh("grep -q img /tmp/page; promtool check metrics </tmp/page")?;

    let json = g.sh("scx_ab top --json --count 1 --depth 1 --filter kube")?;
    let groups = &serde_json::from_str::<Value>(&json)?["groups"];
    ensure!(
        groups[0]["name"] == "/kubepods.slice" && groups[1].is_null(),
        "{groups}"
    );
    Ok(())
}
