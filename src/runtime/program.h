/* A program is a graph cut into segments, each of whose shapes follow from its inputs' shapes and
 * from the elements of a few small inputs. It never changes, so every state shares it. */
#pragma once

#include "graph/graph.h"

enum { NO_INDEX = -1 };

/* A value that enters or leaves a segment. The graph's inputs come first. */
typedef struct boundary_value {
    const value *value;
    int output; /* the graph output that holds it, or NO_INDEX */
    int slot;   /* else, which of a state's buffers does; NO_INDEX for the graph's inputs */
} boundary_value;

typedef struct segment_input {
    int boundary;
    bool keyed; /* a plan holds only for the elements that it was made for */
} segment_input;

typedef enum node_role {
    ROLE_RUN,        /* in the run, unless planning happens to know its inputs */
    ROLE_PLAN,       /* while planning, because a shape depends on it */
    ROLE_SHAPE_ONLY, /* never: nothing reads more than its shapes */
} node_role;

typedef struct segment_node {
    const node *node;
    node_role role;
} segment_node;

typedef struct segment {
    segment_node *nodes;
    int node_count;
    LIST(segment_input) inputs;
    LIST(int) outputs; /* boundaries; for a dynamic segment, its node's outputs in order */
    bool dynamic;      /* it is one OP_DYNAMIC node */
    struct program *bodies[MAX_BODIES];
} segment;

typedef struct program {
    const graph *graph; /* borrowed */
    arena arena;
    LIST(segment) segments;
    LIST(boundary_value) boundaries;
    int slot_count;
    int *output_boundaries; /* for each output of the graph; NO_INDEX if it is a constant */
} program;

status program_create(const graph *g, program **result);
void program_free(program *p);

/* Whether a plan may compute the node's outputs ahead of the run. Never strings or items: a loop
 * may carry what points to them past the end of that plan. */
bool node_can_be_planned(const backend *device, const node *n);
