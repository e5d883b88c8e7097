/* The forms in which trees run. Neither takes a branch that depends on the data.
 *
 * Each feature becomes a key: an unsigned number in the feature's order, with NaN as the largest.
 * Every kind of test is then one or more of "is the key in this range", exactly.
 *
 * A walk follows such nodes, for many pairs of a row and a tree at once. It suits any tree.
 *
 * A scan suits small trees and many rows. It narrows each key to a byte, its rank among the ends of
 * the feature's ranges, and then applies every test of a tree to whole vectors of rows. */
#pragma once

#include "kernels/trees.h"
#include "ops/ml/trees.h"

typedef enum vote_layout {
    /* Both of these sum f32 weights. */
    VOTES_SINGLE, /* the leaves of a tree all vote for one target; a payload is the weight's bits */
    VOTES_DENSE,  /* each leaf votes for every target, in order; a payload is its first vote */
    VOTES_ANY,    /* a payload is the leaf's number */
} vote_layout;

typedef struct forest {
    tensor *tables[TREES_INPUTS]; /* held by every node that finds this forest */
    arena memory;
    int64_t trees, node_count;
    walk_node *nodes; /* the roots, then a pair of children for each test */
    int steps;        /* about the depth at which most rows are done */
    vote_layout votes;
    int32_t *tree_targets; /* for VOTES_SINGLE */

    /* The features that some test reads, in rising order. There is at least one. */
    int32_t *features;
    int64_t columns;
    int64_t least_features; /* that a row must have */

    /* For f64 input, whose key is its place among these: all thresholds as ordinals, sorted. */
    int64_t *thresholds;
    int64_t threshold_count;
} forest;

/* Checks the node's tables, and gives their form. It is built once. */
status forest_of(const node *n, const forest **result);

uint32_t key_of_double(const forest *f, double x);

typedef struct scan_column {
    int32_t feature;
    int levels;
    uint32_t cuts[SCAN_STATES];
} scan_column;

typedef struct scan_tree {
    size_t first_step, first_payload; /* a payload for each state */
    int steps, states;
} scan_tree;

typedef struct forest_scan {
    LIST(scan_tree) trees;
    LIST(scan_column) columns; /* a feature with many thresholds has several, side by side */
    LIST(scan_step) steps;
    LIST(uint32_t) payloads;
} forest_scan;

/* Gives NULL if a tree is too large to scan. It is built once. */
status forest_scan_of(const forest *f, const forest_scan **result);
