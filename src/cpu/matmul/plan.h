/* What matmul_prepare() leaves for matmul_run(). */
#pragma once

#include "cpu/matmul/matmul.h"

typedef enum matmul_method {
    METHOD_LOOPS,    /* for types that no weight format takes, and for tiny matrices */
    METHOD_NARROW,   /* A is transposed, since B has few columns */
    METHOD_CONSTANT, /* B was packed once */
    METHOD_IN_PLACE, /* B is read where it lies */
    METHOD_VARIABLE, /* each task packs its part of B */
} matmul_method;

/* The arrays that a product walks. PACKED counts the packed matrices of a constant B. */
enum { LEFT, RIGHT, RESULT, RESIDUAL, PACKED, ARRAYS };

typedef struct matrix_strides {
    int64_t batch[MAX_RANK], row, column;
} matrix_strides;

typedef struct matmul_plan {
    fused_step fused;
    matmul_method method;
    bool swapped; /* it computes the transpose, from the second operand times the first */
    int64_t rows, depth, columns;
    int batch_rank;
    int64_t batch_shape[MAX_RANK], batch_count;
    matrix_strides strides[ARRAYS];
    gemm_request request;
    gemm_b b;             /* of the whole first matrix; its data only if it is packed */
    const gemm_b *packed; /* for METHOD_CONSTANT */

    gemm first;            /* the first product of the batch: each run only binds its operands */
    gemm_split split;      /* of one product */
    int64_t chunk_columns; /* of a variable B, packed at a time */
    /* The scratch holds the zero points, the list of wanted rows, and then each worker's packed B
     * and gemm scratch. */
    size_t zeros_bytes, list_bytes, pack_bytes, worker_bytes;
} matmul_plan;

/* Where each array's matrix number `index` starts, in elements. */
void matmul_offsets(const matmul_plan *p, int64_t index, int64_t offsets[ARRAYS]);

/* The step's matrix of weights that starts at `offset`. */
gemm_weights matmul_weights(const matmul_plan *p, const step *s, int64_t offset);
