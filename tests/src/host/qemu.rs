//! QEMU's command line.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use scx_bench::{secs, wait_until};

use crate::machine::{Clock, Machine, Turns};

const BOOT_ARGS: &str = "console=ttyS0 loglevel=5 panic=-1 oops=panic reboot=t mitigations=off nokaslr tsc=reliable \
    no_timer_check cryptomgr.notests audit=0 initcall_blacklist=jent_mod_init \
    null_blk.irqmode=2 null_blk.completion_nsec=1000000";

pub struct Qemu {
    program: PathBuf,
    pub version: Vec<u8>,
    kvm_works: OnceLock<bool>,
}

impl Qemu {
    pub fn new(program: PathBuf) -> Result<Self> {
        let version = Command::new(&program)
            .arg("--version")
            .output()
            .context("running QEMU")?
            .stdout;
        Ok(Self {
            program,
            version,
            kvm_works: OnceLock::new(),
        })
    }

    /// The kernel's console goes to `console`, and the second serial port to standard input and
    /// output. `forward` is a port of the host's loopback and the guest's port behind it.
    pub fn command(
        &self,
        machine: &Machine,
        kernel: &Path,
        console: &Path,
        forward: Option<(u16, u16)>,
    ) -> Result<Command> {
        let kvm = machine.clock == Clock::Parallel { kvm: true }
            && *self
                .kvm_works
                .get_or_init(|| self.probe_kvm(kernel).is_ok());
        // The default board has room for 255. QEMU would put the initramfs over the ACPI tables
        // of more, but a compressed kernel has it below 2 GiB.
        let large_board = machine.possible_cpus > 255;
        let compressed =
            Some(kernel.with_file_name("vmlinuz")).filter(|path| large_board && path.exists());
        let mut command = self.bare(compressed.as_deref().unwrap_or(kernel), console);
        let mut option = |name: &str, value: &str| _ = command.args([name, value]);
        option("-serial", "stdio");
        let emulated = if machine.virtualising {
            "max"
        } else {
            "Haswell-v4,check=off"
        };
        option("-cpu", if kvm { "host" } else { emulated });
        match machine.clock {
            Clock::Parallel { .. } => {
                option("-accel", if kvm { "kvm" } else { "tcg,thread=multi" })
            }
            Clock::Counted { shift, turns } => {
                option("-accel", "tcg,thread=single");
                option("-icount", &format!("shift={shift},sleep=off"));
                if turns != Turns::Long {
                    // CPUs take turns between timer events, and this idle filter adds more of them.
                    // After each, QEMU favours the CPU that comes next, and which that is follows
                    // from how the interval divides. These two spread the favour most evenly.
                    let interval_us = match (turns, machine.cpus) {
                        (Turns::Lockstep, 2) => 23,
                        (Turns::Lockstep, _) => 17,
                        _ => 10,
                    };
                    option("-netdev", "hubport,id=tick,hubid=0");
                    option(
                        "-object",
                        &format!("filter-buffer,id=interleave,netdev=tick,interval={interval_us}"),
                    );
                }
            }
        }

        let &Machine {
            cpus,
            possible_cpus,
            threads,
            llcs,
            nodes,
            memory_mib,
            ..
        } = machine;
        ensure!(
            cpus > 0
                && cpus.is_multiple_of(llcs * threads)
                && llcs.is_multiple_of(nodes)
                && memory_mib.is_multiple_of(nodes),
            "the machine does not divide evenly: {machine:?}"
        );
        option(
            "-smp",
            &format!(
                "{cpus},maxcpus={possible_cpus},sockets={},cores={},threads={threads}",
                possible_cpus * llcs / cpus,
                cpus / llcs / threads
            ),
        );
        if large_board {
            option("-machine", "q35");
        }
        option("-m", &format!("{memory_mib}M"));
        for node in (0..nodes).filter(|_| nodes > 1) {
            let (first, last) = (node * cpus / nodes, (node + 1) * cpus / nodes - 1);
            option(
                "-object",
                &format!(
                    "memory-backend-ram,id=ram{node},size={}M",
                    memory_mib / nodes
                ),
            );
            let cpus = format!("node,nodeid={node},cpus={first}-{last}");
            if machine.odd_nodes && node + 1 == nodes {
                option("-numa", &cpus);
                option("-numa", &format!("node,nodeid={nodes},memdev=ram{node}"));
            } else {
                option("-numa", &format!("{cpus},memdev=ram{node}"));
            }
        }

        let mut boot_args = format!("{BOOT_ARGS} {}", machine.boot_args.join(" "));
        if let Some((host, guest)) = forward {
            option(
                "-netdev",
                &format!("user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{host}-:{guest}"),
            );
            option("-device", "virtio-net-pci,netdev=net,romfile=");
            boot_args += " forward=1";
        }
        option("-append", &boot_args);
        Ok(command)
    }

    fn bare(&self, kernel: &Path, console: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args([
                "-nodefaults",
                "-no-user-config",
                "-display",
                "none",
                "-no-reboot",
                "-kernel",
            ])
            .arg(kernel);
        command
            .arg("-serial")
            .arg(format!("file:{}", console.display()));
        // SAFETY: prctl is safe between fork and exec. No guest outlives the thread that started it.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize);
                Ok(())
            })
        };
        command
    }

    /// Boots `kernel` with these options until it ends or `patience` does, and returns its console.
    fn console_of(&self, kernel: &Path, options: &[&str], patience: Duration) -> Result<String> {
        let console = tempfile::NamedTempFile::new()?;
        let mut child = self
            .bare(kernel, console.path())
            .args(["-m", "512M"])
            .args(options)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let _ = wait_until("the guest", patience, || Ok(child.try_wait()?.is_some()));
        child.kill()?;
        child.wait()?;
        scx_bench::read(console.path())
    }

    /// Boots `kernel` to run one line of busybox's shell, and returns its console.
    pub fn ask(&self, kernel: &Path, initramfs: &Path, script: &str) -> Result<String> {
        let append = format!("{BOOT_ARGS} rdinit=/bin/busybox -- sh -c \"{script}\"");
        let options = ["-initrd", &initramfs.to_string_lossy(), "-append", &append];
        self.console_of(kernel, &options, secs(600))
    }

    /// /dev/kvm can exist where guests die at once, so this boots a kernel as far as its root disk.
    fn probe_kvm(&self, kernel: &Path) -> Result<()> {
        let options = ["-accel", "kvm", "-cpu", "host", "-append", BOOT_ARGS];
        let console = self.console_of(kernel, &options, secs(10))?;
        ensure!(
            console.contains("Unable to mount root"),
            "KVM does not work"
        );
        Ok(())
    }
}
