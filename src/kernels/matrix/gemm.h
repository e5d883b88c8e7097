/* The f32 matrix product that convolution and recurrent cells share:
 *
 *     out[m][n] = epilogue(sum over k of A[m][k] * B[k][n])
 *
 * B is packed beforehand, and A is read where it lies. Pitches, strides and offsets count floats,
 * no pointer needs alignment unless it says so, and nothing outside the operands is touched. The
 * bits of an output depend on its row of A and on B, never on how a product is cut into blocks. */
#pragma once

#include "base/pool.h"
#include "kernels/dispatch.h"
#include "kernels/functions.h"

/* ---- The right operand ---- */

/* B, `depth` by `columns`, as panels of `panel` columns, each stored row after row. The last panel
 * may be narrower, and is padded with zeros to whole vectors. The struct may be copied freely. */
typedef struct gemm_b {
    float *data;
    int64_t depth, columns;
    int64_t panel;
    int64_t pitch; /* 0 if packed; else B is a row-major matrix that is read in place */
    isa isa;
    const struct gemm_balance *balance; /* set by gemm_b_tune() */
    int64_t packed_depth;               /* the rows of a panel, which GEMM_ROUNDED halves */
} gemm_b;

/* The memory that a packed B needs: a multiple of CACHE_LINE. */
size_t gemm_b_bytes(int64_t depth, int64_t columns);

/* Lays out an unfilled B in `memory`, which is aligned to a cache line. With NULL, the result only
 * serves to ask for sizes. */
gemm_b gemm_b_init(void *memory, int64_t depth, int64_t columns);

/* The same for another instruction set than the CPU's best, so that tests can compare them. */
gemm_b gemm_b_init_for(isa set, void *memory, int64_t depth, int64_t columns);

/* Fills `count` rows: B[first + k][n] = from[k * row_stride + n * column_stride]. Any strides do;
 * it is fastest if one of them is 1. */
void gemm_b_fill(const gemm_b *b, int64_t first, int64_t count, const float *from,
                 int64_t row_stride, int64_t column_stride);

/* Both of the above, for the whole of B. */
gemm_b gemm_b_pack(void *memory, int64_t depth, int64_t columns, const float *from,
                   int64_t row_stride, int64_t column_stride);

typedef enum gemm_tuning {
    GEMM_PLAIN,
    GEMM_BALANCED, /* fewer multiplications at the same accuracy; pays when B meets many rows */
    /* 16-bit integers, with a relative error of about 3e-4 in each row. A row of A that is not
     * finite gives NaN throughout. */
    GEMM_ROUNDED,
} gemm_tuning;

/* For constant weights, once, after the last fill. It changes B in its own memory, as far as the
 * CPU and the values allow. Denormals must be flushed. */
void gemm_b_tune(gemm_b *b, gemm_tuning tuning);

/* Whether gemm_b_unpack() gives back every bit that B was filled with. */
bool gemm_b_is_exact(const gemm_b *b);
void gemm_b_unpack(const gemm_b *b, float *to, int64_t row_stride, int64_t column_stride);

/* Describes a row-major B that is read where it lies, which pays when few rows of A meet it. Gives
 * false unless its rows are whole vectors. */
bool gemm_b_in_place(gemm_b *b, int64_t depth, int64_t columns, const float *from, int64_t pitch);

/* ---- The left operand ---- */

/* Rows of A that are computed on demand, by any thread, and perhaps more than once. */
typedef struct gemm_source {
    void (*make_rows)(const void *context, int64_t first, int64_t count, float *to, int64_t pitch);
    const void *context;
} gemm_source;

/* A row of A is `segments` runs of B's depth / segments floats, so that a convolution can name the
 * pixels under its window instead of copying them. Segment s of row m starts at
 *
 *     pointers[m * segments + s]                                        if `pointers` is set, else
 *     data + (row_offsets ? row_offsets[m] : m * pitch) + segment_offsets[s]
 *
 * A plain matrix is {.data = a, .pitch = lda}. Rows may overlap. */
typedef struct gemm_a {
    const float *data;
    int64_t pitch;
    int64_t step;     /* between the floats of a segment; 0 means 1, and others cost a copy */
    int64_t segments; /* 0 means 1, which needs no `segment_offsets` */
    const int64_t *row_offsets, *segment_offsets;
    const float *const *pointers;
    /* If set, `data` and `pitch` only tell what to prefetch. Not with `chosen_rows`. */
    const gemm_source *source;
} gemm_a;

/* ---- The product ---- */

/* out = activation(sum * scale + bias[n] + residual[m][n]). All zeros leaves the sum as it is. */
typedef struct gemm_epilogue {
    float scale;       /* 0 means 1 */
    const float *bias; /* one for each column, or NULL */
    /* Or NULL. To accumulate, point it at the output itself, with the same pitch. */
    const float *residual;
    int64_t residual_pitch;
    bool residual_last; /* add the residual after the activation instead */
    unary_function activation;
    const float *gains; /* or NULL: a further scale for each column */
} gemm_epilogue;

typedef struct gemm {
    int64_t rows;
    gemm_a a;
    gemm_b b;
    float *out; /* must not overlap A */
    int64_t out_pitch;
    gemm_epilogue epilogue;
    /* Optional: the packed B that this thread will use next, which is fetched during the last of
     * this product. It is never dereferenced. */
    const void *upcoming;
    /* Optional: row i of the product is row chosen_rows[i] of A, the residual and the output. */
    const int64_t *chosen_rows;
    size_t upcoming_bytes; /* if known: threads that share the columns each fetch their own part */
    /* A hint that GEMM_MANY_ROWS or more meet B, in all tasks together. It can change the last
     * bits. */
    bool many_rows;
} gemm;

enum { GEMM_MANY_ROWS = 40 }; /* fewer rows wait for the weights rather than for arithmetic */

/* The scratch that one thread needs for products of up to that size: a multiple of CACHE_LINE. */
size_t gemm_scratch_bytes(int64_t rows, int64_t depth);

/* Computes rows [row_begin, row_end) by columns [column_begin, column_end) on the calling thread,
 * blocked for the caches. `column_begin` is a multiple of b.panel, and so is `column_end` unless it
 * is b.columns. `scratch` is aligned to a cache line. */
void gemm_block(const gemm *g, int64_t row_begin, int64_t row_end, int64_t column_begin,
                int64_t column_end, void *scratch);

/* How a product is cut into tasks. Each part is cut again into `slices` of its columns, so that a
 * thread that is done can help one that is slower. */
typedef struct gemm_split {
    int64_t row_parts, column_parts, slices;
} gemm_split;

/* The cheapest cut for that many threads: one task if the product is too small to share. */
gemm_split gemm_choose_split(const gemm *g, int threads);

static inline int64_t gemm_task_count(gemm_split split) {
    return split.row_parts * split.column_parts * split.slices;
}

typedef struct gemm_part {
    int64_t row_begin, row_end, column_begin, column_end;
} gemm_part;

gemm_part gemm_part_of(const gemm *g, gemm_split split, int64_t task);

/* `previous` is the task of this product that last used the scratch, or is out of range. */
void gemm_task(const gemm *g, gemm_split split, int64_t task, void *scratch, int64_t previous);

/* The whole product, on the pool. `scratch` has gemm_scratch_bytes() for each of its threads. */
void gemm_run(const gemm *g, void *scratch, thread_pool *pool);
