/* One sweep of a resize on the CPU: dense [planes, rows, columns, channels], resampled along its
 * rows, its columns or both. */
#pragma once

#include "kernels/resize.h"
#include "ops/nn/resize_table.h"

typedef struct resize_pass_spec {
    const resize_kernels *kernels;
    const resize_table *rows, *columns; /* one may be NULL: that axis then has size 1 */
    int64_t planes, channels;
    dtype from, to; /* equal for nearest and for f64; else each is f32 or one 8-bit type */
    bool truncates; /* see sample_rows */
} resize_pass_spec;

typedef struct resize_pass resize_pass;

status resize_pass_plan(const resize_pass_spec *spec, arena *plan, resize_pass **pass);

/* What each worker needs: a multiple of a cache line. */
size_t resize_pass_scratch(const resize_pass *pass);

void resize_pass_run(const resize_pass *pass, void *to, const void *from, void *scratch,
                     thread_pool *pool);
