// SPDX-License-Identifier: GPL-2.0-only
/* The addresses of the inline functions that BPF runs, for tests/. */
#include "eevdf.h"
#include "math/bandwidth.h"
#include "math/credit.h"
#include "math/renewal.h"
#include "math/shares.h"
#include "math/utilisation.h"

HOST_EXPORT(nice_weight);
HOST_EXPORT(load_within_parent);
HOST_EXPORT(to_virtual);
HOST_EXPORT(to_real);
HOST_EXPORT(average_add);
HOST_EXPORT(average_remove);
HOST_EXPORT(is_eligible);
HOST_EXPORT(virtual_request);
HOST_EXPORT(entity_charge);
HOST_EXPORT(entity_renew);
HOST_EXPORT(entity_detach);
HOST_EXPORT(entity_attach);
HOST_EXPORT(entity_reweight);
HOST_EXPORT(entity_yield);
HOST_EXPORT(protection);
HOST_EXPORT(lag_limit_ns);
HOST_EXPORT(lag_after_sleep);
HOST_EXPORT(first_deadline);
HOST_EXPORT(latency_nice_request);
HOST_EXPORT(average_burst);
HOST_EXPORT(wakes_wide);
HOST_EXPORT(pool_refill);
HOST_EXPORT(pool_spend);
HOST_EXPORT(pool_wait);
HOST_EXPORT(pool_allowance);
HOST_EXPORT(floor_note);
HOST_EXPORT(floor_value);
HOST_EXPORT(account_vtime);
HOST_EXPORT(account_level);
HOST_EXPORT(account_sample);
HOST_EXPORT(is_steady);
HOST_EXPORT(room_to_run);
HOST_EXPORT(modest_rate);
HOST_EXPORT(modest_after);
HOST_EXPORT(credit_update);
HOST_EXPORT(renew_part);
HOST_EXPORT(faded);
HOST_EXPORT(utilisation_update);
HOST_EXPORT(capacity_used);
