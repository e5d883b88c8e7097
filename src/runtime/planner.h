/* A plan in the making. planner.c walks the nodes; placement.c decides where their values lie. */
#pragma once

#include "runtime/storage.h"

/* Where a value, or a copy of it in another layout, lies. */
typedef struct placed {
    view view;        /* with `data` if its elements are known */
    storage *storage; /* else what holds them, in the back end's memory or the caller's */
    int64_t offset;   /* in bytes */
    struct placed *next_copy;
} placed;

/* What the views of a call refer to. */
typedef struct draft {
    call call;
    placed **inputs, **outputs;
    struct draft *next;
} draft;

typedef struct planner {
    plan *plan;
    arena *work;
    buffer *facts, *views; /* of the node at hand */
    placed **by_id;
    storage_map storages;
    draft *first, *last;
    int threads;
    graph_target target;
} planner;

/* NULL if memory runs out. */
placed *planner_place(planner *p, const view *v, storage *s, int64_t offset);

/* Gives each input of an arranged step the strides that it asked for, adding copies as needed. */
status planner_settle_inputs(planner *p, draft *d);

/* Appends a call whose inputs are settled, and makes room for its outputs. */
status planner_append(planner *p, draft *d);

/* Has a value end up in a boundary value with the strides of `target`, by being computed there if
 * it can be. */
status planner_export(planner *p, const node *producer, placed *source, const view *target,
                      int boundary_index);

/* Prepares the steps, once their strides are final, and lays out the memory. */
status planner_finish(planner *p);
