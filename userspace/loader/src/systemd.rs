//! The instances of `scx-classics@.service`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const FLAGS: &str = "SCX_CLASSICS_FLAGS";

pub fn unit(policy: &str) -> String {
    format!("scx-classics@{policy}.service")
}

fn policy(unit: &str) -> Option<String> {
    Some(
        unit.strip_prefix("scx-classics@")?
            .strip_suffix(".service")?
            .into(),
    )
}

pub fn systemctl(args: &[&str]) -> Result<String> {
    let output = Command::new("systemctl").args(args).output();
    let output =
        output.context("cannot run systemctl; without systemd, use `scx_POLICY --replace`")?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let complaint = stderr.lines().next().unwrap_or_default();
    ensure!(
        output.status.success(),
        "systemctl {}: {complaint}",
        args.join(" ")
    );
    Ok(stdout.into())
}

/// Those that start at boot.
pub fn enabled_policies() -> Vec<String> {
    let links = glob::glob("/etc/systemd/system/*.wants/scx-classics@*").into_iter();
    links
        .flatten()
        .flatten()
        .filter_map(|link| policy(link.file_name()?.to_str()?))
        .collect()
}

/// Those that run, are about to, or have failed.
pub fn known_policies() -> Result<Vec<String>> {
    let table = systemctl(&["list-units", "--plain", "--full", "--no-legend", &unit("*")])?;
    Ok(table
        .lines()
        .filter_map(|row| row.split_whitespace().find_map(policy))
        .collect())
}

/// The program that `unit` would start, and its arguments. `None` if it is not installed.
pub fn command_line(unit: &str) -> Result<Option<Vec<String>>> {
    let properties = systemctl(&["show", "-p", "ExecStart,Environment,EnvironmentFiles", unit])?;
    Ok(expand(&properties, |path| {
        fs::read(path).unwrap_or_default()
    }))
}

/// Reads the output of `systemctl show`, and the files that it names.
fn expand(properties: &str, read: impl Fn(&Path) -> Vec<u8>) -> Option<Vec<String>> {
    let all = |name: &'static str| {
        properties
            .lines()
            .filter_map(move |line| line.strip_prefix(name))
    };
    let mut assignments = Vec::from_iter(all("Environment=").filter_map(shlex::split).flatten());
    for file in all("EnvironmentFiles=").filter_map(|file| file.rsplit_once(" (")) {
        let text = String::from_utf8_lossy(&read(file.0.as_ref())).replace("\\\n", "");
        assignments.extend(
            text.lines()
                .filter_map(|line| Some(shlex::split(line.trim())?.join(" "))),
        );
    }
    let flags = assignments
        .iter()
        .rev()
        .find_map(|line| line.strip_prefix(FLAGS)?.strip_prefix('='));
    let flags = shlex::split(flags.unwrap_or_default())?;

    let (_, line) = all("ExecStart=").next()?.split_once("argv[]=")?;
    let words = line.split(" ; ").next()?.split(' ');
    let expanded = words.flat_map(|word| match word.strip_prefix('$') {
        Some(FLAGS) => flags.clone(),
        _ => vec![word.to_owned()],
    });
    Some(expanded.collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_last_assignment_of_the_flags_counts() {
        let properties = "ExecStart={ path=/bin/scx_a ; argv[]=/bin/scx_a --replace $SCX_CLASSICS_FLAGS ; pid=0 }\n\
                          Environment=A=1 \"SCX_CLASSICS_FLAGS=--stats 1\"\n\
                          EnvironmentFiles=/etc/default/scx-classics (ignore_errors=yes)\n";
        for (file, flags) in [
            ("", "--stats|1"),
            ("#SCX_CLASSICS_FLAGS=-v\n", "--stats|1"),
            ("SCX_CLASSICS_FLAGS=-v --partial\r\n", "-v|--partial"),
            (
                "SCX_CLASSICS_FLAGS=-v\nSCX_CLASSICS_FLAGS=\"--rule \\\n'comm=a b:k=1'\"",
                "--rule|comm=a b:k=1",
            ),
        ] {
            let line = super::expand(properties, |_| file.into()).unwrap();
            assert_eq!(line.join("|"), format!("/bin/scx_a|--replace|{flags}"));
        }
    }
}
