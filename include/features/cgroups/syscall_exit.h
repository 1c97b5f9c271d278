/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Catching a throttled task as it leaves a system call.
 *
 * Such a task runs on in short turns until one ends outside the kernel. If it makes one long call
 * after another, none does. A tracepoint at the calls' exit finds that moment, but slows every
 * call on the machine. So the loader attaches it only when asked, and for a minute.
 *
 * A preemptible kernel stops the task inside the hook, which is an RCU read section without
 * migration. If that comes to matter, the task is let go on to its next call's exit.
 */
#pragma once

#include "core/state.h"

/* Grace beyond this shows that short turns alone do not find the task outside. */
#define STUBBORN_NS (MSEC / 2)

#define HOOK_REQUEST_PERIOD_NS SEC_NS

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096); /* libbpf rounds this up to a page */
} exit_hook_requests SEC(".maps");

/* Anyone writes this; a lost update costs a second request. */
static u64 hook_requested_at;

__noinline int request_exit_hook(u64 now)
{
	if (time_before(now, READ_ONCE(hook_requested_at) + HOOK_REQUEST_PERIOD_NS))
		return 0;
	WRITE_ONCE(hook_requested_at, now);
	bpf_ringbuf_output(&exit_hook_requests, &now, sizeof(now), BPF_RB_FORCE_WAKEUP);
	count(CTR_EXIT_HOOK_REQUESTS);
	return 0;
}

SEC("tp_btf/sys_exit")
int BPF_PROG(classic_syscall_exit)
{
	const struct cpu_state *cpu = cpu_state(bpf_get_smp_processor_id());

	if (cpu && cpu->busy && cpu->cgroups.in_grace)
		scx_bpf_kick_cpu(cpu->id, SCX_KICK_PREEMPT);
	return 0;
}
