/* SPDX-License-Identifier: GPL-2.0-only */
/* What the loader tells BPF about each CPU. userspace/loader/src/topology mirrors this layout. */
#pragma once

#include <scx/common.bpf.h>

/* On arm64 and RISC-V the kernel has a struct of this name too. */
#define cpu_topology classic_cpu_topology

#define NR_NEAREST 32

/*
 * Written before attach and constant after it: hotplug restarts the scheduler. Ids are dense from
 * 0. The entry of an offline CPU is all zeroes.
 */
struct cpu_topology {
	u32 core;
	u32 llc;
	u32 package;
	u32 node;
	u32 capacity; /* of 1024 */
	u32 online;
	u32 nohz_full;
	u32 llc_size; /* online CPUs in its LLC */
	u32 nr_nearest;
	/* Position among the online CPUs, sorted by node, package, LLC and core. */
	u32 rank;
	/* Its LLC is the llc_size ranks from this one on. */
	u32 llc_first_rank;
	/*
	 * Other online CPUs by distance: SMT siblings, the LLC, the package, the node, then the
	 * rest by NUMA distance. Each level counts upward from this CPU and wraps, so that
	 * neighbours do not all try the same peer first.
	 */
	u16 nearest[NR_NEAREST];
};
