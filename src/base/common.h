/* The few definitions that every file uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, format_index + 1)))

#if defined(__OPTIMIZE_SIZE__) /* a minimal build, apart from its vector kernels */
#define ALWAYS_INLINE static inline
#else
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#endif

/* An invariant of our own code, never a check of input. Only sanitised builds evaluate it. */
#ifdef SPRAT_ASSERTS
#include <assert.h>
#define ASSERT(condition) assert(condition)
#else
#define ASSERT(condition) ((void)(false && (condition)))
#endif

enum { CACHE_LINE = 64 };

static inline int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t clamp_i64(int64_t x, int64_t low, int64_t high) {
    return min_i64(max_i64(x, low), high);
}

/* Rounds towards minus infinity. */
static inline int64_t floor_div(int64_t a, int64_t b) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

/* Rounds towards plus infinity. */
static inline int64_t ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b != 0 && (a < 0) == (b < 0));
}

static inline int64_t round_up(int64_t x, int64_t multiple) {
    return ceil_div(x, multiple) * multiple;
}

/* From `begin` up to, but not including, `end`, which is never less. */
typedef struct interval {
    int64_t begin, end;
} interval;

/* One of `parts` nearly equal shares of [0, count). */
static inline interval share_of(int64_t count, int64_t parts, int64_t part) {
    int64_t size = count / parts, extra = count % parts;
    return (interval){part * size + min_i64(part, extra),
                      (part + 1) * size + min_i64(part + 1, extra)};
}
