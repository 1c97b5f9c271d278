// SPDX-License-Identifier: GPL-2.0-only
/* The addresses of the inline functions that BPF runs, for tests/. */
#include "muqss.h"

HOST_EXPORT(deadline_offset);
HOST_EXPORT(entity_expire);
HOST_EXPORT(entity_is_spent);
HOST_EXPORT(entity_top_up);
HOST_EXPORT(entity_pay);
HOST_EXPORT(entity_renice);
HOST_EXPORT(entity_trim);
HOST_EXPORT(entity_fork);
HOST_EXPORT(entity_donate);
HOST_EXPORT(standing);
HOST_EXPORT(queue_key);
HOST_EXPORT(outranks);
HOST_EXPORT(iso_advance);
HOST_EXPORT(smt_bias);
HOST_EXPORT(smt_tolerance);
HOST_EXPORT(smt_admits);
HOST_EXPORT(visiting_order);
HOST_EXPORT(group_start);
