// SPDX-License-Identifier: GPL-2.0-only
/*
 * Measurements taken in the scheduler core, which read the same under every scheduling class.
 * Each header below has a set of programs with a common prefix, and user space loads those it
 * needs.
 */
#include "births.h"
#include "census.h"
#include "latency.h"
#include "why.h"

char LICENSE[] SEC("license") = "GPL";
