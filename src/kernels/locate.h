/* Finding the largest elements, and where they lie. */
#pragma once

#include "kernels/reduce.h"

enum { LOCATE_SLACK = 16, MOST_RANKED = 64 };

/* Sort keys are integers that are ordered as the elements are, with NaN on top. */
#define NAN_KEY INT64_MAX

static inline bool locate_has_kernel(sprat_dtype type) {
    return reduce_has_kernel(type) && type != SPRAT_U64;
}

typedef struct locate_kernels {
    /* Where the largest or smallest of each of the adjacent rows lies, or a NaN: the first, or the
     * `last`. */
    void (*in_rows)(int64_t *to, const matrix_span *from, bool smallest, bool last);
    /* Likewise for each column. There are under 2^31 rows. */
    void (*in_columns)(int64_t *to, const matrix_span *from, bool smallest, bool last);
    /* Lists the positions in [*begin, end) of what is larger, or smaller, than `bound`, and of NaN
     * on either side. Stops once it has `wanted`, or up to LOCATE_SLACK more, and moves `*begin`.
     * For f32 and i64. */
    int64_t (*beyond)(sprat_dtype type, int64_t *to, int64_t wanted, const void *from,
                      int64_t *begin, int64_t end, const void *bound, bool smaller);
    /* The keys of f64, i64 or u64, in place. `reversed` makes the smallest element the largest. */
    void (*make_keys)(sprat_dtype type, int64_t *elements, int64_t count, bool reversed);
    /* The positions of up to MOST_RANKED keys, from the largest down. Of equal ones the first
     * comes first. */
    void (*rank)(uint8_t *order, const int64_t *keys, int64_t count);
} locate_kernels;
DECLARE_KERNELS(locate_kernels);
