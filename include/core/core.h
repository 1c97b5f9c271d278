/* SPDX-License-Identifier: GPL-2.0-only */
/* All of the mechanism that a policy may use. */
#pragma once

#include "core/batching.h"
#include "core/lifecycle.h"
#include "core/niced.h"
#include "core/place.h"
#include "core/pull.h"
