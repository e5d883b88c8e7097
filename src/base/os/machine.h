/* What the system allows this process. */
#pragma once

#include "base/common.h"

/* SPRAT_THREADS if it is set, else what the affinity mask and the cgroup's quota allow. */
int machine_threads(void);

/* Bytes of memory, or the cgroup's share of them, plus swap. */
int64_t machine_memory(void);

/* Whether the processor has AArch64's 8-bit dot products, which only the system can tell. */
bool machine_has_neon_dot(void);
