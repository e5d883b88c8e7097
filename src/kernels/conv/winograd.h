/* The transforms of Winograd's minimal filtering, F(m, r): m outputs of a filter with r taps from
 * m + r - 1 products, on one axis or on two. A vector runs across the channels.
 *
 * The polynomials are evaluated at pairs of opposite points, at infinity, and at zero if that is
 * still one short. Pitches, steps and offsets count floats. */
#pragma once

#include "kernels/dispatch.h"
#include "kernels/window.h"

enum { WINOGRAD_LEAST_CHANNELS = 16 }; /* the transforms work on whole vectors */

typedef enum winograd_scheme {
    WINOGRAD_2X2_3X3,
    WINOGRAD_4X4_3X3,
    WINOGRAD_2X2_5X5,
    WINOGRAD_4_3,
    WINOGRAD_4_4,
    WINOGRAD_4_5,
    WINOGRAD_SCHEMES,
} winograd_scheme;

typedef struct winograd_shape {
    int outputs, taps, points; /* along a row */
    bool square;               /* a column has as many; else one */
} winograd_shape;

static inline winograd_shape winograd_shape_of(winograd_scheme scheme) {
    static const winograd_shape shapes[] = {
        [WINOGRAD_2X2_3X3] = {.outputs = 2, .taps = 3, .points = 4, .square = true},
        [WINOGRAD_4X4_3X3] = {.outputs = 4, .taps = 3, .points = 6, .square = true},
        [WINOGRAD_2X2_5X5] = {.outputs = 2, .taps = 5, .points = 6, .square = true},
        [WINOGRAD_4_3] = {.outputs = 4, .taps = 3, .points = 6, .square = false},
        [WINOGRAD_4_4] = {.outputs = 4, .taps = 4, .points = 7, .square = false},
        [WINOGRAD_4_5] = {.outputs = 4, .taps = 5, .points = 8, .square = false},
    };
    return shapes[scheme];
}

/* The pixels under a row of tiles: (row, column) is at `start + row * row_step + column *
 * column_step`. Only those in `rows` and `columns` exist. */
typedef struct winograd_strip {
    int64_t start, row_step, column_step;
    interval rows, columns;
    /* Of a volume's inputs, for the guard: the window's planes that exist. The first is at `start`.
     */
    interval planes;
    int64_t plane_step;
} winograd_strip;

/* Transformed tiles: data[point * point_pitch + tile * tile_pitch + channel]. */
typedef struct winograd_tiles {
    float *data;
    int64_t point_pitch, tile_pitch;
    int64_t count, channels;
} winograd_tiles;

/* y = clamp(result + bias + residual), where the last two may be NULL. */
typedef struct winograd_output {
    float *y;
    const float *bias, *residual;
    winograd_strip y_strip, residual_strip;
    float low, high;
} winograd_output;

/* Finds the outputs of a strip that the transforms would not compute accurately: those of a tile
 * whose inputs are not finite, or have far more energy than the output's own window. */
typedef struct winograd_guard {
    winograd_shape shape;
    const float *x;
    winograd_strip inputs;
    const float *importance; /* of each channel's energy */
    int64_t channels;
    int64_t taps, reach;   /* along a row: of one window, and the inputs that one tile depends on */
    int64_t rows, columns; /* of outputs */
    float *scratch;        /* winograd_guard_floats() */
} winograd_guard;

static inline int64_t winograd_guard_pitch(int64_t columns, int64_t reach) {
    return round_up(columns + reach, 16) + 32;
}

static inline int64_t winograd_guard_floats(int64_t columns, int64_t reach) {
    return 12 * winograd_guard_pitch(columns, reach);
}

/* On a small map, reading weights that F(4x4, 3x3) has made four times larger takes longer than the
 * products. The lean product reads the nine taps instead, and transforms them in registers. */
enum { LEAN_TILES = 4, LEAN_CHANNELS = 16, LEAN_POINTS = 36 };

typedef struct winograd_lean {
    const float *weights; /* [outputs / lanes, channels, 9, lanes], padded with zeros */
    const float *inputs;  /* [channels / LEAN_CHANNELS, tiles, LEAN_POINTS, LEAN_CHANNELS] */
    int64_t channels;     /* a multiple of LEAN_CHANNELS */
    winograd_tiles to;    /* with a multiple of LEAN_TILES, and room for whole vectors */
} winograd_lean;

typedef struct winograd_kernels {
    void (*lean)(const winograd_lean *product); /* NULL with too few registers */
    /* In place: the taps lie in the first matrices, `pitch` apart, and the points fill them all.
     * `count` is a multiple of the vector size. */
    void (*weights)(winograd_scheme scheme, float *matrices, int64_t pitch, int64_t count);
    void (*input)(winograd_scheme scheme, const float *x, const winograd_strip *strip,
                  const winograd_tiles *to);
    void (*output)(winograd_scheme scheme, const winograd_tiles *from, const winograd_output *to);
    /* Lists them as row * columns + column, and returns their count. */
    int64_t (*suspects)(const winograd_guard *guard, int64_t *list);
} winograd_kernels;
DECLARE_KERNELS(winograd_kernels);
