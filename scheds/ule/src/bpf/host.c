// SPDX-License-Identifier: GPL-2.0-only
/* The addresses of the inline functions that BPF runs, for tests/. */
#include "ule.h"

HOST_EXPORT(interact_score);
HOST_EXPORT(interact_update);
HOST_EXPORT(interact_fork);
HOST_EXPORT(window_update);
HOST_EXPORT(usage_levels);
HOST_EXPORT(timeshare_priority);
HOST_EXPORT(slice_for_load);
HOST_EXPORT(should_preempt);
HOST_EXPORT(calendar_slot);
HOST_EXPORT(calendar_settle);
HOST_EXPORT(calendar_tick);
HOST_EXPORT(batch_delay);
HOST_EXPORT(interactive_budget);
HOST_EXPORT(overrun_delay);
HOST_EXPORT(batch_budget);
HOST_EXPORT(interactive_allowance);
HOST_EXPORT(jittered);
