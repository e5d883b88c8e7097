/* The weights of some gates of a recurrent layer, and their product with rows of numbers. */
#pragma once

#include "kernels/matrix/gemm.h"
#include "kernels/matrix/int8_gemm.h"
#include "tensor/view.h"

typedef struct gate_weights {
    view matrix; /* [depth, gates] of f32, f64 or int8 */
    gemm_b floats;
    int8_b codes;
} gate_weights;

/* The memory that packing needs: a multiple of CACHE_LINE. */
size_t gate_weights_bytes(const view *matrix);
void gate_weights_pack(gate_weights *w, void *memory);

/* For a matrix that lies in a constant, which keeps the packed form. `pairs` allows paired
 * products. */
status gate_weights_share(gate_weights *w, bool pairs);

/* Offsets and pitches count elements: f64 for f64 weights, and else f32. */
typedef struct gate_product {
    int64_t rows;
    const void *in;
    const int64_t *row_offsets; /* NULL if the rows lie side by side */
    const void *bias;           /* or NULL */
    void *out;
    int64_t out_pitch;
    /* Going through the weights the other way each time finds the last of them still cached. */
    bool backwards;

    /* For int8 weights, by gate; `zeros` may be NULL. The rows are rounded to `code`. */
    const float *scales;
    const int32_t *zeros;
    byte_code code;
} gate_product;

/* The scratch that one thread needs: a multiple of CACHE_LINE. */
size_t gate_product_scratch_bytes(const view *matrix, int64_t rows);
void gate_product_run(const gate_weights *w, const gate_product *p, void *scratch,
                      thread_pool *pool);
