//! The image and the manifest as they are shipped, in a real cluster of one node.

use std::fs::File;
use std::io;

use scx_tests::enable_seq;
use scx_tests::prelude::*;
use serde_json::Value;

use super::control_plane::{self, TUNNEL_PORT, kubectl};
use super::node::{Node, STAGED, ctr, start_pod};
use super::sample;

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |driver, runc| {
        let node = Node { driver, runc };
        let body = move |g: &mut Guest| rollout(g, node).with_context(|| clues(g));
        Scenario::full(format!("a_cluster_with_the_{driver}_driver"), body)
            .needs(&[STAGED, "systemctl", "/lib/systemd"])
            .on(Machine::cpus(2).parallel().memory_mib(3072))
            .kernels(&["6.18"])
            .host(TUNNEL_PORT, control_plane::serve)
    };
    vec![
        scenario("cgroupfs", "runc-debian"),
        scenario("systemd", "runc-conda"),
    ]
}

fn clues(g: &Guest) -> String {
    let logs = "grep -E '^E|level=error' /tmp/services.log | tail -n 20; tail -n 20 /var/log/pods/scx*/*/* || true";
    [kubectl(g, "get events -A"), g.sh(logs)]
        .map(Result::unwrap_or_default)
        .concat()
}

/// For what takes the cluster some seconds, and costs as much to ask about.
fn eventually(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let took = wait_until(what, secs(300), || {
        sleep(secs(2));
        condition()
    })?;
    println!("{what}: {took:.0?}");
    Ok(())
}

fn await_ready(g: &Guest, policy: &str) -> Result<()> {
    let ops = || read("/sys/kernel/sched_ext/root/ops").unwrap_or_default();
    eventually(&format!("{policy} to attach"), || {
        Ok(ops().starts_with(policy))
    })?;
    kubectl(
        g,
        "wait --for=condition=Ready --timeout=300s pod -l app.kubernetes.io/name=scx-classics",
    )
    .map(drop)
}

/// Runs a command in the scheduler's container, with its privileges, as `kubectl exec` would.
fn exec(g: &Guest, line: &str) -> Result<String> {
    let id = g.sh("grep -oE '[0-9a-f]{64}' /proc/$(cat /tmp/loader)/cgroup")?;
    ctr(
        g,
        &format!("tasks exec --exec-id test {} {line}", id.trim()),
    )
}

fn rollout(g: &mut Guest, node: Node) -> Result<()> {
    node.start(g)?;
    kubectl(
        g,
        "apply --validate=strict --warnings-as-errors -f packaging/kubernetes/scx-classics.yaml",
    )?;
    eventually("the node to join", || {
        Ok(kubectl(g, "get node node").is_ok())
    })?;
    sleep(secs(3));
    ensure!(
        kubectl(g, "get pods -o name")?.is_empty(),
        "it runs on a node that has not asked"
    );
    kubectl(g, "label node node scx-classics=on")?;
    await_ready(g, "eevdf")?;
    kubectl(g, "set env daemonset/scx-classics POLICY=fdl")?;
    await_ready(g, "fdl")?;

    let loader = g.sh("pidof scx_fdl | tee /tmp/loader")?;
    let status = read(format!("/proc/{}/status", loader.trim()))?;
    // BPF, PERFMON and SYS_NICE, behind a seccomp filter.
    ensure!(
        status.contains("CapEff:\t000000c000800000") && status.contains("Seccomp:\t2"),
        "{status}"
    );
    let log = File::open(
        g.sh("ls /var/log/pods/scx*/scheduler/0.log -t | head -n 1")?
            .trim(),
    )?;

    pods_get_their_requests(g, node)?;
    pods_have_their_names(g)?;
    the_config_map_is_followed(g)?;
    let restarts = kubectl(g, "get pods -o jsonpath='{..restartCount}'")?;
    ensure!(
        restarts == "0" && enable_seq()? == 2,
        "it did not stay attached"
    );

    kubectl(g, "label node node scx-classics-")?;
    kubectl(
        g,
        "wait --for=delete --timeout=300s pod -l app.kubernetes.io/name=scx-classics",
    )?;
    let log = io::read_to_string(log)?;
    print!("{log}");
    ensure!(
        log.trim_end().ends_with("scx_fdl: detached")
            && read("/sys/kernel/sched_ext/state")? == "disabled"
    );
    ensure!(!log.contains("in view") && !log.contains("carrying on without"));
    Ok(())
}

fn get(g: &Guest) -> Result<Value> {
    Ok(serde_json::from_str(&exec(g, "scx_fdl get --json")?)?)
}

/// The guarantee of each pod that has one, in order of size.
fn guarantees(g: &Guest) -> Result<Vec<u64>> {
    let report = get(g)?;
    let buckets = report["cgroups"].as_array().into_iter().flatten();
    let mut shares =
        Vec::from_iter(buckets.filter_map(|bucket| bucket["values"]["guaranteed_shares"].as_u64()));
    shares.sort_unstable();
    Ok(shares)
}

fn pods_get_their_requests(g: &Guest, node: Node) -> Result<()> {
    for namespace in ["prod", "batch"] {
        kubectl(g, &format!("create namespace {namespace}"))?;
    }
    start_pod("prod", "api", &["1", "250m"])?;
    start_pod("batch", "job", &["10m"])?;
    eventually("the pods to start", || {
        Ok(g.sh("ls /var/log/containers")?.matches("_app").count() == 3)
    })?;
    sleep(secs(5));
    let weight = g.sh(
        "cd /var/log/containers; id=$(ls api-node_prod_app0-* | grep -oE '[0-9a-f]{64}')
        cat $(find /sys/fs/cgroup -name \"*$id*\")/cpu.weight",
    )?;
    println!("{} gives one CPU the weight {weight}", node.runc);
    // The scheduler's own pod asks for 100m, and only the quadratic formula shows 10m.
    let expected = match (weight.trim(), node.runc) {
        ("100", _) => &[10, 102, 1280][..],
        ("39", "runc-debian") => &[102, 1280],
        _ => bail!("that is not its formula"),
    };
    let found = guarantees(g)?;
    ensure!(found == expected, "the guarantees are {found:?}");
    Ok(())
}

fn pods_have_their_names(g: &Guest) -> Result<()> {
    let page = g.sh("nsenter -n -t $(cat /tmp/loader) wget -qO- http://127.0.0.1:9815/metrics")?;
    let pod = "pod=\"prod/api-node\"";
    ensure!(sample(&page, "cgroup_cpu_seconds_total", &[pod])? > 0.0);
    ensure!(
        sample(
            &page,
            "share_used_seconds_total",
            &[pod, "container=\"app1\""]
        )? > 0.0
    );
    // The host's own services are in view too.
    sample(
        &page,
        "share_used_seconds_total",
        &["/system.slice/kubelet.service"],
    )?;

    let top = exec(g, "scx_ab top --by cgroup --count 1 --interval 2s --json")?;
    ensure!(top.contains("\"prod/api-node/app0\""), "{top}");
    let why = exec(g, "scx_ab why --pod 'prod/api-*' --for 2s")?;
    ensure!(why.starts_with("prod/api-node waited"), "{why}");
    Ok(())
}

fn the_config_map_is_followed(g: &Guest) -> Result<()> {
    let publish = |text: &str| {
        let patch = serde_json::json!({"data": {"fdl.toml": text}});
        kubectl(g, &format!("patch configmap scx-classics -p '{patch}'"))
    };
    let before = guarantees(g)?;
    publish("slise-us = 4321")?;
    eventually("a bad file to be refused", || {
        Ok(g.sh("cat /var/log/pods/scx*/*/*")?
            .contains("the running settings stay in force"))
    })?;
    ensure!(guarantees(g)? == before);
    publish("[[rule]]\nmatch = \"pod=batch/job-*\"\nguaranteed_shares = 321")?;
    eventually("a good file to apply", || Ok(guarantees(g)? == [321]))
}
