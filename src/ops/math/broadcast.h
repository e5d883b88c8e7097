/* The loop behind every elementwise operator.
 *
 * It walks a dense output in memory order, in blocks that fit the first-level cache, and shows each
 * input as a plain row. One that is not a row in memory is copied into one, and the copy is kept
 * while it stays right: a bias of three channels is laid out once, and then added at full width. */
#pragma once

#include "graph/op.h"
#include "kernels/binary.h"

enum {
    BLOCK_BYTES = 8192, /* of the widest row of a block */
    BLOCK_INPUTS = 12,
};

typedef struct block {
    void *to;
    operand from[BLOCK_INPUTS];
    int64_t count;
    char *spare; /* the worker's own `spare_rows` rows, `spare_pitch` bytes apart */
    int64_t spare_pitch;
} block;

/* Runs on any thread, so it sets no message: false makes the loop give false. */
typedef bool block_fn(const void *context, const block *b);

typedef struct loop_options {
    bool takes_repeats; /* else an operand is always a row */
    int spare_rows;
    size_t spare_size; /* of their elements */
    int weight;        /* the work for an element beyond moving it, in additions */
} loop_options;

typedef struct broadcast_loop broadcast_loop;

/* The inputs have any strides. The output is dense in some order. Adds to `*scratch_bytes`. */
status loop_prepare(const view *inputs, int input_count, const view *output, loop_options options,
                    int threads, arena *plan, const broadcast_loop **loop, size_t *scratch_bytes);
bool loop_run(const broadcast_loop *loop, const void *const *inputs, void *output, void *scratch,
              thread_pool *pool, block_fn *fn, const void *context);

/* ---- For operators whose step is one such loop ---- */

/* Broadcasts the shapes of all inputs into output 0. */
status infer_broadcast(inference *c);

/* What is known of the element of an input that lands at `index` of the fixed-size output 0. */
dim broadcast_item(const inference *c, int input, int64_t index);

/* Writes the output in the order of the largest input. */
void arrange_broadcast(step *s);
status prepare_broadcast(step *s, arena *plan, loop_options options);

/* The context of `fn` is the step. */
bool run_broadcast(const step *s, const run_context *c, block_fn *fn);
