/* Convolution by Winograd's minimal filtering: what its planning and its running share.
 *
 * The outputs are covered with tiles. A dilated axis is as many undilated ones as its dilation, its
 * phases. A line is the tiles of one phase along the columns, and tiles are numbered line by line.
 * A long 1-D filter is cut into chunks as long as a tile, so that chunk c of one tile reads the
 * same transformed inputs as chunk 0 of the tile c further on: a line has that many tiles to spare.
 */
#pragma once

#include "cpu/conv/layer.h"
#include "kernels/conv/winograd.h"

enum { FALLBACK_PIXELS = 32 }; /* outputs that the guard rejects are computed this many at a time */

typedef struct tiled_axis {
    window_axis window;
    int64_t input_step, output_step; /* in pixels */
    int64_t tile;                    /* outputs of one */
    int64_t tiles;                   /* of one phase */
} tiled_axis;

typedef struct winograd_plan {
    winograd_scheme scheme;
    bool lean; /* the weights are transformed inside the products, and there is one batch */
    tiled_axis rows, columns;
    window_axis planes; /* the first of three axes, whose taps count as further input channels */
    int64_t points, chunks;
    int64_t line_tiles, tiles; /* with the spare ones */
    /* A task transforms the inputs of a batch of tiles, and computes some slabs of its outputs. */
    int64_t batches, batch_tiles; /* the most that the matrices hold */
    int64_t unit; /* batches start at multiples of it, so that the products have whole tiles */
    int64_t slab_channels, slabs; /* of one group */
    int64_t slab_parts;
    /* Too few tiles for a batch on each thread. All threads then take each stage together, with one
     * set of matrices for all tiles and slabs in the shared scratch. */
    bool in_stages;
    bool looks_ahead;                  /* the tensors are too large for the cache */
    bool balanced;                     /* the matrices may take a format that balances them */
    int64_t input_pitch, output_pitch; /* from one point's matrix to the next */
    /* In a worker's scratch, or with `in_stages` in the shared one. */
    size_t inputs_at, outputs_at, suspects_at, counts_at;
    size_t fallback_at, guard_at, activated_at; /* always in a worker's */
} winograd_plan;

typedef struct winograd_weights {
    const float *importance; /* of each input channel, for the guard */
    gemm_b *matrices;        /* [groups, slabs, points] */
    const float *taps;       /* instead, for the lean product: each group's weights */
} winograd_weights;

/* Of a transformed tile. */
static inline int64_t winograd_channels(const conv_layer *l, const winograd_plan *p) {
    return p->planes.size * l->inputs;
}

/* The output channels of a slab, within their group. */
static inline interval winograd_slab(const conv_layer *l, int64_t slab) {
    int64_t slabs = ((const winograd_plan *)l->plan)->slabs, unit = WINOGRAD_LEAST_CHANNELS;
    interval units = share_of(ceil_div(l->outputs, unit), slabs, slab);
    return (interval){units.begin * unit, min_i64(units.end * unit, l->outputs)};
}

/* The floats of one group's lean weights, up to an output that starts a slab or ends the last. */
static inline int64_t winograd_lean_floats(const conv_layer *l, int64_t outputs) {
    return round_up(outputs, WINOGRAD_LEAST_CHANNELS) * l->inputs * 9;
}

/* In vector multiply-adds, for one group. Winograd's is infinite unless it is the one to use. */
double conv_direct_cost(const conv_layer *l);
double conv_winograd_cost(const conv_layer *l);

/* Whether the algorithm keeps all that plain arithmetic would, on these constant weights. */
status winograd_suits_weights(const view *weights, bool *suits);

void winograd_run(const conv_job *job, thread_pool *pool);
