//! The Ansible playbook, from this machine, over SSH, against two guests.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use scx_tests::Output;
use scx_tests::prelude::*;

use super::{loads, running};

pub fn scenarios() -> Vec<Scenario> {
    // Ansible's modules need Python in the guest. Debian's has its library under the same name.
    let python = fs::read_link("/usr/bin/python3").unwrap_or_default();
    let library = Path::new("/usr/lib").join(python.file_name().unwrap_or("python3".as_ref()));
    vec![
        Scenario::full("ansible_fleet", serve_ssh)
            .needs(&[
                "scx_eevdf",
                "dropbear",
                "/usr/bin/python3",
                &library.to_string_lossy(),
            ])
            .on(Machine::cpus(1).parallel())
            .kernels(&["6.18"])
            .guests(2)
            .host(22, play),
    ]
}

fn serve_ssh(g: &mut Guest) -> Result<()> {
    let key = g.wait_for_host().context("no key")?;
    g.sh("mkdir -p /root/.ssh /etc/dropbear; chmod 700 /root /root/.ssh")?;
    write("/root/.ssh/authorized_keys", key)?;
    g.sh("dropbear -R -s -p 22")?;
    g.signal_host("listening");
    while g.wait_for_host().is_some() {
        ensure!(running()? == "kernel");
        g.signal_host(&loads()?.to_string());
    }
    Ok(())
}

/// How often each guest has loaded a scheduler.
fn loads_of(guests: &[Link]) -> Result<Vec<String>> {
    guests
        .iter()
        .map(|guest| guest.signal("loads").and_then(|()| guest.wait()))
        .collect()
}

fn playbook(dir: &Path, name: &str, arm: &str) -> Result<Output> {
    let plan = serde_json::json!({
        "scx_ab_name": name,
        "scx_ab_results": dir.join(name),
        "scx_ab_poll_seconds": 5,
        "scx_ab_plan": [
            "--arm=kernel", format!("--arm={arm}"), "--better=higher", "--blocks=5", "--period=200ms",
            "--washout=0s", "--metric-timeout=5m", "--load-timeout=10m",
            // Twice as good under sched_ext, and with characters that a shell must not touch early.
            "--metric-cmd=HOME=1; grep -q 'enabled' /sys/kernel/sched_ext/state && HOME=2; echo \"${HOME}00.$$\"",
        ],
    });
    fs::write(dir.join("plan.json"), plan.to_string())?;
    let programs = env::current_exe()?
        .ancestors()
        .nth(2)
        .context("no target folder")?
        .to_owned();
    let mut command = Command::new("ansible-playbook");
    command.args([
        "-i",
        "inventory",
        "-e",
        "@plan.json",
        concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../packaging/ansible/scx_ab.yml"
        ),
    ]);
    command
        .current_dir(dir)
        .env("LC_ALL", "C.UTF-8")
        .env("ANSIBLE_HOME", dir)
        .env("ANSIBLE_SSH_CONTROL_PATH_DIR", dir);
    Output::of(command.env(
        "PATH",
        format!("{}:{}", programs.display(), env::var("PATH")?),
    ))
}

fn play(guests: &mut [Link]) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let dir = dir.path();
    Output::of(
        Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f", "key"])
            .current_dir(dir),
    )?
    .success()?;
    let mut inventory = String::new();
    for (guest, name) in guests.iter().zip(["canary", "second"]) {
        guest.signal(&read(dir.join("key.pub"))?)?;
        guest.wait()?;
        inventory += &format!(
            "{name} ansible_host={} ansible_port={}\n",
            guest.address().ip(),
            guest.address().port()
        );
    }
    inventory += "[all:vars]\nansible_user=root\nansible_ssh_private_key_file=key\nansible_pipelining=true\n\
                  ansible_python_interpreter=/usr/bin/python3\nansible_ssh_transfer_method=piped\nansible_ssh_timeout=120\n\
                  ansible_ssh_common_args=-F none -o UserKnownHostsFile=known_hosts -o StrictHostKeyChecking=accept-new\n";
    fs::write(dir.join("inventory"), inventory)?;

    let output = playbook(dir, "bad", "sh -c 'scx_eevdf --no-such-flag'")?;
    ensure!(
        output.code == Some(2)
            && output
                .stdout
                .contains("did not load in its canary period on canary"),
        "{output:#?}"
    );
    ensure!(
        !output.stdout.contains("changed: [second]") && !dir.join("bad/second").exists(),
        "{output:#?}"
    );

    let shown = playbook(dir, "good", "scx_eevdf")?.success()?;
    println!("{shown}");
    ensure!(
        shown.contains("B (scx_eevdf) is better than A (kernel)")
            && shown.contains("Across the 2 hosts"),
        "{shown}"
    );
    ensure!(read(dir.join("good/report.html"))?.contains("on 2 hosts"));
    ensure!(loads_of(guests)? == ["6", "6"]);

    // A second time, there is nothing left to run.
    playbook(dir, "good", "scx_eevdf")?.success()?;
    ensure!(loads_of(guests)? == ["6", "6"]);
    Ok(())
}
