//! The only code that sees a policy's generated skeleton. Its types differ from policy to policy,
//! so that code is a macro, and is kept to what cannot be done by name.

use anyhow::{Context, Result};
use libbpf_rs::libbpf_sys::{bpf_map__set_autoattach, bpf_object_open_opts};
use libbpf_rs::{AsRawLibbpf, Link, Object, OpenObject};
use scx_classics_declare::limits::MAX_TARGETS;
use scx_utils::compat;

use super::open::OpenOptions;
use super::syscall_exit;
use crate::topology::Topology;
use crate::{kernel, sys};

/// Has the kernel verify the BPF.
pub type Load = fn(&Plan) -> Result<Box<dyn Loaded>>;

/// A verified BPF object.
pub trait Loaded {
    /// Its maps and programs.
    fn contents(&self) -> &Object;
    /// Attaches or detaches the programs that must watch it being attached. That is slow, and
    /// harmless beside another scheduler.
    fn set_probes(&mut self, on: bool) -> Result<()>;
    /// Makes it the system's scheduler until the link is dropped.
    fn attach(&mut self) -> Result<Link>;
    /// Why the kernel disabled it, once it has.
    fn exit(&self) -> Option<Exit>;
    /// Whether a CPU has come online since it attached.
    fn has_new_cpus(&self) -> bool;
}

/// What the kernel told `ops.exit`.
#[derive(Clone, Debug)]
pub struct Exit {
    /// One of `enum scx_exit_kind`, to which new kernels add.
    pub kind: i32,
    /// Flags, such as the request to restart.
    pub code: i64,
    /// The kind in words.
    pub reason: String,
    /// The details, if any.
    pub message: String,
}

/// The text before the first zero. It may hold task names, which need not be UTF-8.
pub fn c_text(bytes: impl IntoIterator<Item = u8>) -> String {
    let bytes: Vec<u8> = bytes.into_iter().take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// What is decided before the BPF is loaded.
#[derive(Debug)]
pub struct Plan {
    pub(crate) topology: Topology,
    pub(crate) libbpf: OpenOptions,
    /// `ops.name`
    pub name: String,
    /// `ops.timeout_ms`
    pub timeout_ms: u32,
    /// `ops.exit_dump_len`
    pub exit_dump_len: u32,
    /// `ops.hotplug_seq`, read before the topology.
    pub hotplug_seq: u64,
    pub(crate) partial: bool,
}

impl Plan {
    /// For libbpf, and valid while this plan lives.
    pub fn open_options(&self) -> Option<bpf_object_open_opts> {
        Some(self.libbpf.raw())
    }

    /// `ops.flags`. A flag that this kernel lacks reads as 0.
    pub fn flags(&self) -> u64 {
        let mut flags = *compat::SCX_OPS_ENQ_LAST
            | *compat::SCX_OPS_ENQ_EXITING
            | *compat::SCX_OPS_ALLOW_QUEUED_WAKEUP
            | *compat::SCX_OPS_ENQ_MIGRATION_DISABLED;
        if self.partial {
            flags |= *compat::SCX_OPS_SWITCH_PARTIAL;
        }
        // Linux 6.12 warns about cpu.weight without this flag. Later kernels warn about the flag.
        if kernel::has_symbol("scx_cgroup_warn_missing_weight")
            || !kernel::has_symbol("scx_event_stats")
        {
            flags |= compat::read_enum("scx_ops_flags", "SCX_OPS_HAS_CGROUP_WEIGHT").unwrap_or(0);
        }
        flags
    }

    /// Whether the kernel was built with CONFIG_EXT_GROUP_SCHED.
    pub fn has_cgroup_ops(&self) -> bool {
        kernel::has_field("sched_ext_ops", "cgroup_init")
    }

    /// Whether `ops.cpu_release` should be used. Kernels with the ext server deprecate it.
    pub fn wants_cpu_release(&self) -> bool {
        !kernel::has_field("rq", "ext_server")
    }

    /// Sets the machine's constants, sizes the maps that depend on it, and chooses the programs.
    pub fn fit(&self, object: &mut OpenObject) -> Result<()> {
        let topology = &self.topology;
        // Each has a queue, and those are made as the scheduler attaches.
        let seats = (4096 / topology.nr_online()).clamp(64, 2048);
        let constants: [(&str, &[u8]); 9] = [
            ("seats_per_cpu", &seats.to_ne_bytes()),
            ("nr_cpu_ids", &topology.nr_cpu_ids.to_ne_bytes()),
            ("nr_online_cpus", &topology.nr_online().to_ne_bytes()),
            ("nr_llcs", &topology.nr_llcs.to_ne_bytes()),
            ("nr_nodes", &topology.nr_nodes.to_ne_bytes()),
            ("tick_ns", &sys::tick_ns().to_ne_bytes()),
            (
                "any_nohz_full",
                &[topology.cpus.iter().any(|cpu| cpu.nohz_full).into()],
            ),
            ("smt_enabled", &[topology.smt_enabled().into()]),
            (
                "asymmetric_capacity",
                &[topology.asymmetric_capacity().into()],
            ),
        ];
        for (name, value) in constants {
            let found = compat::set_rodata_var(object, name, value)?;
            anyhow::ensure!(found, "the BPF object has no constant {name}");
        }
        for mut program in object.progs_mut() {
            if program.name() == syscall_exit::PROGRAM {
                program.set_autoload(kernel::has_symbol("btf_trace_sys_exit"));
                program.set_autoattach(false);
            } else if program.name() == "classic_fair_runtime" {
                program.set_autoload(self.partial && self.has_cgroup_ops());
            }
        }
        for mut map in object.maps_mut() {
            let name = map.name().to_string_lossy().into_owned();
            let entries = match name.as_str() {
                // It is attached last, by itself.
                "classic_ops" => {
                    // SAFETY: the pointer is that of a live map.
                    unsafe { bpf_map__set_autoattach(map.as_libbpf_object().as_ptr(), false) };
                    continue;
                }
                "topology" | "cpu_by_rank" | "cpus" => topology.nr_cpu_ids,
                "seats" | "seat_looks" => seats * topology.nr_online(),
                // With room for as many again whose rules have just gone.
                "rule_accounts" => 2 * MAX_TARGETS as u32 * topology.nr_online(),
                "llc_masks" => topology.nr_llcs,
                "node_masks" => topology.nr_nodes,
                _ if name.ends_with("_by_cpu") => topology.nr_cpu_ids,
                _ => continue,
            };
            map.set_max_entries(entries)
                .with_context(|| format!("cannot size the map {name}"))?;
        }
        Ok(())
    }
}

/// Defines a scheduler's `main`, given its [`Policy`](scx_classics_declare::Policy) and any
/// [`Subcommand`](crate::Subcommand)s of its own. `; extension = &EXTENSION` after those adds an
/// [`Extension`](crate::extension::Extension).
///
/// The BPF must define `classic_ops` and `UEI_DEFINE(uei)`. The crate must depend on `anyhow`,
/// `libbpf-rs` and `scx_utils`, which the skeleton and upstream's macros name directly.
#[macro_export]
macro_rules! main {
    ($policy:expr $(, $subcommand:expr)* $(,)?) => {
        $crate::main!(@with None, $policy $(, $subcommand)*);
    };
    ($policy:expr $(, $subcommand:expr)*; extension = $extension:expr) => {
        $crate::main!(@with Some($extension), $policy $(, $subcommand)*);
    };
    (@with $extension:expr, $policy:expr $(, $subcommand:expr)*) => {
        $crate::host::mark_program!();

        fn main() -> std::process::ExitCode {
            $crate::run(&$policy, skeleton::load, &[$($subcommand),*], $extension)
        }

        #[allow(missing_docs, clippy::undocumented_unsafe_blocks, clippy::wildcard_imports)]
        mod skeleton {
            use libbpf_rs::skel::OpenSkel as _;
            use scx_utils::{scx_ops_load, scx_ops_open};
            use $crate::skeleton::{Exit, Loaded, Plan, c_text};

            include!(concat!(env!("OUT_DIR"), "/bpf_skel.rs"));

            pub fn load(plan: &Plan) -> anyhow::Result<Box<dyn Loaded>> {
                // A skeleton borrows room for one pointer, and frees the object that it points to.
                let storage = Box::leak(Box::new_uninit());
                let builder = BpfSkelBuilder::default();
                let mut skel = scx_ops_open!(builder, storage, classic_ops, plan.open_options())?;

                let ops = skel.struct_ops.classic_ops_mut();
                ops.name.fill(0);
                for (slot, byte) in ops.name.iter_mut().zip(plan.name.bytes()) {
                    *slot = byte as _;
                }
                ops.flags |= plan.flags();
                ops.timeout_ms = plan.timeout_ms;
                ops.exit_dump_len = plan.exit_dump_len;
                ops.hotplug_seq = plan.hotplug_seq;
                // libbpf does not load a program whose slot has been emptied.
                if !plan.has_cgroup_ops() {
                    ops.cgroup_init = std::ptr::null_mut();
                    ops.cgroup_exit = std::ptr::null_mut();
                }
                if !plan.wants_cpu_release() {
                    ops.cpu_release = std::ptr::null_mut();
                }
                plan.fit(skel.open_object_mut())?;

                Ok(Box::new(scx_ops_load!(skel, classic_ops, uei)?))
            }

            impl Loaded for BpfSkel<'_> {
                fn contents(&self) -> &libbpf_rs::Object {
                    libbpf_rs::skel::Skel::object(self)
                }

                fn set_probes(&mut self, on: bool) -> anyhow::Result<()> {
                    match on {
                        true => libbpf_rs::skel::Skel::attach(self)?,
                        false => self.links.scx_lib_init_probe = None,
                    }
                    Ok(())
                }

                fn attach(&mut self) -> anyhow::Result<libbpf_rs::Link> {
                    Ok(self.maps.classic_ops.attach_struct_ops()?)
                }

                fn has_new_cpus(&self) -> bool {
                    // SAFETY: the reference is valid. BPF writes the field.
                    let read = |flag: &u32| unsafe { std::ptr::read_volatile(flag) } != 0;
                    self.maps.data_data.as_ref().is_some_and(|data| read(&data.has_new_cpus))
                }

                fn exit(&self) -> Option<Exit> {
                    let uei = &self.maps.data_data.as_ref()?.uei;
                    // SAFETY: the reference is valid. BPF writes the field, and writes it last.
                    let kind = unsafe { std::ptr::read_volatile(&uei.kind) };
                    std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
                    (kind != 0).then(|| Exit {
                        kind,
                        code: uei.exit_code,
                        reason: c_text(uei.reason.map(|c| c as u8)),
                        message: c_text(uei.msg.map(|c| c as u8)),
                    })
                }
            }
        }
    };
}
