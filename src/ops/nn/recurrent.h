/* Recurrent layers, for f32 and f64. */
#pragma once

#include "graph/builder.h"
#include "kernels/cell.h"

/* With D directions, G gates (in the order of kernels/cell.h) and H units. */
enum {
    RECURRENT_X,             /* [time, batch, features] */
    RECURRENT_INPUT_WEIGHTS, /* [D, G * H, features] */
    RECURRENT_STATE_WEIGHTS, /* [D, G * H, H] */
    RECURRENT_BIAS,          /* [D, 2 * G * H], for both products; optional, like the rest */
    RECURRENT_LENGTHS,       /* int32 [batch]: later steps give zeros and keep the state */
    RECURRENT_STATE,         /* [D, batch, H] */
    RECURRENT_MEMORY,        /* [D, batch, H], for an LSTM */
    RECURRENT_PEEPHOLES,     /* [D, 3 * H], for an LSTM */
    /* With int8 weights, the whole input and each step's state are rounded to uint8 by their range.
     * These are [D, 2 * G * H], like the bias. */
    RECURRENT_SCALES,
    RECURRENT_ZEROS, /* int32 */
    RECURRENT_INPUTS,
};

typedef enum recurrent_direction {
    RECURRENT_FORWARD,
    RECURRENT_REVERSE,
    RECURRENT_BIDIRECTIONAL,
} recurrent_direction;
extern const char *const recurrent_direction_names[];

/* (the inputs above) -> (y [time, D, batch, H], the last state, and an LSTM's last memory) */
extern const op op_recurrent;
enum { RECURRENT_OUT_Y, RECURRENT_OUT_STATE, RECURRENT_OUT_MEMORY };
typedef struct recurrent_attrs {
    cell_kind cell;
    recurrent_direction direction;
    /* CELL_FUNCTIONS for each direction. */
    cell_activation activations[2 * CELL_FUNCTIONS];
    float alphas[2 * CELL_FUNCTIONS], betas[2 * CELL_FUNCTIONS];
    float clip;
    bool coupled, linear_before_reset; /* see struct cell */
} recurrent_attrs;

static inline int recurrent_directions(const recurrent_attrs *attrs) {
    return attrs->direction == RECURRENT_BIDIRECTIONAL ? 2 : 1;
}

static inline int64_t recurrent_gate_count(const recurrent_attrs *attrs) {
    return attrs->cell == CELL_LSTM ? 4 : attrs->cell == CELL_GRU ? 3 : 1;
}

static inline int recurrent_output_count(const recurrent_attrs *attrs) {
    return attrs->cell == CELL_LSTM ? 3 : 2;
}
