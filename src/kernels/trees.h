/* The loops of the tree engine. ops/ml/forest.h explains keys, ranks, walks and scans. */
#pragma once

#include "kernels/dispatch.h"

#define NAN_KEY UINT32_MAX
#define ZERO_KEY 0x80000000U

enum {
    SCAN_ROWS = 512,    /* the most in one scan, and the length of each column of ranks */
    SCAN_STATES = 256,  /* a state is a byte */
    TABLE_PADDING = 32, /* a table of weights is a multiple of this long */
    ROW_PADDING = 16,   /* and a row of sums or keys of this */
    WALK_GROUP = 8,     /* lanes that step together */
};

/* Goes to node next + 1 if the column's key is one of the `count` from `low` on, else to `next`.
 * A leaf has a count of 0, is its own `next`, and holds its payload in `low`. */
typedef struct walk_node {
    uint32_t low, count, column, next;
} walk_node;

/* One row on its way through one tree. */
typedef struct walk_lane {
    uint32_t node;
    uint32_t keys;   /* where the row's keys start */
    uint32_t result; /* where the payload goes */
} walk_lane;

/* Moves the rows that are in `state`, and whose rank is from `low` to low + span, to `target`.
 * Each of those four is a byte, repeated, so that a plain load broadcasts it. */
typedef struct scan_step {
    uint32_t ranks; /* where the column starts */
    uint32_t state, low, span, target;
} scan_step;

typedef struct tree_kernels {
    int scan_width; /* the rows that one instruction of a scan serves */

    /* Turns the bits of floats into their keys, in place, in whole multiples of ROW_PADDING. */
    void (*keys_of_floats)(uint32_t *bits, int64_t count);

    /* Takes every lane to its leaf, and stores the leaf's payload. It looks for the ones that have
     * arrived after `steps`, and often from then on. `lanes` has room for WALK_GROUP more. */
    void (*walk)(const walk_node *nodes, const uint32_t *keys, walk_lane *lanes, int64_t count,
                 int steps, uint32_t *payloads);

    /* Counts the cuts at or below each key. `cuts` holds a search tree: the root at 1, and the
     * children of i at 2i and 2i + 1. These three may handle more than `rows`, up to SCAN_ROWS. */
    void (*rank)(const uint32_t cuts[SCAN_STATES], int levels, const uint32_t *keys, int64_t rows,
                 uint8_t *ranks);
    /* Applies the steps to rows that start in state 0. */
    void (*scan)(const scan_step *steps, int64_t count, const uint8_t *ranks, int64_t rows,
                 uint8_t *states);
    /* sums[i] += weights[states[i]], where the weights are the bits of `count` floats. */
    void (*add_states)(const uint32_t *weights, int count, const uint8_t *states, int64_t rows,
                       float *sums);

    /* Adds the `width` weights from starts[i] on to row i of the sums. */
    void (*add_rows)(const float *weights, int64_t width, const uint32_t *starts, int64_t rows,
                     float *sums);
} tree_kernels;

DECLARE_KERNELS(tree_kernels);
