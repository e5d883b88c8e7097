/* The two passes of a separable resize: blending whole rows, and filtering along each row. */
#pragma once

#include "kernels/dispatch.h"

/* Signed bytes are read with 128 added and written with it taken off, which a weighted mean keeps.
 * Bytes are written rounded, ties to even, and saturated. */
typedef enum sample_format { SAMPLES_F32, SAMPLES_U8, SAMPLES_I8 } sample_format;

/* A result this close to a whole number has missed it by rounding errors, and is not cut. */
#define RESIZE_TRUNCATION_SLACK 0x1p-13F

typedef struct sample_rows {
    void *data;
    int64_t pitch; /* in samples */
    sample_format format;
    bool truncates; /* bytes are written cut towards zero, not rounded */
} sample_rows;

/* Output row y is the sum, over t below `taps`, of weights[y * taps + t] times source row
 * (starts[y] + t - origin) & mask. The mask makes a ring of the source; -1 does not. */
typedef struct row_blend {
    const int64_t *starts;
    const float *weights;
    int64_t taps, origin, mask;
    int64_t new_rows; /* about how many rows each output reads first, from memory; to prefetch */
} row_blend;

/* Up to a vector of neighbouring outputs, whose first taps all lie in one window of the source. */
typedef struct lane_block {
    int64_t from, to; /* where in their rows the window and the outputs start */
} lane_block;

/* A filter along rows whose pixels are shorter than a vector. It reads up to RESIZE_OVERREAD floats
 * past the last that it needs. */
typedef struct lane_filter {
    const lane_block *blocks; /* in rising order of `to` */
    const int32_t *indices;   /* [blocks][lanes], into the window */
    const float *weights;     /* [blocks][taps][lanes] */
    int64_t block_count;
    int64_t taps, tap_step; /* the window moves on by `tap_step` for each tap */
    int64_t width;          /* of an output row */
    bool held;              /* the window holds every tap, so the indices move instead */
    bool wide;              /* the window is two vectors long, not one */
} lane_filter;

enum {
    RESIZE_OVERREAD = 32,
    RESIZE_ROW_GROUP = 4, /* `filter` is fastest on a multiple of this many rows */
};

typedef struct resize_kernels {
    int lanes;
    bool wide_is_free; /* a look-up in two vectors costs no more than in one */
    /* At least one side is SAMPLES_F32, for both of these. */
    void (*blend)(const sample_rows *to, const sample_rows *from, const row_blend *blend,
                  int64_t rows, int64_t width);
    void (*convert)(const sample_rows *to, const sample_rows *from, int64_t rows, int64_t width);
    void (*filter)(const sample_rows *to, const sample_rows *from, const lane_filter *filter,
                   int64_t rows);
    /* Copies the bits of each output's first tap. Row y comes from row sources[y]; NULL: from y. */
    void (*pick)(const sample_rows *to, const sample_rows *from, const lane_filter *filter,
                 const int64_t *sources, int64_t rows);
} resize_kernels;
DECLARE_KERNELS(resize_kernels);
