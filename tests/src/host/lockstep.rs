//! A kernel whose idle CPUs use up their turns.
//!
//! On a counted clock a halted CPU gives its time to the others, so leaving CPUs idle costs a
//! scheduler nothing. `idle=poll` keeps them from halting, but QEMU also ends a CPU's turn at each
//! PAUSE, and the polling loop has one. This makes a copy of the kernel with a NOP in its place.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::files::hash;
use super::qemu::Qemu;
use super::snapshot;
use super::vm::Image;

const POLLING_LOOP: &str = "cpu_idle_poll";
const PAUSE: [u8; 2] = [0xf3, 0x90];
const NOP: [u8; 2] = [0x66, 0x90];

pub fn kernel(qemu: &Qemu, image: &Image) -> Result<PathBuf> {
    let key = hash(&(POLLING_LOOP, image.fingerprint));
    snapshot::find_or_make(key, "vmlinux", |path| {
        let mut elf = fs::read(&image.path)?;
        ensure!(
            elf.starts_with(b"\x7fELF"),
            "lockstep needs an uncompressed kernel, and {} is none",
            image.path.display()
        );
        let addresses = locate(qemu, image)?;
        let code = in_file(&elf, &addresses).and_then(|range| elf.get_mut(range));
        let code = code.with_context(|| format!("{addresses:x?} is not in the kernel's image"))?;
        let pauses = Vec::from_iter((0..code.len()).filter(|&at| code[at..].starts_with(&PAUSE)));
        let [at] = pauses[..] else {
            bail!("{POLLING_LOOP} has {} PAUSEs, not one", pauses.len());
        };
        code[at..at + NOP.len()].copy_from_slice(&NOP);
        let partial = path.with_extension("partial");
        fs::write(&partial, elf)?;
        Ok(fs::rename(partial, path)?)
    })
}

/// The image is stripped, so only the running kernel knows where its polling loop is.
fn locate(qemu: &Qemu, image: &Image) -> Result<Range<u64>> {
    let initramfs = tempfile::NamedTempFile::new()?;
    image.files.pack(initramfs.path())?;
    // The compiler may add a suffix to the name. The next symbol marks the end.
    let script = format!(
        "/bin/busybox --install -s /bin; mkdir /p; mount -t proc p /p; \
         grep -m1 -A1 [tT].{POLLING_LOOP}[^_]*$ /p/kallsyms; sleep 1"
    );
    let console = qemu.ask(&image.path, initramfs.path(), &script)?;
    let mut addresses = console
        .lines()
        .filter_map(|line| u64::from_str_radix(line.split(' ').next()?, 16).ok());
    match (addresses.next(), addresses.next()) {
        (Some(start), Some(end)) => Ok(start..end),
        _ => bail!("the kernel did not say where {POLLING_LOOP} is:\n{console}"),
    }
}

/// Where a 64-bit ELF file keeps what is loaded at these addresses.
fn in_file(elf: &[u8], addresses: &Range<u64>) -> Option<Range<usize>> {
    let word = |at: u64| Some(u64::from_le_bytes(*elf.get(at as usize..)?.first_chunk()?));
    let (table, entry_size, entries) = (word(0x20)?, word(0x36)? as u16, word(0x38)? as u16);
    (0..u64::from(entries)).find_map(|index| {
        let segment = table + index * u64::from(entry_size);
        let (offset, address, size) =
            (word(segment + 8)?, word(segment + 16)?, word(segment + 32)?);
        let start = addresses.start.checked_sub(address)?;
        let end = addresses.end.checked_sub(address)?;
        (end <= size).then(|| (offset + start) as usize..(offset + end) as usize)
    })
}
