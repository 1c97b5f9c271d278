//! What libbpf is told as it opens the BPF object.

use std::ffi::CString;
use std::fs;

use anyhow::Result;
use libbpf_rs::libbpf_sys::bpf_object_open_opts;

use crate::exit::invalid;
use crate::kernel;

/// libbpf looks for the kernel's configuration file only if the BPF reads an option that it was not
/// given. Hosts keep that file in many places, and containers see none, so it is given them all.
#[derive(Clone, Debug)]
pub struct OpenOptions {
    kconfig: CString,
    btf_path: Option<CString>,
}

impl OpenOptions {
    /// From the paths that `--kconfig` and `--btf-custom-path` name.
    pub fn new(kconfig: Option<&str>, btf_path: Option<&str>) -> Result<Self> {
        let unreadable =
            |flag, path, error| invalid(format!("--{flag}: cannot read {path}: {error}"));
        // Of two lines for one option, libbpf takes the first.
        let mut options = known_options();
        if let Some(path) = kconfig {
            let file = fs::read(path).map_err(|error| unreadable("kconfig", path, error))?;
            options.extend(String::from_utf8_lossy(&file).lines().filter_map(option));
        }
        if let Some(path) = btf_path {
            fs::File::open(path).map_err(|error| unreadable("btf-custom-path", path, error))?;
        }
        Ok(Self {
            kconfig: CString::new(options)
                .map_err(|_| invalid("--kconfig takes a text file, as /boot/config-RELEASE is"))?,
            btf_path: btf_path.map(CString::new).transpose()?,
        })
    }

    /// It points into `self`, and libbpf copies the texts as it opens.
    pub fn raw(&self) -> bpf_object_open_opts {
        bpf_object_open_opts {
            sz: size_of::<bpf_object_open_opts>() as _,
            kconfig: self.kconfig.as_ptr(),
            btf_custom_path: self
                .btf_path
                .as_ref()
                .map_or(std::ptr::null(), |path| path.as_ptr()),
            ..Default::default()
        }
    }
}

/// Those that upstream's headers read on our behalf.
fn known_options() -> String {
    let preempt_rcu = kernel::has_field("task_struct", "rcu_read_lock_nesting");
    // Preflight refuses PREEMPT_RT.
    let options = [("PREEMPT_RCU", preempt_rcu), ("PREEMPT_RT", false)];
    options
        .map(|(name, on)| format!("CONFIG_{name}={}\n", if on { 'y' } else { 'n' }))
        .concat()
}

/// A line of a configuration file, as libbpf needs it: that takes "is not set" for no answer.
fn option(line: &str) -> Option<String> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let unset = line
        .strip_prefix("# ")
        .and_then(|rest| rest.strip_suffix(" is not set"));
    let line = unset.map_or_else(|| format!("{line}\n"), |name| format!("{name}=n\n"));
    line.starts_with("CONFIG_").then_some(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_s_options_follow_the_kernel_s_own_answer() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}CONFIG_HZ=250\r\n\r\n# Timers\r\n# CONFIG_NO_HZ_FULL is not set\r\n";
        fs::write(&file, text).unwrap();
        let options = OpenOptions::new(file.path().to_str(), None).unwrap();
        let expected = known_options() + "CONFIG_HZ=250\nCONFIG_NO_HZ_FULL=n\n";
        assert_eq!(options.kconfig.to_str().unwrap(), expected);
    }
}
