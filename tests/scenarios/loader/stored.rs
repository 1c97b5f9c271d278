//! `save`, `diff`, `reload` and `reset`: the running settings against the file.

use std::fs;
use std::os::unix::fs::MetadataExt;

use scx_tests::Output;
use scx_tests::prelude::*;

use super::{METRICS, POLICY, command, json, metric, refused, run, setting, small};

const FILE: &str = "/tmp/real/eevdf.toml";
const WRITTEN: &str = "# Ours.\nslice-us = 5000 # measured\n\n# The guarantee.\n[[rule]]\nmatch = 'uid=0'\nslice = '1ms'\n";

pub fn scenarios() -> Vec<Scenario> {
    vec![Scenario::quick("save_and_roll_back", save_and_roll_back).on(small())]
}

fn differences() -> Result<String> {
    let output = Output::of(&mut command("diff"))?;
    ensure!(
        output.code == Some((!output.stdout.is_empty()).into()),
        "{output:?}"
    );
    let rows = output.stdout.lines().skip(1);
    Ok(Vec::from_iter(rows.flat_map(str::split_whitespace)).join(" "))
}

fn save_and_roll_back(g: &mut Guest) -> Result<()> {
    g.sh("mkdir /tmp/real; ln -s real/eevdf.toml /tmp/link.toml")?;
    write(FILE, WRITTEN)?;
    g.sh(&format!("chown 7:8 {FILE}; chmod 640 {FILE}"))?;
    refused(&mut command(&format!("save {FILE}")), 3, "not running")?;
    let flags = [
        "--config",
        "/tmp/link.toml",
        "--hold-us",
        "50",
        "--metrics-listen",
        METRICS,
    ];
    g.load(POLICY, &flags)?;
    ensure!(differences()?.is_empty() && metric("drift")? == 0.0);
    ensure!(metric("rule_matches{scheduler=\"scx_eevdf\",rule=\"uid=0\"}")? > 10.0);

    run("set --slice-us 6000")?;
    run("set --for 1h --max-wait-ms 999")?;
    let drift = differences()?;
    ensure!(
        drift == "slice-us 5000 6000 max-wait-ms 5000 999 temporary",
        "{drift}"
    );
    ensure!(metric("drift")? == 1.0 && json("status --json")?["drift"]["lasting"] == 1);
    ensure!(!run("get --toml")?.contains("999"));

    run("save")?;
    ensure!(fs::read_to_string(FILE)? == WRITTEN.replace("5000", "6000"));
    ensure!(fs::read_to_string(format!("{FILE}.previous"))? == WRITTEN);
    let saved = fs::metadata(FILE)?;
    ensure!((saved.uid(), saved.gid(), saved.mode() & 0o777) == (7, 8, 0o640));
    ensure!(json("get --json")?["settings"]["slice-us"]["source"] == "file");
    ensure!(setting("max-wait-ms")? == 999 && metric("drift")? == 0.0);
    // A second save must not cost the way back.
    ensure!(run("save")?.contains("up to date"));

    run("set --histograms on")?;
    g.sh(&format!("cp {FILE}.previous {FILE}"))?;
    let reloaded = Output::of(&mut command("reload"))?;
    ensure!(
        reloaded.stdout == "slice-us: 6000 -> 5000\n"
            && reloaded.stderr.contains("histograms stays on"),
        "{reloaded:?}"
    );
    run("reset --defaults")?;
    ensure!(setting("slice-us")? == 1400 && differences()?.contains("rule uid=0 slice=1ms none"));
    run("reset")?;
    ensure!(differences()?.is_empty() && setting("hold-us")? == 50);

    // A broken file is never overwritten, and does not bar the undo.
    run("set --slice-us 7000")?;
    write(FILE, "slise-us = 1")?;
    refused(&mut command("save"), 2, "line 1")?;
    refused(&mut command("diff"), 2, "line 1")?;
    ensure!(read(FILE)? == "slise-us = 1" && run("status")?.contains("next start would fail"));
    ensure!(run("reset")? == "slice-us: 7000 -> 5000\n");

    run("save /tmp/other.toml")?;
    ensure!(read("/tmp/other.toml")?.contains("hold-us = 50"));
    Ok(())
}
