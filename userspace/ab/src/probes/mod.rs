//! The BPF programs that watch the scheduler core.

mod buckets;
mod census;
mod cgroups;
mod groups;
mod history;
mod latencies;
mod mapped;
mod subjects;
mod tally;

#[allow(clippy::all, clippy::restriction, unused, unsafe_op_in_unsafe_fn)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/probes_skel.rs"));
}

use std::cell::RefCell;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, ensure};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{Link, PrintLevel, libbpf_sys};

pub use buckets::Buckets;
pub use census::{Census, Counts};
pub use cgroups::Cgroups;
pub use groups::{Group, Grouping, Groups, Usage};
pub use history::{Role, Run};
pub use latencies::Latencies;
use skeleton::{OpenProbesSkel, ProbesSkel, ProbesSkelBuilder, types};
pub use subjects::{Account, Blame, Kind, MAX_SUBJECTS, Members, Subjects, Wait};
pub use tally::Comm;

use crate::{host, sys};

/// The end of the verifier's log says what it objects to.
const LINES_SHOWN: usize = 24;

thread_local! {
    static WARNINGS: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Loads and attaches the programs whose names begin with one of `prefixes`. Nothing is pinned, so
/// the kernel detaches them however this process ends.
fn load(
    prefixes: &[&str],
    configure: impl FnOnce(&mut OpenProbesSkel) -> Result<()>,
) -> Result<ProbesSkel<'static>> {
    ensure!(
        host::path("/sys/kernel/btf/vmlinux").exists(),
        "the kernel was built without CONFIG_DEBUG_INFO_BTF"
    );
    libbpf_rs::set_print(Some((PrintLevel::Warn, remember)));
    // Leaking these few bytes keeps the skeleton's lifetime out of every type that holds one.
    let storage = Box::leak(Box::new(MaybeUninit::uninit()));
    let mut open = ProbesSkelBuilder::default().open(storage)?;
    for mut program in open.open_object_mut().progs_mut() {
        let name = program.name().as_encoded_bytes();
        let is_wanted = |prefix: &&str| name.starts_with(prefix.as_bytes());
        program.set_autoload(prefixes.iter().any(is_wanted));
    }
    configure(&mut open)?;
    let mut skeleton = open.load().with_context(|| {
        if sys::effective_uid() != 0 {
            return "cannot load BPF tracing programs, which needs root".into();
        }
        let warnings = WARNINGS.take();
        let lines = Vec::from_iter(warnings.lines());
        let last = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
        format!("the kernel refused the BPF tracing programs:\n{last}\n")
    })?;
    let attached = skeleton.attach();
    attached.context("cannot attach to the scheduler's tracepoints")?;
    Ok(skeleton)
}

fn remember(_: PrintLevel, warning: String) {
    WARNINGS.with_borrow_mut(|warnings| *warnings += &warning);
}

fn options<'a>(open: &'a mut OpenProbesSkel) -> Result<&'a mut types::rodata> {
    let options = open.maps.rodata_data.as_deref_mut();
    options.context("the probes have no options")
}

fn variables<'a>(skeleton: &'a mut ProbesSkel) -> Result<&'a mut types::bss> {
    let variables = skeleton.maps.bss_data.as_deref_mut();
    variables.context("the probes have no variables")
}

/// Runs an iterator's program on every task.
fn visit_tasks(link: &Option<Link>) -> Result<()> {
    let mut tasks = libbpf_rs::Iter::new(link.as_ref().context("the iterator is not attached")?)?;
    // The kernel pauses an iterator after a million objects.
    while let Err(error) = io::copy(&mut tasks, &mut io::sink()) {
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error.into());
        }
    }
    Ok(())
}

/// How often the kernel skipped a program because it was running on that CPU already.
fn skipped(skeleton: &ProbesSkel) -> u64 {
    let loaded = skeleton.object().progs().filter(|p| p.autoload());
    let misses = loaded.map(|program| {
        let mut info = libbpf_sys::bpf_prog_info::default();
        let mut size = size_of_val(&info) as u32;
        let fd = program.as_fd().as_raw_fd();
        // SAFETY: the kernel writes at most `size` bytes to `info`, whose pointers are null.
        unsafe { libbpf_sys::bpf_prog_get_info_by_fd(fd, &mut info, &mut size) };
        info.recursion_misses
    });
    misses.sum()
}

/// One more than the highest number that a CPU can have without being plugged in first.
fn cpu_count() -> Result<usize> {
    let list = host::read("/sys/devices/system/cpu/present")?;
    let last = list.rsplit([',', '-']).next().unwrap_or_default();
    Ok(last.parse::<usize>().context("cannot count the CPUs")? + 1)
}
