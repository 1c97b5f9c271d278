//! A log that nobody reads.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;

use scx_tests::prelude::*;

use super::{METRICS, POLICY, command, json, metric, run, setting, small};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::full("a_stalled_log_stalls_nothing", stalled).on(small()),
        Scenario::full("a_stalled_log_loses_no_dump", ejection)
            .on(small())
            .own_boot(),
    ]
}

/// Loads the scheduler with a full pipe for its standard error, and returns the other end too.
fn load(g: &mut Guest, args: &str, watchdog_ms: &str) -> Result<(Scheduler, io::PipeReader)> {
    let (reader, mut writer) = io::pipe()?;
    let (mut command, pipe) = (command(args), writer.as_raw_fd());
    // SAFETY: no pointers; and only a system call between fork and exec.
    let size = unsafe {
        command.pre_exec(move || Ok(_ = libc::dup2(pipe, libc::STDERR_FILENO)));
        libc::fcntl(pipe, libc::F_GETPIPE_SZ)
    };
    writer.write_all(&vec![b'\n'; size as usize])?;
    let scheduler = g.load_with(POLICY, command.env("SCX_TIMEOUT_MS", watchdog_ms))?;
    Ok((scheduler, reader))
}

fn stalled(g: &mut Guest) -> Result<()> {
    let (scheduler, mut reader) = load(g, &format!("--metrics-listen {METRICS}"), "0")?;
    run("set --for 2s --slice-us 9000")?;
    ensure!(setting("slice-us")? == 9000);
    sleep(secs(2));
    ensure!(setting("slice-us")? == 1400 && metric("log_lines_dropped_total")? == 0.0);

    // Each rule is logged as it comes, as matching nothing, and as it goes: 1.5 MB in all.
    let name = "x".repeat(1000);
    let rules = String::from_iter((0..500).map(|n| format!(" --rule cgroup=/{name}{n}:slice=1ms")));
    run(&format!("set {rules}"))?;
    run("reset")?;
    ensure!(metric("log_lines_dropped_total")? > 0.0);

    write("/sys/devices/system/cpu/cpu1/online", 0)?;
    scheduler.await_restart()?;
    write("/sys/devices/system/cpu/cpu1/online", 1)?;
    scheduler.await_restart()?;
    ensure!(json("status --json")?["answers"] == true);

    // Once the reader is back, the log owns up to its gap.
    let dropped = metric("log_lines_dropped_total")?;
    let mut log = vec![0; 1 << 20];
    reader.read_exact(&mut log)?;
    run("set --slice-us 1234")?;
    let mut rest = String::new();
    while !rest.contains("-> 1234") {
        let length = reader.read(&mut log)?;
        rest += &String::from_utf8_lossy(&log[..length]);
    }
    ensure!(rest.contains(" lines dropped") && metric("log_lines_dropped_total")? >= dropped);

    run(&format!("set {rules}"))?;
    let asked = now();
    scheduler.signal(libc::SIGTERM)?;
    ensure!(scheduler.await_exit()?.success());
    g.expect("shutdown, s", (now() - asked).as_secs_f64())
        .at_most(3.0);
    Ok(())
}

fn ejection(g: &mut Guest) -> Result<()> {
    let (scheduler, _reader) = load(g, "--slice-us 100000 --max-wait-ms 15000", "500")?;
    let _hogs = task().count(24).cpu(1).hog()?;
    ensure!(scheduler.await_exit()?.code() == Some(7));
    ensure!(read("/var/lib/scx-classics/ejections/scx_eevdf.1.txt")?.contains("stall"));
    Ok(())
}
