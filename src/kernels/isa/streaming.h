/* For loops that stream through memory with their sums in registers. */
#pragma once

#include "base/common.h"

/* A minimal build's portable kernels stay small, and instrumented loops cannot all be unrolled. */
#if defined(__OPTIMIZE_SIZE__) || defined(SPRAT_ASSERTS)
#define UNROLL
#define UNROLL_LANES
#else
#define UNROLL _Pragma("GCC unroll 8")
#define UNROLL_LANES _Pragma("GCC unroll 16")
#endif

/* Takes a number, because the address may lie outside every buffer. */
ALWAYS_INLINE void prefetch_to_l2(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

/* For what is read soon and then not again, so that it pushes little else out of the caches. */
ALWAYS_INLINE void prefetch_once(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 0); // NOLINT(performance-no-int-to-ptr)
}
