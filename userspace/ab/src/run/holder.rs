//! The process that keeps the running scheduler attached.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use libbpf_rs::btf::{Btf, types::Struct};
use libbpf_rs::query::MapInfoIter;
use procfs_core::process::Status;
use procfs_core::{FromRead, ProcessCGroups};

use crate::host;

/// A scheduler stays attached for as long as someone has its BPF link open.
pub struct Holder {
    pub pid: i32,
    /// Its folder in `/proc`.
    pub dir: PathBuf,
}

impl Holder {
    pub fn find() -> Option<Self> {
        let processes = host::entries(&host::path("/proc")).filter_map(|entry| {
            Some(Self {
                pid: entry.file_name().to_str()?.parse().ok()?,
                dir: entry.path(),
            })
        });
        let mut holders = processes.filter(|process| process.pid > 0);
        holders.find(|process| process.struct_ops_maps().any(is_scheduler))
    }

    fn struct_ops_maps(&self) -> impl Iterator<Item = u32> {
        let is_link = |fd: &fs::DirEntry| {
            fs::read_link(fd.path())
                .is_ok_and(|target| target.to_string_lossy().starts_with("anon_inode:bpf"))
        };
        host::entries(&self.dir.join("fd"))
            .filter(is_link)
            .filter_map(|fd| {
                let info = fs::read_to_string(self.dir.join("fdinfo").join(fd.file_name())).ok()?;
                field(&info, "link_type").filter(|kind| *kind == "struct_ops")?;
                field(&info, "map_id")?.parse().ok()
            })
    }

    /// The parts of `cmdline` or `environ`.
    pub fn strings(&self, file: &str) -> Result<Vec<OsString>> {
        let bytes =
            fs::read(self.dir.join(file)).with_context(|| format!("cannot read its {file}"))?;
        let parts = bytes
            .strip_suffix(&[0])
            .unwrap_or(&bytes)
            .split(|&byte| byte == 0);
        Ok(parts.map(|part| OsString::from_vec(part.into())).collect())
    }

    pub fn status(&self) -> Result<Status> {
        Ok(Status::from_file(self.dir.join("status"))?)
    }

    /// Its path in the unified cgroup hierarchy.
    pub fn cgroup(&self) -> Option<String> {
        let cgroups = ProcessCGroups::from_file(self.dir.join("cgroup")).ok()?;
        let unified = cgroups.into_iter().find(|cgroup| cgroup.hierarchy == 0);
        unified.map(|cgroup| cgroup.pathname)
    }
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        line.strip_prefix(name)?
            .strip_prefix(':')?
            .split_whitespace()
            .next()
    })
}

/// Congestion controls and device drivers use the same kind of link.
fn is_scheduler(map_id: u32) -> bool {
    if !host::path("/sys/kernel/btf/vmlinux").exists() {
        // No kernel has sched_ext without BTF, so this is a test's made-up host.
        return true;
    }
    let Ok(btf) = Btf::from_vmlinux() else {
        return false;
    };
    let scheduler = btf
        .type_by_name::<Struct>("bpf_struct_ops_sched_ext_ops")
        .map(|ops| ops.type_id());
    MapInfoIter::default()
        .any(|map| map.id == map_id && Some(map.btf_vmlinux_value_type_id.into()) == scheduler)
}
