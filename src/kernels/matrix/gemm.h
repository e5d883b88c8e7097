/* The matrix product that products, convolutions and recurrent cells share:
 *
 *     out[m][n] = epilogue(sum over k of A[m][k] * B[k][n])
 *
 * B is packed beforehand into a weight format, and A is read where it lies. Pitches, strides and
 * offsets count elements, no pointer needs alignment unless it says so, and nothing outside the
 * operands is touched. The bits of an output depend on its row of A and on B, never on how a
 * product is cut into blocks. */
#pragma once

#include <math.h>

#include "base/pool.h"
#include "kernels/dispatch.h"
#include "kernels/functions.h"
#include "kernels/quantize.h"
#include "kernels/rotation.h"

/* ---- The right operand ---- */

/* Codes of 2, 4 or 8 bits, lowest bits first, with a scale and a zero for each block of a column.
 */
typedef struct gemm_blocks {
    int32_t size; /* a multiple of 16; 0 if the weights are not in blocks */
    uint8_t bits;
    bool has_zeros;    /* else each is 2^(bits - 1) */
    bool rounds_input; /* to int8, with a scale for each block */
    /* NULL, or the 16 numbers that 4-bit codes stand for. They then come with the high half of a
     * byte first, have no zeros, and the input is not rounded. */
    const float *codebook;
} gemm_blocks;

/* B as a model has it: B[k][n] is data[k * row_stride + n * column_stride]. */
typedef struct gemm_weights {
    sprat_dtype type;
    const void *data;
    int64_t depth, columns, row_stride, column_stride;
    /* In blocks, each column is `column_stride` bytes. Scales and zeros are [columns, blocks]. */
    gemm_blocks blocks;
    const float *scales;
    const uint8_t *zeros;
    /* 7 or 8 if they are int8 codes of that width from kernels/rotation.h, and else 0. */
    int rotated_bits;
} gemm_weights;

typedef enum gemm_accuracy {
    GEMM_PLAIN,   /* one multiplication and addition for each weight */
    GEMM_FULL,    /* a fast algorithm may stand in, at the same accuracy */
    GEMM_ROUNDED, /* operands may be rounded to 16 bits: an error of about 3e-4 in each row */
} gemm_accuracy;

/* What decides the format. */
typedef struct gemm_request {
    gemm_weights weights; /* `data` is not read */
    bool constant;        /* they are packed once for many products */
    gemm_accuracy accuracy;
    /* How many rows meet B. With 0, B gets a format for many, which gemm_b_fill() takes in parts.
     */
    int64_t rows;
} gemm_request;

/* B in a format. Its bytes hold no pointers, and the struct may be copied freely. */
typedef struct gemm_b {
    union {
        const struct weight_format *format;
        uintptr_t format_number;
    };
    void *data;   /* aligned to a cache line, unless B is read in place */
    size_t bytes; /* that `data` needs: a multiple of CACHE_LINE */
    int64_t depth, columns;
    int64_t panel; /* the columns of a tile; the last panel may be narrower */
    /* A tile takes the depth in steps, of one weight or a few. A panel is stored step by step. */
    int64_t steps, column_bytes;
    int64_t pitch; /* of a B that is read in place */
    gemm_blocks blocks;
} gemm_b;

/* Whether this CPU multiplies integers of 16, 8 or 7 bits faster than any that are wider. */
bool gemm_gains_from(int bits);

/* Whether some format multiplies operands of this type. */
bool gemm_takes(sprat_dtype type);
bool gemm_has_format(const char *name);

/* Lays B out, without its `data`, in the first format that suits the request: of those after
 * `rejected`, if that is not NULL. */
gemm_b gemm_b_choose(const gemm_request *request, const gemm_b *rejected);
const char *gemm_b_format_name(const gemm_b *b);

/* Puts the format's number in the place of its address, for storing, or `restores` the address. */
void gemm_b_relink_format(gemm_b *b, bool restores);

/* Such a B is not packed: its `data` is that of the weights. */
bool gemm_b_is_in_place(const gemm_b *b);

/* Plain f32 panels in `memory`, which may be NULL to ask for sizes. */
gemm_b gemm_b_plain(void *memory, int64_t depth, int64_t columns);

/* False if the format would change these weights' values, so that another must be chosen. */
bool gemm_b_holds(const gemm_b *b, const gemm_weights *weights);

/* Packs the weights into b->data. Denormals must be flushed. */
void gemm_b_pack(gemm_b *b, const gemm_weights *weights);

/* The same in parts: start, fill every part, and seal. A part begins at `row` of the panel at
 * `column`. Sealing may change the format, where the values need another, and may lower
 * `bytes`. */
void gemm_b_start(const gemm_b *b);
void gemm_b_fill(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part);
void gemm_b_seal(gemm_b *b);

/* Whether gemm_b_unpack() gives back every bit of the weights that B was packed from. */
bool gemm_b_is_exact(const gemm_b *b);
void gemm_b_unpack(const gemm_b *b, sprat_dtype type, void *to, int64_t row_stride,
                   int64_t column_stride);

static inline gemm_weights gemm_floats(const float *data, int64_t depth, int64_t columns,
                                       int64_t row_stride, int64_t column_stride) {
    return (gemm_weights){.type = SPRAT_F32,
                          .data = data,
                          .depth = depth,
                          .columns = columns,
                          .row_stride = row_stride,
                          .column_stride = column_stride};
}

/* Some columns of the weights. */
gemm_weights gemm_weights_part(const gemm_weights *weights, int64_t column, int64_t columns);

/* ---- The left operand ---- */

/* Rows of A that are computed on demand, by any thread, and perhaps more than once. */
typedef struct gemm_source {
    void (*make_rows)(const void *context, int64_t first, int64_t count, float *to, int64_t pitch);
    const void *context;
} gemm_source;

/* A has bytes if B has 8-bit integers that are not rotated, f64 if B has, and else f32. A row is
 * `segments` runs of depth / segments elements, so that a convolution can name the pixels under its
 * window instead of copying them. Segment s of row m starts at
 *
 *     data + (row_offsets ? row_offsets[m] : m * pitch) + segment_offsets[s]
 *
 * A plain matrix is {.data = a, .pitch = lda}. Rows may overlap. */
typedef struct gemm_a {
    const void *data;
    int64_t pitch;
    int64_t step;     /* between the elements of a segment; 0 means 1, and others cost a copy */
    int64_t segments; /* 0 means 1, which needs no `segment_offsets` */
    const int64_t *row_offsets, *segment_offsets;
    /* Bytes are copied unless they are unsigned, and each segment is whole quads. To make
     * it so, it may end with this many that do not count. Their rows of B are left unfilled. */
    int64_t padding;
    /* If set, `data` and `pitch` only tell what to prefetch. Not with `chosen_rows`. */
    const gemm_source *source;
    /* For rotated weights: each segment has been through round_rows(). Else there is one. */
    bool rounded;
} gemm_a;

/* Of a product of 8-bit integers, whose sums are exact modulo 2^32. A byte of A stands for
 * (byte ^ flip) - a. Unsigned weights are packed less 128, and `b` is subtracted from that. */
typedef struct gemm_zero_points {
    int a, flip;
    const int32_t *b; /* one for each column, or NULL if all are 0 */
} gemm_zero_points;

/* ---- The product ---- */

typedef enum gemm_output {
    GEMM_TO_FLOATS, /* f64 if the operands are, else f32 */
    /* These two are for products of 8-bit integers. */
    GEMM_TO_CODES, /* the floats, encoded as bytes */
    GEMM_TO_SUMS,  /* int32, with no other part of the epilogue */
} gemm_output;

/* out = activation(sum * (scale * gains[n]) + bias[n] + residual[m][n]), rounded after each
 * operation. Any array may be NULL, and all zeros leaves the sum as it is. */
typedef struct gemm_epilogue {
    float scale; /* 0 means 1 */
    const void *gains, *bias;
    const void *residual; /* to accumulate, point it at the output, with the same pitch */
    int64_t residual_pitch;
    bool one_gain;      /* for all columns */
    bool residual_last; /* add the residual after the activation instead */
    unary_function activation;
    gemm_output output;
    byte_code code;
} gemm_epilogue;

/* The epilogue of the part of the output that starts there. `size` is that of its floats. */
static inline gemm_epilogue gemm_epilogue_at(const gemm_epilogue *whole, size_t size, int64_t row,
                                             int64_t column) {
    gemm_epilogue e = *whole;
    int64_t start = column * (int64_t)size;
    e.gains = e.gains && !e.one_gain ? (const char *)e.gains + start : e.gains;
    e.bias = e.bias ? (const char *)e.bias + start : NULL;
    if (e.residual) {
        e.residual = (const char *)e.residual + row * e.residual_pitch * (int64_t)size + start;
    }
    return e;
}

static inline bool gemm_epilogue_scales(const gemm_epilogue *e) {
    return e->gains || (e->scale != 0 && e->scale != 1);
}

static inline bool gemm_epilogue_is_empty(const gemm_epilogue *e) {
    return !gemm_epilogue_scales(e) && !e->bias && !e->residual &&
           e->activation.kind == UNARY_IDENTITY;
}

/* The bounds that the activation clamps to: infinite unless it is a ReLU or a clip. */
static inline float_range gemm_epilogue_bounds(const gemm_epilogue *e) {
    unary_function f = e->activation;
    return f.kind == UNARY_CLIP ? (float_range){f.alpha, f.beta}
                                : (float_range){f.kind == UNARY_RELU ? 0.0F : -INFINITY, INFINITY};
}

static inline bool gemm_epilogue_only_clamps(const gemm_epilogue *e) {
    unary_kind kind = e->activation.kind;
    return kind == UNARY_IDENTITY || kind == UNARY_RELU || kind == UNARY_CLIP;
}

/* Some sums on their way to the output. The epilogue overwrites them, and they may be the output.
 */
typedef struct gemm_sums {
    void *data, *out;
    int64_t rows, columns, pitch, out_pitch;
} gemm_sums;

/* The epilogue alone, for f32 or f64 sums that another kernel has made. */
void gemm_finish(sprat_dtype type, const gemm_epilogue *e, const gemm_sums *sums);

typedef struct gemm {
    int64_t rows;
    gemm_a a;
    gemm_b b;
    gemm_zero_points zeros;
    rotation rotation; /* of a segment of A, for rotated weights */
    void *out;         /* must not overlap A */
    int64_t out_pitch;
    gemm_epilogue epilogue;
    /* Optional: row i of the product is row chosen_rows[i] of A, the residual and the output. */
    const int64_t *chosen_rows;
    /* Optional: how many rows meet B in all tasks together, before any are chosen. It can change
     * the last bits. */
    int64_t planned_rows;
    /* Optional: the packed B that this thread will use next, which is fetched during the last of
     * this product. It is never dereferenced. */
    const void *upcoming;
    size_t upcoming_bytes; /* if known: threads that share the columns each fetch their own part */
} gemm;

enum { GEMM_MANY_ROWS = 40 }; /* fewer rows wait for the weights rather than for arithmetic */

/* The scratch that one thread needs for up to that many rows: a multiple of CACHE_LINE. */
size_t gemm_scratch_bytes(const gemm_b *b, int64_t rows);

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
gemm_split gemm_choose_split(const gemm_b *b, int64_t rows, int threads);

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

typedef struct matrix_kernels {
    int lanes;                                  /* the floats of a vector */
    const struct weight_format *const *formats; /* the best first, and NULL last */
    const struct weight_format *plain;
    bool (*gains_from)(int bits);
    /* sums[i] = the dot product of x with the row at rows + i * pitch. This needs no packing. */
    void (*dots)(float *sums, const float *x, const float *rows, int64_t pitch, int64_t count,
                 int64_t depth);
} matrix_kernels;
DECLARE_KERNELS(matrix_kernels);
