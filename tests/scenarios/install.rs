//! What the packages, meson and cargo install, in guests that have nothing else of ours.

use std::path::Path;
use std::process::Command;

use scx_tests::prelude::*;

use crate::policies::POLICIES;

/// `scripts/setup installed` fills this.
const STAGED: &str = "target/installed";
const DPKG: [&str; 6] = [
    "dpkg",
    "dpkg-deb",
    "dpkg-divert",
    "dpkg-split",
    "tar",
    STAGED,
];
const RPM: [&str; 4] = ["rpm", "/usr/lib/rpm/macros", "/usr/lib/rpm/rpmrc", STAGED];

/// A format of packages, and its commands. The guest has the libraries, but no record of their packages.
#[derive(Clone, Copy)]
struct Format {
    extension: &'static str,
    install: &'static str,
    remove: &'static str,
    zsh_folder: &'static str,
}

const DEB_FORMAT: Format = Format {
    extension: "deb",
    install:
        "mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates /var/log; touch /var/lib/dpkg/status
        /usr/bin/dpkg --force-depends,bad-path -i",
    remove: "/usr/bin/dpkg --force-depends,bad-path -P",
    zsh_folder: "vendor-completions",
};

const RPM_FORMAT: Format = Format {
    extension: "rpm",
    install: "/usr/bin/rpm --nodeps --replacepkgs -U",
    remove: "/usr/bin/rpm --nodeps -e",
    zsh_folder: "site-functions",
};

impl Format {
    fn install(self, g: &Guest, name: &str) -> Result<()> {
        let Self {
            install, extension, ..
        } = self;
        g.sh(&format!("{install} /src/{STAGED}/{name}.{extension}"))
            .map(drop)
    }

    fn remove(self, g: &Guest, package: &str) -> Result<()> {
        g.sh(&format!("{} {package}", self.remove)).map(drop)
    }
}

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        Scenario::full("debian_package", |g| package(g, DEB_FORMAT)).needs(&DPKG),
        Scenario::full("rpm_package", |g| package(g, RPM_FORMAT)).needs(&RPM),
        Scenario::full("meson", meson).needs(&[STAGED]),
        Scenario::full("cargo", |g| works(g, "/src/target/cargo-installed/bin"))
            .needs(&["target/cargo-installed"]),
        Scenario::full("systemd", systemd)
            .needs(&DPKG)
            .needs(&["systemctl", "/lib/systemd"]),
        Scenario::full("readme", readme).needs(&DPKG).needs(&[
            "systemctl",
            "/lib/systemd",
            "./README.md",
            crate::redis::PROGRAM,
            "redis-cli",
        ]),
    ];
    Vec::from(all.map(|scenario| {
        scenario
            .on(Machine::cpus(1).parallel())
            .kernels(&["6.18"])
            .own_boot()
    }))
}

/// Loads scx_eevdf, changes a setting live and reads statistics.
fn works(g: &mut Guest, folder: &str) -> Result<()> {
    let program = format!("{folder}/scx_eevdf");
    g.load_with("eevdf", &mut Command::new(&program))?.stats()?;
    let changed = g.run(&program, &["set", "--slice-us", "4321"])?;
    ensure!(changed == "slice-us: 700 -> 4321\n", "{changed}");
    let report = g.sh(&format!("{program} --monitor 1 --json | head -n 1"))?;
    let report: serde_json::Value = serde_json::from_str(&report)?;
    ensure!(report["switches_blocked"].as_u64() > Some(0), "{report}");
    Ok(())
}

fn has_every_file(prefix: &str, zsh: &str, zipped: &str) -> Result<()> {
    let mut files = Vec::from(
        [
            "lib/systemd/system/scx-classics@.service",
            "bin/scx-classics",
        ]
        .map(String::from),
    );
    files.extend(
        ["dashboard.json", "alerts.yml"]
            .map(|name| format!("share/scx-classics/monitoring/{name}")),
    );
    files.extend(POLICIES.map(|policy| format!("share/scx-classics/examples/{policy}.toml")));
    files.extend(POLICIES.map(|policy| format!("libexec/scx-classics/scx_{policy}")));
    for name in POLICIES.iter().chain(&["ab", "bench"]) {
        files.extend([
            format!("bin/scx_{name}"),
            format!("share/man/man1/scx_{name}.1{zipped}"),
            format!("share/bash-completion/completions/scx_{name}"),
            format!("share/zsh/{zsh}/_scx_{name}"),
            format!("share/fish/vendor_completions.d/scx_{name}.fish"),
        ]);
    }
    files.retain(|file| !Path::new(prefix).join(file).is_file());
    ensure!(files.is_empty(), "{prefix} lacks {files:?}");
    // Whatever bin holds, the unit must not run it.
    let unit = read(format!("{prefix}/lib/systemd/system/scx-classics@.service"))?;
    let ours = format!("{prefix}/libexec/scx-classics/scx_%i");
    ensure!(
        unit.contains(&format!("ExecStart={ours}")) && !unit.contains("bin/scx_%i"),
        "{unit}"
    );
    Ok(())
}

fn install_package(g: &Guest) -> Result<()> {
    ensure!(!Path::new("/usr/bin/scx_eevdf").exists());
    DEB_FORMAT.install(g, "scx-classics*")
}

fn package(g: &mut Guest, format: Format) -> Result<()> {
    beside_upstream(g, format)?;
    format.install(g, "scx-classics*")?;
    has_every_file("/usr", format.zsh_folder, ".gz")?;
    let enabled = g.sh("find /etc /usr/lib/systemd -name '*.wants'")?;
    ensure!(enabled.is_empty(), "it enables something: {enabled}");
    ensure!(read("/sys/kernel/sched_ext/enable_seq")? == "0");
    works(g, "/usr/bin")
}

/// Installs, upgrades and removes our package and one with another scx_eevdf, in either order.
fn beside_upstream(g: &Guest, format: Format) -> Result<()> {
    let path = "export PATH=/usr/sbin:/usr/bin:/bin";
    for (step, scx_eevdf, set_aside) in [
        ("upstream/1", "upstream 1", "none"),
        ("scx-classics*", "scx-classics", "upstream 1"),
        ("upstream/2", "scx-classics", "upstream 2"),
        ("scx-classics*", "scx-classics", "upstream 2"),
        ("remove scx-classics", "upstream 2", "none"),
        ("remove scx", "none", "none"),
        ("scx-classics*", "scx-classics", "none"),
        ("upstream/1", "scx-classics", "upstream 1"),
        ("remove scx", "scx-classics", "none"),
        ("remove scx-classics", "none", "none"),
    ] {
        match step.strip_prefix("remove ") {
            Some(package) => format.remove(g, package)?,
            None => format.install(g, step)?,
        }
        for (program, expected) in [("scx_eevdf", scx_eevdf), ("scx_eevdf.upstream", set_aside)] {
            let said = g.sh(&format!("{path}; {program} --version || echo none"))?;
            ensure!(said.contains(expected), "after {step}, {program} is {said}");
        }
    }
    Ok(())
}

fn meson(g: &mut Guest) -> Result<()> {
    g.sh("cp -r /src/target/installed/meson/opt /")?;
    has_every_file("/opt/scx", "site-functions", "")?;
    ensure!(read("/opt/scx/share/man/man1/scx_eevdf.1")?.contains(r"slice\-us"));
    works(g, "/opt/scx/bin")
}

/// Starts a real systemd as the first process of a PID namespace, with nothing to do.
pub fn start_systemd(g: &Guest) -> Result<()> {
    g.sh(r#"mkdir -p /etc/systemd/system; touch /etc/os-release
        for target in idle sysinit basic; do printf '[Unit]\nDefaultDependencies=no\n' >/etc/systemd/system/$target.target; done
        ln -s /dev/null /etc/systemd/system/systemd-tmpfiles-setup.service
        printf '[Manager]\nDefaultStandardOutput=append:/tmp/services.log\n' >/etc/systemd/system.conf
        mkdir /etc/systemd/system/service.d
        printf '[Service]\nStandardOutput=append:/tmp/services.log\n' >/etc/systemd/system/service.d/log.conf
        rm -rf /lib/systemd/system-generators
        container=test unshare -mpf sh -c 'mount -t proc proc /proc; exec /lib/systemd/systemd --unit=idle.target' \
            >/tmp/systemd.log 2>&1 &"#)?;
    let answers = wait_until("systemd", secs(120), || {
        Ok(beside_systemd(g, "systemctl is-active idle.target").is_ok())
    });
    answers
        .map(drop)
        .with_context(|| read("/tmp/systemd.log").unwrap_or_default())
}

/// Runs a command line in systemd's namespaces.
pub fn beside_systemd(g: &Guest, line: &str) -> Result<String> {
    // Its children have its name until they execute a service.
    let output = g.sh(&format!(
        "oldest=$(pidof systemd | tr ' ' '\\n' | sort -n | head -n 1); nsenter -m -p -t $oldest {line}"
    ));
    output.with_context(|| read("/tmp/services.log").unwrap_or_default())
}

/// What the README runs as root.
pub fn readme_commands() -> Result<Vec<String>> {
    let text = read("/src/README.md")?.replace("\\\n", "");
    let lines = text.lines().filter_map(|line| line.strip_prefix("$ sudo "));
    Ok(lines.map(String::from).collect())
}

/// The README's commands for a host with sched_ext, as written. dpkg stands in for apt.
fn readme(g: &mut Guest) -> Result<()> {
    install_package(g)?;
    start_systemd(g)?;
    crate::redis::install(g)?;
    g.sh(r"cd /etc/systemd/system
        printf '[Service]\nExecStart=/usr/bin/redis-server\n' >redis.service
        printf '[Service]\nExecStart=/bin/sleep 1d\nSlice=batch.slice\nCPUWeight=100\n' >batch.service")?;
    beside_systemd(g, "systemctl start redis batch")?;
    wait_until("Redis", secs(60), || Ok(g.sh("redis-cli ping").is_ok()))?;
    let mut printed = String::new();
    for line in readme_commands()?
        .iter()
        .filter(|line| !line.starts_with("apt "))
    {
        printed += &beside_systemd(g, line).context(line.to_owned())?;
    }
    print!("{printed}");
    ensure!(printed.contains("-> 4321") && printed.contains("over 8 blocks"));
    ensure!(printed.contains("redis.service waited"));
    ensure!(g.sh("scx_eevdf get --toml")?.contains("slice-us = 4321"));
    beside_systemd(g, "systemctl stop scx-classics@eevdf redis batch").map(drop)
}

fn systemd(g: &mut Guest) -> Result<()> {
    g.allow_ejection();
    install_package(g)?;
    start_systemd(g)?;
    let systemctl = |args: &str| beside_systemd(g, &format!("systemctl {args}"));
    let ops = || read("/sys/kernel/sched_ext/root/ops").unwrap_or("kernel".into());
    let await_state = |unit: &str, words: &[&str]| {
        let show = || systemctl(&format!("show -p ActiveState,NRestarts,Result {unit}"));
        let reached = wait_until(unit, secs(120), || {
            show().map(|state| words.iter().all(|word| state.contains(word)))
        });
        reached.with_context(|| show().unwrap_or_default())
    };

    // It is attached, and answers, by the time that `start` returns.
    systemctl("start scx-classics@eevdf")?;
    ensure!(ops().starts_with("eevdf"));
    g.sh("scx_eevdf get; echo 'slice-us = 4321' >/etc/scx-classics/eevdf.toml")?;
    systemctl("reload scx-classics@eevdf")?;
    wait_until("the reload", secs(60), || {
        Ok(g.sh("scx_eevdf get")?.contains("4321"))
    })?;
    g.sh("echo 'slice-us = 1' >/etc/scx-classics/eevdf.toml")?;
    ensure!(
        systemctl("reload scx-classics@eevdf").is_err() && g.sh("scx_eevdf get")?.contains("4321")
    );
    ensure!(read("/sys/kernel/sched_ext/enable_seq")? == "1");

    for (old, new) in [("eevdf", "fdl"), ("fdl", "4bsd")] {
        systemctl(&format!("start scx-classics@{new}"))?;
        ensure!(ops().starts_with(new));
        await_state(&format!("scx-classics@{old}"), &["=inactive", "=success"])?;
    }

    for restarts in 0..4 {
        await_state(
            "scx-classics@4bsd",
            &["=active\n", &format!("NRestarts={restarts}")],
        )?;
        ensure!(ops().starts_with("4bsd"));
        g.sh("kill -KILL $(pidof scx_4bsd)")?;
    }
    await_state("scx-classics@4bsd", &["=failed"])?;
    ensure!(ops() == "kernel");

    // An ejection is kept, and followed by a restart.
    g.sh(
        "mkdir -p /etc/default; echo SCX_TIMEOUT_MS=1000 >/etc/default/scx-classics
        printf 'max-wait-ms = 15000\nslice-us = 100000\n' >/etc/scx-classics/eevdf.toml",
    )?;
    systemctl("start scx-classics@eevdf")?;
    g.sh("rm /etc/default/scx-classics")?;
    let hogs = task().count(40).hog()?;
    wait_until("the ejection", secs(120), || Ok(ops() == "kernel"))?;
    drop(hogs);
    await_state("scx-classics@eevdf", &["=active\n", "NRestarts=1"])?;
    ensure!(read("/var/lib/scx-classics/ejections/scx_eevdf.1.txt")?.contains("stall"));
    write("/proc/sysrq-trigger", "S")?;
    await_state("scx-classics@eevdf", &["=inactive", "=success"])?;

    // A unit that starts its scheduler the way that upstream's scx.service does.
    g.sh(r#"printf 'SCX_SCHEDULER=scx_muqss\nSCX_FLAGS="--rr-interval 3"\n' >/etc/default/scx
        printf '[Service]\nEnvironmentFile=/etc/default/scx\nExecStart=/bin/sh -c "exec $SCX_SCHEDULER $SCX_FLAGS"\n' \
            >/etc/systemd/system/scx.service"#)?;
    systemctl("start scx-classics@ule")?;
    systemctl("start scx.service")?;
    wait_until("scx_muqss", secs(120), || Ok(ops().starts_with("muqss")))?;
    await_state("scx-classics@ule", &["=inactive"])?;
    systemctl("start scx-classics@ule")?;
    ensure!(ops().starts_with("ule"));
    systemctl("stop scx-classics@ule")?;
    ensure!(ops() == "kernel");
    Ok(())
}
