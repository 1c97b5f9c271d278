//! Rules, guarantees and names for pods whose cgroups and logs are made as the kubelet makes them.

use std::fs;

use scx_tests::prelude::*;
use serde_json::Value;

use super::sample;

const FDL_ARGS: &[&str] = &["--metrics-listen", "127.0.0.1:9815"];

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, body: fn(&mut Guest) -> Result<()>| {
        Scenario::quick(name, move |g| {
            let result = body(g);
            g.sh("scx_fdl reset; rm -rf /var/log/pods /var/log/containers")
                .and(result)
        })
        .under("fdl", FDL_ARGS)
    };
    vec![
        scenario("a_new_pod_is_matched_within_a_second", matching),
        scenario("a_request_becomes_a_guarantee", requests),
        Scenario::full("why_follows_pods", why).needs(&["scx_ab"]),
    ]
}

#[derive(Clone, Copy, Debug)]
enum Driver {
    Cgroupfs,
    Systemd,
}

/// The burstable class, which goes before its parent.
struct Class(Driver, [Cgroup; 2]);

/// The container goes before the pod.
struct Pod {
    container: Cgroup,
    cgroup: Cgroup,
    uid: String,
}

impl Class {
    fn new(driver: Driver) -> Result<Self> {
        fs::create_dir_all("/var/log/pods")?;
        let [top, class] = match driver {
            Driver::Cgroupfs => ["kubepods", "burstable"],
            Driver::Systemd => ["kubepods.slice", "kubepods-burstable.slice"],
        };
        let top = Cgroup::new(top)?;
        Ok(Self(driver, [top.child(class)?, top]))
    }

    fn pod(&self, number: u32) -> Result<Pod> {
        let uid = format!("0a1b2c3d-1111-2222-3333-{number:012}");
        let id = format!("{number:064}");
        let [pod, container] = match self.0 {
            Driver::Cgroupfs => [format!("pod{uid}"), id],
            Driver::Systemd => [
                format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_")),
                format!("cri-containerd-{id}.scope"),
            ],
        };
        let cgroup = self.1[0].child(&pod)?;
        Ok(Pod {
            container: cgroup.child(&container)?,
            cgroup,
            uid,
        })
    }
}

impl Pod {
    fn name(&self, name: &str) -> Result<()> {
        Ok(fs::create_dir(format!(
            "/var/log/pods/{}_{}",
            name.replace('/', "_"),
            self.uid
        ))?)
    }
}

fn report(g: &Guest) -> Result<Value> {
    Ok(serde_json::from_str(
        &g.run("scx_fdl", &["get", "--json"])?,
    )?)
}

fn matching(g: &mut Guest) -> Result<()> {
    // Neither the kubelet's cgroups nor its logs exist yet.
    g.run(
        "scx_fdl",
        &["set", "--rule", "pod=prod/api-*:deadline_rr=1ms"],
    )?;
    let matched = || -> Result<Vec<String>> {
        Ok(serde_json::from_value(
            report(g)?["rules"][0]["cgroups"].take(),
        )?)
    };
    for (first, driver) in [(10, Driver::Cgroupfs), (20, Driver::Systemd)] {
        let class = Class::new(driver)?;
        let [api, staging, web] = [
            class.pod(first)?,
            class.pod(first + 1)?,
            class.pod(first + 2)?,
        ];
        staging.name("staging/api-1")?;
        web.name("prod/web-1")?;
        // A user's cgroup with the very uid.
        let home = Cgroup::new("home")?;
        std::os::unix::fs::chown(home.path(), Some(1000), None)?;
        let forged = home.child("kubepods")?;
        let _forged_pod = forged.child(&format!("pod{}", api.uid))?;
        sleep(ms(500));
        ensure!(matched()?.is_empty());

        api.name("prod/api-1")?;
        let took = wait_until("the pod to match", secs(5), || Ok(!matched()?.is_empty()))?;
        g.expect(
            &format!("{driver:?}: until it matches, s"),
            took.as_secs_f64(),
        )
        .at_most(1.0);
        let all = matched()?;
        ensure!(
            all.len() == 1 && api.cgroup.path().ends_with(&all[0][1..]),
            "{all:?}"
        );
        drop(api);
        wait_until("the pod to go", secs(1), || Ok(matched()?.is_empty()))?;
    }
    Ok(())
}

fn requests(g: &mut Guest) -> Result<()> {
    let class = Class::new(Driver::Systemd)?;
    let (pod, rival) = (class.pod(1)?, Cgroup::new("rival")?);
    pod.name("prod/api-1")?;
    g.sh(&format!(
        "mkdir /var/log/containers; touch /var/log/containers/api-1_prod_app-{:064}.log",
        1
    ))?;
    rival.set_weight(10_000)?;
    let _rivals = task().cgroup(&rival).count(2).hog()?;
    // It is being held for its share when it is given the guarantee.
    let app = task().cgroup(&pod.container).hog()?;
    let share = || -> Result<f64> {
        sleep(secs(2));
        Ok(measure(secs(2), &[&app])?.share(&app))
    };
    g.expect("without a guarantee, %", share()?).at_most(5.0);

    g.run(
        "scx_fdl",
        &["set", "--rule", "pod=*/*:guaranteed_shares=request"],
    )?;
    // The pod is resized, and its container's weight comes from either formula.
    for (millicores, pod_weight, container_weight) in [(750, 30, 30), (600, 24, 67)] {
        pod.cgroup.set_weight(pod_weight)?;
        pod.container.set_weight(container_weight)?;
        sleep(ms(1500));
        let shares = report(g)?["cgroups"][0]["values"]["guaranteed_shares"].take();
        ensure!(
            shares == millicores * 1024 / 1000,
            "{millicores}m gives {shares} shares"
        );
        g.expect(&format!("with a request of {millicores}m, %"), share()?)
            .between(0.1 * f64::from(millicores), 0.115 * f64::from(millicores));
    }
    ensure!(
        g.sh("scx_fdl get --toml")?
            .contains("guaranteed_shares = \"request\"")
    );

    let page = g.sh("wget -qO- http://127.0.0.1:9815/metrics")?;
    let name = "pod=\"prod/api-1\"";
    g.expect(
        "guaranteed CPUs",
        sample(&page, "cgroup_guaranteed_cpus", &[name])?,
    )
    .near(0.6, 0.01);
    ensure!(
        sample(
            &page,
            "share_used_seconds_total",
            &[name, "container=\"app\""]
        )? > 2.0
    );

    let warning = g.sh("scx_fdl set --rule cgroup=/rival:guaranteed_shares=request 2>&1")?;
    ensure!(warning.contains("is no pod"), "{warning}");
    Ok(())
}

fn why(g: &mut Guest) -> Result<()> {
    let class = Class::new(Driver::Cgroupfs)?;
    let (old, other) = (class.pod(1)?, class.pod(2)?);
    old.name("prod/api-1")?;
    other.name("prod/batch")?;
    let _hogs = task().cgroup(&other.container).count(2).hog()?;
    let refusal = g.try_run("scx_ab", &["why", "--pod", "prod/web-*"])?;
    ensure!(
        refusal.code != Some(0) && refusal.stderr.contains("no pod"),
        "{refusal:?}"
    );

    // All the waits are those of a pod that starts meanwhile, and gets its name after its cgroup.
    g.sh("scx_ab why --pod 'prod/api-*' --for 10s --quantile 0 >/tmp/why 2>&1 &")?;
    sleep(secs(4));
    let new = class.pod(3)?;
    sleep(secs(1));
    new.name("prod/api-2")?;
    let container = new.cgroup.child(&"c".repeat(64))?;
    let _app = task().cgroup(&container).hog()?;
    wait_until("the report", secs(30), || {
        Ok(read("/tmp/why")?.contains("Scheduler:"))
    })?;
    let text = read("/tmp/why")?;
    ensure!(text.contains("behind prod/batch"), "{text}");
    g.sh("rm -r /var/log/pods").map(drop)
}
