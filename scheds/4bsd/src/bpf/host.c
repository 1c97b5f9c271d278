// SPDX-License-Identifier: GPL-2.0-only
/* The addresses of the inline functions that BPF runs, for tests/. */
#include "4bsd.h"

HOST_EXPORT(load_after_sample);
HOST_EXPORT(load_per_cpu);
HOST_EXPORT(estcpu_limit);
HOST_EXPORT(user_priority);
HOST_EXPORT(nice_cost);
HOST_EXPORT(bucket_of);
HOST_EXPORT(decayed);
HOST_EXPORT(sleep_decays);
HOST_EXPORT(usage_charge);
HOST_EXPORT(find_shard);
