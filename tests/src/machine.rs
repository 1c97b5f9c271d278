//! The hardware of a guest.

/// How a guest's time passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    /// An instruction lasts 2^`shift` ns, whatever the host is doing.
    Counted { shift: u8, turns: Turns },
    /// The host's time, with a host thread per CPU.
    Parallel { kvm: bool },
}

/// How CPUs share a counted clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turns {
    /// Each runs until the next timer event, or until it halts.
    Long,
    Interleaved,
    /// Short turns, which an idle CPU uses up like a busy one.
    Lockstep,
}

/// A guest's CPUs, clock and boot arguments. Scenarios with equal ones share a boot.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Machine {
    pub(crate) cpus: usize,
    pub(crate) possible_cpus: usize,
    pub(crate) threads: usize,
    pub(crate) llcs: usize,
    pub(crate) nodes: usize,
    pub(crate) odd_nodes: bool,
    pub(crate) virtualising: bool,
    pub(crate) memory_mib: usize,
    pub(crate) clock: Clock,
    pub(crate) boot_args: Vec<String>,
}

impl Machine {
    /// This many CPUs under one cache, with 1 GiB, on a clock that counts an instruction as 1 ns.
    pub fn cpus(cpus: usize) -> Self {
        let clock = Clock::Counted {
            shift: 0,
            turns: Turns::Long,
        };
        Self {
            cpus,
            possible_cpus: cpus,
            threads: 1,
            llcs: 1,
            nodes: 1,
            odd_nodes: false,
            virtualising: false,
            memory_mib: 1024,
            clock,
            boot_args: Vec::new(),
        }
    }

    /// Adds empty sockets until there is room for this many CPUs, up to QEMU's 4,096. Sets the
    /// memory to the most that keeps the ACPI tables above 2 GiB.
    pub fn possible_cpus(self, possible_cpus: usize) -> Self {
        Self {
            possible_cpus,
            memory_mib: 2800,
            ..self
        }
    }

    /// Makes CPUs 0 and 1, 2 and 3, and so on, the threads of one core.
    pub fn smt(self) -> Self {
        Self { threads: 2, ..self }
    }

    /// Splits the CPUs, in order, among this many last-level caches.
    pub fn llcs(self, llcs: usize) -> Self {
        Self { llcs, ..self }
    }

    /// Splits the CPUs, in order, among this many NUMA nodes, each with a cache or more.
    pub fn nodes(self, nodes: usize) -> Self {
        Self {
            nodes,
            llcs: self.llcs.max(nodes),
            ..self
        }
    }

    /// Emulates AMD's virtualisation, so that the guest can run guests of its own.
    pub fn virtualising(self) -> Self {
        Self {
            virtualising: true,
            ..self
        }
    }

    /// Leaves the last node without memory, and gives that memory to one more node without CPUs.
    pub fn odd_nodes(self) -> Self {
        Self {
            odd_nodes: true,
            ..self
        }
    }

    /// Sets the size of its memory.
    pub fn memory_mib(self, memory_mib: usize) -> Self {
        Self { memory_mib, ..self }
    }

    /// Adds to the kernel's command line.
    pub fn boot_arg(mut self, arg: &str) -> Self {
        self.boot_args.push(arg.to_owned());
        self
    }

    /// Counts an instruction as 2^`shift` ns: for long runs that spend their time in the kernel.
    pub fn shift(self, shift: u8) -> Self {
        let turns = self.turns().unwrap_or(Turns::Long);
        Self {
            clock: Clock::Counted { shift, turns },
            ..self
        }
    }

    /// Makes the CPUs take turns every 10 µs, as latencies on several CPUs need.
    pub fn interleaved(self) -> Self {
        self.taking(Turns::Interleaved)
    }

    /// Gives each CPU a fixed part of the clock, busy or idle, as throughput on several CPUs needs.
    /// The parts are equal on 2 CPUs with `shift(3)`, and not in general.
    pub fn lockstep(self) -> Self {
        self.taking(Turns::Lockstep).boot_arg("idle=poll")
    }

    fn taking(self, turns: Turns) -> Self {
        let shift = match self.clock {
            Clock::Counted { shift, .. } => shift,
            Clock::Parallel { .. } => 0,
        };
        Self {
            clock: Clock::Counted { shift, turns },
            ..self
        }
    }

    pub(crate) fn turns(&self) -> Option<Turns> {
        match self.clock {
            Clock::Counted { turns, .. } => Some(turns),
            Clock::Parallel { .. } => None,
        }
    }

    /// Runs the CPUs truly in parallel, on the host's clock: for races, never for timing.
    pub fn parallel(self) -> Self {
        Self {
            clock: Clock::Parallel { kvm: false },
            ..self
        }
    }

    /// Like [`parallel`](Self::parallel), under KVM on a host where that boots.
    pub fn kvm_allowed(self) -> Self {
        Self {
            clock: Clock::Parallel { kvm: true },
            ..self
        }
    }
}
