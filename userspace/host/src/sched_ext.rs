//! What sysfs says about sched_ext, which is the only word on it to be trusted.

use std::fs;

use crate::path;

/// The folder, which a kernel without sched_ext lacks.
pub const SCHED_EXT: &str = "/sys/kernel/sched_ext";

/// Ends the ops name of each of our schedulers. Upstream has one of the same name.
const OPS_SUFFIX: &str = "_scx_classics";

/// The name under which the kernel knows `policy`.
pub fn ops_name(policy: &str) -> String {
    let version = env!("CARGO_PKG_VERSION").replace(['-', '+'], "_");
    format!("{policy}_{version}{OPS_SUFFIX}")
}

/// One reading. The files change one by one, so it may catch an attachment half way.
#[derive(Clone, Debug, PartialEq)]
pub struct SchedExt {
    /// `enabling`, `enabled`, `disabling` or `disabled`.
    pub state: String,
    /// Rises with every attachment, so none can come and go unseen between two readings.
    pub enable_seq: u64,
    /// Rises each time that a CPU comes or goes.
    pub hotplug_seq: u64,
    /// The scheduler's name.
    pub ops: Option<String>,
    /// Whether it takes only SCHED_EXT tasks.
    pub partial: bool,
}

impl SchedExt {
    /// Whether the kernel has sched_ext.
    pub fn is_supported() -> bool {
        path(SCHED_EXT).exists()
    }

    /// A kernel without sched_ext reads as one on which nothing was ever attached.
    pub fn read() -> Self {
        let folder = path(SCHED_EXT);
        let file = |name| Some(fs::read_to_string(folder.join(name)).ok()?.trim().into());
        let number = |name| file(name).and_then(|n: String| n.parse().ok()).unwrap_or(0);
        let state = file("state").unwrap_or("disabled".into());
        Self {
            ops: file("root/ops"),
            partial: state == "enabled" && number("switch_all") == 0,
            enable_seq: number("enable_seq"),
            hotplug_seq: number("hotplug_seq"),
            state,
        }
    }

    /// Whether a scheduler has all its tasks.
    pub fn is_enabled(&self) -> bool {
        self.state == "enabled" && self.ops.is_some()
    }

    /// Whether none is attached, or on its way in or out.
    pub fn is_disabled(&self) -> bool {
        self.state == "disabled"
    }

    /// The scheduler's name for a message.
    pub fn name(&self) -> &str {
        self.ops.as_deref().unwrap_or("a scheduler")
    }

    /// The scheduler, if it is enabled.
    pub fn attached(&self) -> Option<Attached> {
        let ops = self.ops.clone().filter(|_| self.is_enabled())?;
        Some(Attached { ops })
    }
}

/// The scheduler that is attached.
#[derive(Clone, Debug, PartialEq)]
pub struct Attached {
    /// Its name in the kernel.
    pub ops: String,
}

impl Attached {
    /// Asks the kernel.
    pub fn now() -> Option<Self> {
        SchedExt::read().attached()
    }

    /// Its program's name, if it belongs to this collection.
    pub fn ours(&self) -> Option<String> {
        let (policy, _) = self.ops.strip_suffix(OPS_SUFFIX)?.split_once('_')?;
        Some(format!("scx_{policy}"))
    }

    /// Whether it is our `program`.
    pub fn is(&self, program: &str) -> bool {
        self.ours().as_deref() == Some(program)
    }

    /// Its name for a message.
    pub fn describe(&self) -> String {
        let foreign = || format!("{} (not part of scx-classics)", self.ops);
        self.ours().unwrap_or_else(foreign)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upstream_s_scheduler_of_the_same_name_is_not_taken_for_ours() {
        let attached = |ops: &str| Attached { ops: ops.into() };
        assert!(attached(&ops_name("eevdf")).is("scx_eevdf"));
        assert!(!attached(&ops_name("4bsd")).is("scx_eevdf"));
        let upstream = attached("eevdf_1.1.4_x86_64_unknown_linux_gnu");
        assert!(!upstream.is("scx_eevdf"));
        assert!(upstream.describe().contains("not part of scx-classics"));
    }
}
