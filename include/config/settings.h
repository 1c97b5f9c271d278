/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Live settings.
 *
 * There are two copies of the settings and the rules. The loader fills the idle one, advances the
 * generation, and waits for an RCU grace period before it writes the other. So a callback that
 * calls settings() once and passes the pointer on never sees half of an update.
 *
 * A sleepable callback is outside RCU: it may read single fields, but must not rely on two
 * agreeing.
 */
#pragma once

#include <scx/common.bpf.h>

#include "declared.h"

/* Only the loader writes this. It has a section to itself, so that it shares no hot cache line. */
struct published {
	u64 generation; /* its low bit selects the copy in effect */
	struct settings settings[2];
	struct rule_values rules[2 * MAX_RULES];
} published SEC(".data.published");

/* Never NULL. The copy's own generation is at least 1 and rises with every update. */
static __always_inline const struct settings *settings(void)
{
	return &published.settings[*(volatile u64 *)&published.generation & 1];
}
