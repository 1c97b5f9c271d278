//! What the running kernel says about itself.

use std::fs;
use std::path::Path;

use scx_utils::compat;

pub const BTF: &str = "/sys/kernel/btf/vmlinux";

/// A file of sysfs or procfs, without its newline.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

// scx_utils panics without BTF, and settings are also resolved on hosts that cannot load us.
fn has_btf() -> bool {
    fs::File::open(BTF).is_ok()
}

pub fn has_field(structure: &str, field: &str) -> bool {
    has_btf() && compat::struct_has_field(structure, field).unwrap_or(false)
}

pub fn has_symbol(name: &str) -> bool {
    has_btf() && compat::ksym_exists(name).unwrap_or(false)
}
