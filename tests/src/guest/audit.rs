//! Runs a scheduler's own check of its accounts: see `include/features/audit.h`.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{fs, io};

use anyhow::{Context, Result};
use scx_bench::{read, secs, wait_until};

const BPF_PROG_TEST_RUN: i32 = 10;
const BPF_PROG_GET_FD_BY_ID: i32 = 13;
const BPF_PROG_TYPE_SYSCALL: u64 = 31;

/// `struct audit`
#[repr(C)]
#[derive(Debug, Default)]
struct Findings {
    busy_cpus: u32,
    faulty_cpus: u32,
    faulty_groups: u32,
}

/// For each open file of a process that has all of these fields in its fdinfo, their values.
pub fn fd_fields<const N: usize>(pid: i32, names: [&str; N]) -> Result<Vec<[u64; N]>> {
    let values = |entry: fs::DirEntry| {
        let info = read(entry.path()).ok()?;
        let field = |name: &&str| {
            let value = info
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            value?.trim().parse().ok()
        };
        names
            .iter()
            .map(field)
            .collect::<Option<Vec<u64>>>()?
            .try_into()
            .ok()
    };
    Ok(fs::read_dir(format!("/proc/{pid}/fdinfo"))?
        .flatten()
        .filter_map(values)
        .collect())
}

/// bpf(2), with `union bpf_attr` as 64-bit words.
fn bpf(command: i32, attributes: &mut [u64]) -> io::Result<i32> {
    let (address, size) = (attributes.as_mut_ptr(), size_of_val(attributes));
    // SAFETY: the kernel stays within `size`, and the caller's addresses in there are valid.
    match unsafe { libc::syscall(libc::SYS_bpf, command, address, size) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// Fails unless the accounts of the loader `pid` come right within a while. If the machine is
/// `drained`, no task may be left on any CPU either.
pub fn check(pid: i32, drained: bool) -> Result<()> {
    let programs = fd_fields(pid, ["prog_type", "prog_id"])?;
    let audit = programs
        .iter()
        .find(|[kind, _]| *kind == BPF_PROG_TYPE_SYSCALL);
    let [_, id] = audit.context("the scheduler has no audit program")?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_GET_FD_BY_ID, &mut [*id])?) };

    let mut found = Findings::default();
    let settled = wait_until("it", secs(60), || {
        // prog_fd, ctx_size_in and ctx_in
        let mut run = [0; 10];
        [run[0], run[5], run[6]] = [
            program.as_raw_fd() as u64,
            size_of::<Findings>() as u64,
            &raw mut found as u64,
        ];
        bpf(BPF_PROG_TEST_RUN, &mut run)?;
        let rest_is_right = if found.busy_cpus > 0 {
            !drained
        } else {
            found.faulty_groups == 0
        };
        Ok(found.faulty_cpus == 0 && rest_is_right)
    });
    settled
        .map(drop)
        .with_context(|| format!("the scheduler's accounts do not come right: {found:?}"))
}
