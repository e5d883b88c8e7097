/* Ensembles of decision trees. */
#pragma once

#include "graph/builder.h"

/* Scores x, which is f32 or f64 [..., features], as [..., targets] in the type of the weights.
 *
 * All other inputs are constants. In them a link is a row of the branches or, if it is negative,
 * leaf number -1 - link. Several links may lead to one place, but none in a circle. */
extern const op op_trees;
enum {
    TREES_X,
    TREES_ROOTS,      /* int32 [trees]: links */
    TREES_BRANCHES,   /* int32 [branches, 5]: each row is a tree_branch */
    TREES_THRESHOLDS, /* f32 or f64 [branches] */
    TREES_LEAVES,  /* int32 [leaves + 1]: leaf i casts the votes from leaves[i] to leaves[i + 1] */
    TREES_TARGETS, /* int32 [votes] */
    TREES_WEIGHTS, /* f32 or f64 [votes] */
    TREES_MEMBERS, /* optional f32 or f64 vector: the set of each TREE_MEMBER branch, then a NaN */
    TREES_INPUTS,
};

/* How a feature is compared with a threshold. It is exact, whatever their types. */
typedef enum tree_test {
    TREE_LESS_EQUAL,
    TREE_LESS,
    TREE_GREATER_EQUAL,
    TREE_GREATER,
    TREE_EQUAL,
    TREE_NOT_EQUAL,
    TREE_MEMBER,
} tree_test;

typedef struct tree_branch {
    int32_t feature;
    int32_t test;
    int32_t if_true, if_false; /* links */
    int32_t nan_is_true;       /* alone decides where a NaN goes, for TREE_NOT_EQUAL too */
} tree_branch;
enum { TREE_BRANCH_COLUMNS = sizeof(tree_branch) / sizeof(int32_t) };

/* Votes are combined in the trees' order. A target that gets none scores 0. */
typedef enum tree_aggregate { TREES_SUM, TREES_MIN, TREES_MAX } tree_aggregate;

typedef struct trees_attrs {
    int targets;
    tree_aggregate aggregate;
} trees_attrs;

/* An element of an f32 or f64 table. */
double tree_number(const tensor *table, int64_t index);
