/* A plan is one segment for one set of input shapes: a flat list of calls over one arena. */
#pragma once

#include "runtime/program.h"

typedef struct call {
    status (*run)(const step *s, const run_context *c);
    step step;
    int64_t work; /* what the watch is told, on top of what the operator tells it */
    bool is_copy; /* a change of layout for step.node, rather than that node itself */
    bool flushes_denormals;
} call;

/* A pointer in a step that has to be set once its memory is known. */
typedef struct relocation {
    void **pointer;
    int boundary; /* unused for the arena */
    int64_t offset;
} relocation;

typedef struct plan {
    struct plan *next; /* in its segment's cache */
    arena memory;
    view *inputs;  /* what it was made for; `data` is a copy of a keyed input's elements */
    view *outputs; /* their shapes; NULL for a dynamic segment */
    call *calls;
    int call_count;

    size_t arena_bytes;
    const void *bound_arena;
    relocation *in_arena, *in_boundaries;
    int in_arena_count, in_boundaries_count;
} plan;

/* What planning keeps between plans, so that making one rarely allocates. Starts as {0}. */
typedef struct plan_workspace {
    arena work;
    buffer by_id, facts, views;
} plan_workspace;

void plan_workspace_free(plan_workspace *w);

/* What every plan of one executor is made for. */
typedef struct plan_request {
    const program *program;
    int threads;
    const int *const *output_orders; /* see executor_create() */
} plan_request;

/* `boundaries` has a view for each of the program's boundary values, set for the segment's inputs.
 */
status plan_create(const plan_request *request, const segment *s, const view *boundaries,
                   plan_workspace *w, plan **result);
void plan_free(plan *p);

bool plan_fits(const plan *p, const segment *s, const view *boundaries);

/* Points the steps at an arena of `arena_bytes`, and at the segment's inputs and outputs. */
void plan_bind(plan *p, void *arena_base, const view *boundaries);

/* 0 if the operator does not say. */
int64_t step_multiply_adds(const step *s);

/* Adds the node, the operator and the shapes to the message of a step that failed. */
status fail_at_step(const step *s, status code);
