/* The 8-bit matrix product that quantised products and convolutions share:
 *
 *     out[m][n] = epilogue(sum over k of (A[m][k] - a_zero) * (B[k][n] - b_zeros[n]))
 *
 * A is unsigned and B signed. The sum is exact, modulo 2^32, on every processor. */
#pragma once

#include "base/pool.h"
#include "kernels/functions.h"
#include "kernels/quantize.h"

enum { QUAD = 4 }; /* the bytes of one dot product */

/* The depth is `segments` runs of `length`, each padded with zeros to whole quads. The columns lie
 * in panels, each stored as [quad][column][QUAD]; the last is padded to whole vectors. */
typedef struct int8_b {
    int8_t *data;
    int32_t *sums; /* of each column */
    int64_t segments, length, columns;
    const struct int8_kernels *kernels;
} int8_b;

/* A multiple of CACHE_LINE. */
size_t int8_b_bytes(int64_t segments, int64_t length, int64_t columns);

/* Lays B out in `memory`, which is aligned to a cache line. */
int8_b int8_b_at(void *memory, int64_t segments, int64_t length, int64_t columns);

void int8_b_clear(const int8_b *b);

/* Some rows of one segment: B[first + k][n] = from[k * row_stride + n * column_stride] ^ flip. */
typedef struct int8_rows {
    int64_t segment, first, count;
    const uint8_t *from;
    int64_t row_stride, column_stride;
    int flip;
} int8_rows;

typedef enum int8_output { INT8_TO_SUMS, INT8_TO_FLOATS, INT8_TO_CODES } int8_output;

/* Segment s of row m starts at a + (row_offsets ? row_offsets[m] : m * a_pitch) +
 * segment_offsets[s], and is read to the end of its last quad. */
typedef struct int8_gemm {
    int64_t rows;
    const bool *wanted; /* by row, or NULL for all; the others are left unset */
    const uint8_t *a;
    int64_t a_pitch;
    const int64_t *row_offsets, *segment_offsets;
    int a_zero;
    int8_b b;
    const int32_t *b_zeros; /* NULL if all are 0 */
    /* B's length is 1, and column n meets byte n of each segment, which is read to the end of its
     * last vector. */
    bool depthwise;
    bool native; /* cpu()->vnni */

    /* Floats are activation(sum * (a_scale * scales[n]) + bias[n] + residual[m][n]); codes
     * encode those. */
    int8_output output;
    float a_scale;
    const float *scales, *bias, *residual; /* the last two may be NULL */
    unary_function activation;
    byte_code code;
    void *out;
    int64_t out_pitch; /* in elements; the residual's too */
} int8_gemm;

void int8_gemm_run(const int8_gemm *g, thread_pool *pool);

typedef struct int8_kernels {
    int64_t panel, tile_rows;
    /* To pack: clear, fill every row, and then sum. */
    void (*fill)(const int8_b *b, const int8_rows *rows);
    void (*sum)(const int8_b *b);
    /* Rows [begin, end) of the panel that starts at `column`. */
    void (*multiply)(const int8_gemm *g, int64_t begin, int64_t end, int64_t column);
} int8_kernels;
DECLARE_KERNELS(int8_kernels);
