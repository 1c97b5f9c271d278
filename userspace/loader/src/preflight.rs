//! Finds out, before any BPF is loaded, why the kernel would refuse it.

use std::path::Path;

use anyhow::Result;

use crate::exit::Status;
use crate::kernel;

const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;
const CAP_BPF: u64 = 1 << 39;

pub const NEEDS_PRIVILEGE: &str =
    "loading a scheduler needs root (or CAP_BPF and CAP_PERFMON); run it with sudo";

/// Checks the system whose files are under `root`.
pub fn check(root: &Path) -> Result<()> {
    let path = |absolute: &str| root.join(absolute.trim_start_matches('/'));
    let unsupported = |message: &str| Err(Status::Unsupported.because(message));

    if !path(scx_classics_host::SCHED_EXT).exists() {
        return unsupported(
            "this kernel has no sched_ext; boot Linux 6.12 or later built with \
             CONFIG_SCHED_CLASS_EXT=y",
        );
    }
    // The tick cannot stand in for timers: an idle CPU has none to end a throttling, and a crowd's
    // rescues would last a tick each, which outlasts the watchdog.
    let version = kernel::read(path("/proc/sys/kernel/version")).unwrap_or_default();
    if version.split(' ').any(|word| word == "PREEMPT_RT") {
        return unsupported(
            "this kernel is PREEMPT_RT, where BPF has no timers to bound a task's wait; boot one \
             built without CONFIG_PREEMPT_RT",
        );
    }
    if kernel::read(path("/proc/self/status")).is_some_and(|status| !may_load_bpf(&status)) {
        return Err(Status::NoPrivilege.because(NEEDS_PRIVILEGE));
    }
    if !path(kernel::BTF).exists() {
        return unsupported("this kernel has no BTF; boot one built with CONFIG_DEBUG_INFO_BTF=y");
    }
    if !path("/proc/sys/kernel/ftrace_enabled").exists() {
        return unsupported(
            "this kernel has no function tracer; boot one built with CONFIG_FUNCTION_TRACER=y",
        );
    }
    let isolated = kernel::read(path("/sys/devices/system/cpu/isolated")).unwrap_or_default();
    if !isolated.is_empty() {
        return unsupported(&format!(
            "sched_ext refuses to load while isolcpus= isolates CPUs ({isolated}); boot without \
             it, and isolate them with a cpuset partition instead"
        ));
    }
    Ok(())
}

fn may_load_bpf(status: &str) -> bool {
    let held = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let Some(held) = held.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()) else {
        return true;
    };
    held & CAP_SYS_ADMIN != 0 || (held & CAP_BPF != 0 && held & CAP_PERFMON != 0)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const HEALTHY: [(&str, &str); 6] = [
        ("sys/kernel/sched_ext/state", "disabled\n"),
        ("sys/kernel/btf/vmlinux", ""),
        ("sys/devices/system/cpu/isolated", "\n"),
        ("proc/self/status", "Name:\tx\nCapEff:\t000000c000000000\n"),
        ("proc/sys/kernel/ftrace_enabled", "1\n"),
        ("proc/sys/kernel/version", "#1 SMP PREEMPT_DYNAMIC Debian\n"),
    ];

    /// Checks a healthy system in which `file` has other contents, or is missing.
    fn check_with(file: &str, contents: Option<&str>) -> Result<()> {
        let root = tempfile::tempdir().unwrap();
        for (name, healthy) in HEALTHY {
            let changed = !file.is_empty() && name.contains(file);
            if let Some(text) = if changed { contents } else { Some(healthy) } {
                let path = root.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
        }
        check(root.path())
    }

    #[test]
    fn each_fault_gives_one_line_with_its_cure() {
        check_with("", None).unwrap();
        let real_time = Some("#1 SMP PREEMPT_RT Debian\n");
        let only_bpf = Some("CapEff:\t0000008000000000\n");
        for (file, contents, status, cure) in [
            ("sched_ext", None, Status::Unsupported, "SCHED_CLASS_EXT"),
            ("btf", None, Status::Unsupported, "DEBUG_INFO_BTF"),
            ("ftrace", None, Status::Unsupported, "FUNCTION_TRACER"),
            ("isolated", Some("2-3\n"), Status::Unsupported, "cpuset"),
            ("version", real_time, Status::Unsupported, "PREEMPT_RT"),
            ("self/status", only_bpf, Status::NoPrivilege, "sudo"),
        ] {
            let error = check_with(file, contents).unwrap_err();
            let message = error.to_string();
            assert_eq!(Status::of(&error), status, "{message}");
            assert!(
                message.contains(cure) && !message.contains('\n'),
                "{message}"
            );
        }
    }
}
