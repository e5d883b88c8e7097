/* The windows of a convolution as the rows of a matrix, read where they lie.
 *
 * The outputs are cut into blocks: whole images, or bands of the first spatial axis. A block whose
 * windows meet padding, or whose channels are not contiguous, first stages its inputs in the cache,
 * channels last and with the padding around them. */
#pragma once

#include "cpu/conv/layer.h"

typedef struct window_blocks {
    int64_t image_parts; /* of the batch */
    int64_t bands;       /* of each image; 1 unless each part is one image */
    /* Where each piece of a worker's scratch starts, after the caller's own. */
    size_t rows_at, segments_at, staged_at;
} window_blocks;

/* Some images, and the same band of the first spatial axis in each. */
typedef struct window_block {
    interval images, band;
} window_block;

/* The pixels that one image's windows cover, padding included. */
double windows_padded_pixels(const conv_layer *l);
bool windows_need_staging(const conv_layer *l);

/* Cuts the outputs into a multiple of `parts` blocks, and gives the most outputs of one. */
int64_t windows_plan(const conv_layer *l, int64_t parts, window_blocks *blocks);

/* Sets the layer's worker_bytes, of which the first `own_bytes` are the caller's. */
void windows_plan_scratch(conv_layer *l, size_t own_bytes, window_blocks *blocks);

window_block windows_block_at(const conv_layer *l, const window_blocks *blocks, int64_t index);

/* The block's first output, numbered through the batch, and how many it has. */
int64_t windows_first_pixel(const conv_layer *l, window_block block);
int64_t windows_pixels(const conv_layer *l, window_block block);

/* The first group's windows. */
gemm_a windows_of(const conv_job *job, const window_blocks *blocks, window_block block,
                  char *scratch);

/* All windows of a layer that needs no staging, but for their data: that starts `*start` elements
 * into x. `lists` has room for a number for each output and for each tap. */
gemm_a windows_of_all(const conv_layer *l, int64_t *lists, int64_t *start);
