//! Guests that are saved once booted.
//!
//! On a counted clock the kernel spends over ten seconds of the host's time booting, most of them
//! calibrating timers. So each kernel and machine boots once, with only busybox, and is saved in the
//! cache. Later guests resume from there, and read their programs from a disk.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use scx_bench::secs;

use super::cache;

/// The guest's files, as a cpio archive in QEMU's working folder.
pub const DISK: &str = "disk";
/// A disk must keep the size that it had when the guest was saved. The file is sparse.
const DISK_SIZE: u64 = 16 << 30;
const MONITOR: &str = "monitor";
const STATE: &str = "state";
const UNUSED_LIFETIME_S: u64 = 14 * 24 * 3600;

/// Gives a guest the devices that saving and resuming need.
pub fn equip(qemu: &mut Command, folder: &Path) -> Result<()> {
    File::options()
        .append(true)
        .create(true)
        .open(folder.join(DISK))?
        .set_len(DISK_SIZE)?;
    qemu.args([
        "-drive",
        &format!("file={DISK},format=raw,if=virtio,readonly=on"),
    ]);
    qemu.args(["-monitor", &format!("unix:{MONITOR},server=on,wait=off")]);
    Ok(())
}

/// Makes `qemu`, which is to run in `folder`, resume a saved guest.
pub fn resume(qemu: &mut Command, folder: &Path, state: &Path) -> Result<()> {
    std::os::unix::fs::symlink(state, folder.join(STATE))?;
    qemu.args(["-incoming", &format!("exec:zstd -dc <{STATE}")]);
    Ok(())
}

/// Saves the guest that runs in `folder` to `state`, whole or not at all.
pub fn save(folder: &Path, state: &Path) -> Result<()> {
    let partial = state.with_extension("partial");
    std::os::unix::fs::symlink(&partial, folder.join(STATE))?;
    let mut monitor =
        UnixStream::connect(folder.join(MONITOR)).context("reaching QEMU's monitor")?;
    monitor.set_read_timeout(Some(secs(600)))?;
    // The monitor reads no command while a migration is under way.
    writeln!(
        monitor,
        "migrate_set_parameter max-bandwidth 100G\nmigrate \"exec:zstd -1 -c >{STATE}\"\ninfo migrate"
    )?;
    for line in BufReader::new(&monitor).lines() {
        let line = line?;
        if line.to_lowercase().contains("status:") {
            // It may answer during the last step, though.
            if ["setup", "active", "device"]
                .iter()
                .any(|step| line.contains(step))
            {
                scx_bench::sleep(scx_bench::ms(50));
                writeln!(&monitor, "info migrate")?;
                continue;
            }
            ensure!(
                line.contains("completed"),
                "QEMU could not save the guest: {line}"
            );
            // zstd may still be writing.
            let is_whole = || {
                Ok(Command::new("zstd")
                    .args(["-tqq"])
                    .arg(&partial)
                    .status()?
                    .success())
            };
            scx_bench::wait_until("the saved guest", secs(120), is_whole)?;
            return Ok(fs::rename(partial, state)?);
        }
    }
    bail!("QEMU ended while it saved the guest")
}

/// The saved guest or kernel with this key. If there is none, `make` writes it while others wait.
pub fn find_or_make(
    key: u64,
    extension: &str,
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = cache::folder()?.join("booted");
    fs::create_dir_all(&folder)?;
    let state = folder.join(format!("{key:016x}.{extension}"));
    let lock = File::create(state.with_extension("lock"))?;
    lock.lock()?;
    if !state.exists() {
        make(&state)?;
        remove_unused(&folder);
    }
    File::open(&state)?.set_modified(SystemTime::now())?;
    Ok(state)
}

fn remove_unused(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let unused_for = entry
            .metadata()
            .and_then(|data| data.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if unused_for > Some(secs(UNUSED_LIFETIME_S)) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
