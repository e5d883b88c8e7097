/* Moving items by position. An item is `unit` bytes, of any type. */
#pragma once

#include "kernels/dispatch.h"

/* to[i] = from[positions[i]] */
void take_items(void *to, const void *from, const int64_t *positions, int64_t count, size_t unit);

/* to[positions[i]] = from[i], in that order. */
void put_items(void *to, const void *from, const int64_t *positions, int64_t count, size_t unit);

/* to[i] = *item */
void fill_items(void *to, const void *item, int64_t count, size_t unit);

typedef struct index_kernels {
    /* Turns indices into positions on an axis of `size`, where negative ones count from the end.
     * False if any is out of range. */
    bool (*resolve32)(int64_t *positions, const int32_t *indices, int64_t count, int64_t size);
    bool (*resolve64)(int64_t *positions, const int64_t *indices, int64_t count, int64_t size);
    /* positions[i] = positions[i] * scale + base + i * stride */
    void (*offset)(int64_t *positions, int64_t count, int64_t scale, int64_t base, int64_t stride);
    /* Adds row i of `from` to row positions[i] of `to`, in that order. */
    void (*add_rows)(float *to, const float *from, const int64_t *positions, int64_t count,
                     int64_t length);
    /* to[i] = start + (first + i) * stride. Integers wrap. */
    void (*count_integers)(uint64_t *to, uint64_t start, uint64_t stride, int64_t first, int count);
    void (*count_doubles)(double *to, double start, double stride, int64_t first, int count);
} index_kernels;
DECLARE_KERNELS(index_kernels);
