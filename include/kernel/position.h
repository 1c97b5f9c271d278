/* SPDX-License-Identifier: GPL-2.0-only */
/* Where a task that is not running was interrupted, and what it is about to do. */
#pragma once

#include "kernel/task.h"

#define PF_DUMPCORE    0x00000200
#define PF_USER_WORKER 0x00004000

#define SIGKILL_BIT (1ULL << 8)
#define SIGSTOP_BIT (1ULL << 18)

#define JOBCTL_STOP_PENDING (1UL << 17)
#define JOBCTL_TRAP_STOP    (1UL << 19)
#define JOBCTL_TRAP_FREEZE  (1UL << 23)

enum position {
	AT_USER_MODE, /* or at the edge of it, or of a virtual machine: it holds no lock */
	IN_SYSCALL,
	IN_FAULT,  /* or at least it may be */
	IN_WORKER, /* a thread that never leaves the kernel */
};

/* KVM alone asks to hear of preemptions, and only while it runs a virtual CPU. */
struct task_struct___kvm {
	struct hlist_head preempt_notifiers;
} __attribute__((preserve_access_index));

static __always_inline bool runs_a_virtual_cpu(const struct task_struct *p)
{
	const struct task_struct___kvm *task = (void *)untrusted(p);

	return bpf_core_field_exists(task->preempt_notifiers) && task->preempt_notifiers.first;
}

static __always_inline enum position position_of(struct task_struct *p)
{
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(p);

	if (p->flags & (PF_KTHREAD | PF_USER_WORKER))
		return IN_WORKER;
	if (runs_a_virtual_cpu(p))
		return AT_USER_MODE;
#if defined(__TARGET_ARCH_x86)
	/* The result register holds -ENOSYS until a call returns. The resume flag marks a fault. */
	if ((s64)regs->orig_ax >= 0)
		return (s64)regs->ax == -ENOSYS ? IN_SYSCALL : AT_USER_MODE;
	return regs->flags & (1 << 16) ? IN_FAULT : AT_USER_MODE;
#elif defined(__TARGET_ARCH_arm64)
	/* The first argument is overwritten when a call returns. */
	return regs->syscallno >= 0 && regs->regs[0] == regs->orig_x0 ? IN_SYSCALL : AT_USER_MODE;
#else
	return regs ? IN_FAULT : AT_USER_MODE;
#endif
}

/* A digest of @p's user registers, which changes as it runs in user mode. */
static __always_inline u32 user_digest(struct task_struct *p)
{
#if defined(__TARGET_ARCH_x86)
	struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(p);

	return regs->ip + regs->ax + regs->bx + regs->cx + regs->dx + regs->si + regs->di;
#else
	return 0;
#endif
}

/* For a moment between taking its SIGKILL and PF_EXITING, only this shows that a thread dies. */
#define SIGNAL_GROUP_EXIT 0x4

/* Whether @p is about to end, stop or freeze. One that dumps core first has real work to do. */
static __always_inline bool is_halting(const struct task_struct *p)
{
	return (p->flags & PF_EXITING) |
	       (p->flags & PF_DUMPCORE ? 0 : untrusted(p)->signal->flags & SIGNAL_GROUP_EXIT) |
	       (p->pending.signal.sig[0] & (SIGKILL_BIT | SIGSTOP_BIT)) |
	       (p->jobctl & (JOBCTL_STOP_PENDING | JOBCTL_TRAP_STOP | JOBCTL_TRAP_FREEZE));
}

/* Whether its process has been sent SIGSTOP, and @p may be the thread that is to tell the others.
 */
static __always_inline bool may_begin_a_stop(const struct task_struct *task)
{
	const struct task_struct *p = untrusted(task);

	return p->signal->shared_pending.signal.sig[0] & SIGSTOP_BIT &&
	       (p->pid == p->tgid || address_of(p->signal->curr_target) == address_of(p));
}
