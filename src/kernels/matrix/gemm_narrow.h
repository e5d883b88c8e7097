/* Products of a row or two with weights that were trained, or stored, in 16 bits. Such a product
 * waits for memory, so keeping the same numbers in half the bytes doubles its speed and changes no
 * result. */
#pragma once

#include "kernels/matrix/gemm.h"
#include "sprat.h"

enum { NARROW_VECTORS = 4, MOST_NARROW_PANEL = NARROW_VECTORS * 16 };

/* B as panels of `panel` columns, each stored row after row and padded with zeros. */
typedef struct narrow_b {
    uint16_t *data;
    sprat_dtype type; /* SPRAT_F16 or SPRAT_BF16 */
    int64_t depth, columns, panel;
    isa isa;
} narrow_b;

/* An unfilled B. Set its `data` to narrow_b_bytes() of memory. */
narrow_b narrow_b_init(isa set, int64_t depth, int64_t columns);
size_t narrow_b_bytes(const narrow_b *b);

/* Fills B as gemm_b_fill() does, and sets its type. False if neither type holds every number. */
bool narrow_b_fill(narrow_b *b, const float *from, int64_t row_stride, int64_t column_stride);

void narrow_b_unpack(const narrow_b *b, float *to, int64_t row_stride, int64_t column_stride);

typedef struct narrow_kernels {
    bool reads_f16;
    /* sums = x times the whole panel that starts at `column`. */
    void (*multiply)(float *sums, const float *x, const narrow_b *b, int64_t column);
} narrow_kernels;
DECLARE_KERNELS(narrow_kernels);
