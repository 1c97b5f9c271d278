//! `scx-classics use` and the unit, under a real systemd.

use scx_tests::prelude::*;
use serde_json::Value;

use super::{METRICS, metric, run, setting, sysfs};
use crate::install::{beside_systemd, start_systemd};

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, body: fn(&mut Guest) -> Result<()>| {
        Scenario::full(name, body)
            .needs(&["scx-classics", "scx_ule", "systemctl", "/lib/systemd"])
            .needs(&["packaging/systemd"])
            .on(Machine::cpus(1).parallel())
            .kernels(&["6.18"])
            .own_boot()
    };
    vec![
        scenario("use_changes_all_or_nothing", choose),
        scenario("the_unit_looks_after_its_loader", unit),
    ]
}

fn set_up(g: &Guest, flags: &str) -> Result<()> {
    g.sh(&format!(
        r#"mkdir -p /etc/systemd/system /etc/default /etc/scx-classics
        sed "s|@bindir@|$(dirname "$(which scx_eevdf)")|; s|@sysconfdir@|/etc|g" \
            /src/packaging/systemd/scx-classics@.service.in >/etc/systemd/system/scx-classics@.service
        echo 'SCX_CLASSICS_FLAGS="{flags}"' >/etc/default/scx-classics"#
    ))?;
    start_systemd(g)
}

/// The policy that is attached, those that are enabled, and the count of attachments.
fn state(g: &Guest) -> Result<String> {
    let status = g.try_run("scx-classics", &["status", "--json"])?.stdout;
    let status: Value = serde_json::from_str(&status)?;
    Ok(format!(
        "{} {} {}",
        status["scheduler"],
        status["enabled"],
        sysfs("enable_seq")?
    )
    .replace('"', ""))
}

fn choose(g: &mut Guest) -> Result<()> {
    set_up(g, &format!("--metrics-listen {METRICS}"))?;
    let choose = |policy: &str, said: &str, then: &str| {
        let output = beside_systemd(g, &format!("scx-classics use {policy} 2>&1 || true"))?;
        let state = state(g)?;
        ensure!(
            output.contains(said) && state == then,
            "use {policy}: {output}{state}"
        );
        Ok(())
    };
    choose("eevdf", "scx_eevdf runs", "scx_eevdf [eevdf] 1")?;
    run("set --slice-us 4321")?;

    write("/etc/scx-classics/ule.toml", "slise-us = 50000")?;
    choose("ule", "line 1: there is no setting", "scx_eevdf [eevdf] 1")?;
    choose("cfs", "no policy \"cfs\"", "scx_eevdf [eevdf] 1")?;
    ensure!(beside_systemd(g, "systemctl start scx-classics@ule").is_err());
    // A fault that only the unit meets.
    g.sh("rm /etc/scx-classics/ule.toml; cd /etc/systemd/system; mkdir scx-classics@ule.service.d
        printf '[Service]\\nEnvironment=SCX_TIMEOUT_MS=soon\\n' >scx-classics@ule.service.d/bad.conf")?;
    choose("ule", "did not start", "scx_eevdf [eevdf] 1")?;
    ensure!(setting("slice-us")? == 4321);

    g.sh("rm -r /etc/systemd/system/scx-classics@ule.service.d")?;
    choose("ule", "scx_ule runs", "scx_ule [ule] 2")?;
    ensure!(metric("attached{scheduler=\"scx_ule\"}")? == 1.0);
    let old = beside_systemd(g, "systemctl show -p ActiveState,Result scx-classics@eevdf")?;
    ensure!(
        old.contains("=inactive") && old.contains("=success"),
        "{old}"
    );
    choose("kernel", "scheduler runs", "null [] 2")?;
    ensure!(sysfs("state")? == "disabled");
    Ok(())
}

fn unit(g: &mut Guest) -> Result<()> {
    set_up(g, &format!("--metrics-listen {METRICS} --max-wait-ms 900"))?;
    let systemctl = |args: &str| beside_systemd(g, &format!("systemctl {args}"));
    g.sh(r"cd /etc/systemd/system; mkdir scx-classics@.service.d
        printf '[Service]\nWatchdogSec=8s\n' >scx-classics@.service.d/quick.conf
        printf '[Service]\nExecStart=/bin/sleep 1000\n' >scx_loader.service")?;
    systemctl("start scx-classics@eevdf")?;

    // As a query over D-Bus would.
    systemctl("start scx_loader")?;
    run("set --histograms on")?;
    write(
        "/etc/scx-classics/eevdf.toml",
        "slice-us = 4321\nmax-wait-ms = 800",
    )?;
    systemctl("reload scx-classics@eevdf")?;
    ensure!(setting("slice-us")? == 4321);
    let log = read("/tmp/services.log")?;
    for words in [
        "histograms stays on",
        "a flag overrides the file's max-wait-ms",
        "900  default",
    ] {
        ensure!(log.contains(words), "no {words:?} in:\n{log}");
    }
    sleep(secs(12));
    ensure!(state(g)? == "scx_eevdf [] 1");

    g.sh("kill -STOP $(pidof scx_eevdf)")?;
    wait_until("the watchdog's restart", secs(180), || {
        let unit = systemctl("show -p ActiveState,NRestarts scx-classics@eevdf")?;
        Ok(unit.contains("NRestarts=1") && unit.contains("=active\n"))
    })?;
    ensure!(state(g)? == "scx_eevdf [] 2");
    systemctl("stop scx-classics@eevdf").map(drop)
}
