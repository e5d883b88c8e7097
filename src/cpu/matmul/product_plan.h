/* What product_prepare() leaves for product_run(). */
#pragma once

#include "cpu/matmul/product.h"
#include "kernels/matrix/gemm_narrow.h"

typedef enum product_method {
    METHOD_LOOPS,    /* for types other than f32, and for tiny matrices */
    METHOD_DOTS,     /* few rows meet a B whose columns are contiguous */
    METHOD_NARROW,   /* few rows meet a constant B whose numbers fit in 16 bits */
    METHOD_CONSTANT, /* B was packed once */
    METHOD_VARIABLE, /* each task packs its part of B, or reads it in place */
} product_method;

/* The arrays that a product walks. PACKED counts the packed matrices of a constant B. */
enum { LEFT, RIGHT, RESULT, RESIDUAL, PACKED, ARRAYS };

typedef struct matrix_strides {
    int64_t batch[MAX_RANK], row, column;
} matrix_strides;

typedef struct product_plan {
    product_spec spec;
    product_method method;
    bool swapped; /* it computes the transpose, from the second operand times the first */
    bool in_place;
    int64_t rows, depth, columns;
    int batch_rank;
    int64_t batch_shape[MAX_RANK], batch_count;
    matrix_strides strides[ARRAYS];
    const gemm_b *packed;
    const narrow_b *narrow;

    gemm_split split;      /* of one product */
    int64_t chunk_columns; /* of a variable B, packed at a time */
    /* The scratch holds the list of wanted rows, then each worker's packed B and gemm scratch. */
    size_t list_bytes, pack_bytes, worker_bytes;
} product_plan;

/* Where each array's matrix number `index` starts, in elements. */
void product_offsets(const product_plan *p, int64_t index, int64_t offsets[ARRAYS]);

static inline bool product_has_input(const step *s, int input) {
    return input < s->input_count && s->in[input].type != SPRAT_NONE;
}
