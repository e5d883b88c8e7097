#include "runtime/executor.h"

#include "base/cpu.h"
#include "base/os/clock.h"
#include "base/os/stack.h"
#include "base/watch.h"
#include "graph/evaluate.h"
#include "kernels/tally.h"
#include "runtime/plan.h"

enum { PLANS_PER_SEGMENT = 32 };

typedef struct segment_state {
    plan *plans; /* the most recently used first */
    executor *bodies[MAX_BODIES];
    buffer *buffers;
    size_t buffer_count;
} segment_state;

struct executor {
    const program *program;
    const backend *backend;
    thread_pool *pool;
    const int *const *output_orders;
    arena memory;
    view *boundaries;
    buffer *slots;
    segment_state *segments;
    buffer arena;
    plan_workspace workspace;
};

/* One segment's run, which its operators reach through the first two members. */
typedef struct segment_run {
    run_context context;
    sink dynamic_outputs;
    executor *executor;
    const run_request *request;
    const segment *segment;
    segment_state *state;
} segment_run;

status executor_create(const program *p, thread_pool *pool, const int *const *output_orders,
                       executor **result) {
    *result = NULL;
    executor *e = mem_calloc(1, sizeof *e);
    if (!e) {
        return fail_memory();
    }
    *e = (executor){.program = p,
                    .backend = p->graph->target.backend,
                    .pool = pool,
                    .output_orders = output_orders};
    e->boundaries = arena_new(&e->memory, view, p->boundaries.count);
    e->slots = arena_new(&e->memory, buffer, p->slot_count);
    e->segments = arena_new(&e->memory, segment_state, p->segments.count);
    if (!e->boundaries || !e->slots || !e->segments) {
        executor_free(e);
        return fail_memory();
    }
    *result = e;
    return SPRAT_OK;
}

static void free_segment_state(segment_state *s) {
    for (plan *p = s->plans, *next = NULL; p; p = next) {
        next = p->next;
        plan_free(p);
    }
    for (int i = 0; i < MAX_BODIES; i++) {
        executor_free(s->bodies[i]);
    }
    for (size_t i = 0; i < s->buffer_count; i++) {
        buffer_free(&s->buffers[i]);
    }
}

void executor_free(executor *e) {
    if (!e) {
        return;
    }
    for (size_t i = 0; e->segments && i < e->program->segments.count; i++) {
        free_segment_state(&e->segments[i]);
    }
    for (int i = 0; e->slots && i < e->program->slot_count; i++) {
        e->backend->release(&e->slots[i]);
    }
    e->backend->release(&e->arena);
    plan_workspace_free(&e->workspace);
    arena_free(&e->memory);
    mem_free(e);
}

static status provide_boundary(const segment_run *a, int index, const view *shape) {
    const boundary_value *x = &a->executor->program->boundaries.items[index];
    view *v = &a->executor->boundaries[index];
    *v = *shape;
    if (x->output != NO_INDEX) {
        return a->request->outputs->provide(a->request->outputs, x->output, v);
    }
    buffer *slot = &a->executor->slots[x->slot];
    TRY(a->executor->backend->reserve(slot, view_bytes(v)));
    v->data = slot->data;
    return SPRAT_OK;
}

static status provide_dynamic(sink *self, int index, view *output) {
    const segment_run *a = (segment_run *)((char *)self - offsetof(segment_run, dynamic_outputs));
    int boundary_index = a->segment->outputs.items[index];
    TRY(provide_boundary(a, boundary_index, output));
    output->data = a->executor->boundaries[boundary_index].data;
    return SPRAT_OK;
}

static status run_body(const run_context *self, int body, const view *inputs, sink *outputs) {
    const segment_run *a = (const segment_run *)self;
    executor **inner = &a->state->bodies[body];
    if (stack_is_short(a->executor->program->graph->depth)) {
        return fail(SPRAT_ERROR_LIMIT, "subgraphs nest too deeply for this thread's stack");
    }
    if (!*inner) {
        TRY(executor_create(a->segment->bodies[body], self->pool, NULL, inner));
    }
    return executor_run(*inner, &(run_request){.inputs = inputs,
                                               .outputs = outputs,
                                               .heap = self->heap,
                                               .options = a->request->options});
}

static status node_buffers(const run_context *self, size_t count, buffer **buffers) {
    const segment_run *a = (const segment_run *)self;
    if (!a->state->buffers) {
        a->state->buffers = arena_new(&a->executor->memory, buffer, count);
        if (!a->state->buffers) {
            return fail_memory();
        }
        a->state->buffer_count = count;
    }
    *buffers = a->state->buffers;
    return SPRAT_OK;
}

/* Brings the plan for the current inputs to the front of the segment's cache. */
static status choose_plan(const segment_run *a) {
    executor *e = a->executor;
    plan **link = &a->state->plans;
    for (int age = 1; *link && !plan_fits(*link, a->segment, e->boundaries); age++) {
        if (age == PLANS_PER_SEGMENT) {
            plan_free(*link);
            *link = NULL;
        } else {
            link = &(*link)->next;
        }
    }
    plan *chosen = *link;
    if (chosen) {
        *link = chosen->next;
    } else {
        plan_request request = {.program = e->program,
                                .threads = pool_threads(e->pool),
                                .output_orders = e->output_orders};
        TRY(plan_create(&request, a->segment, e->boundaries, &e->workspace, &chosen));
    }
    chosen->next = a->state->plans;
    a->state->plans = chosen;
    return SPRAT_OK;
}

static void report(const sprat_run_options *options, const sprat_timing *timing) {
    watch *paused = watch_pause();
    options->profile(options->context, timing);
    watch_resume(paused);
}

static status run_profiled(const call *c, const run_context *context,
                           const sprat_run_options *options) {
    const node *n = c->step.node;
    /* The steps of a subgraph report themselves. */
    if (n->bodies[0] && !c->is_copy) {
        return c->run(&c->step, context);
    }
    int64_t fallbacks = tallied_fallbacks();
    double start = clock_seconds();
    TRY(c->run(&c->step, context));
    TRY(watch_status());
    sprat_timing timing = {.node = n->name ? n->name : "",
                           .op = c->is_copy ? "copy" : n->op->name,
                           .seconds = clock_seconds() - start};
    timing.recomputed = tallied_fallbacks() - fallbacks;
    timing.multiply_adds = c->is_copy ? 0 : step_multiply_adds(&c->step);
    for (int i = 0; i < c->step.input_count + c->step.output_count; i++) {
        timing.bytes += (int64_t)view_bytes(&c->step.in[i]);
    }
    report(options, &timing);
    return SPRAT_OK;
}

static status run_call(const segment_run *a, const call *c, watch *w) {
    const sprat_run_options *options = a->request->options;
    TRY(watch_is_due(w) ? watch_poll() : SPRAT_OK);
    status result = options && options->profile ? run_profiled(c, &a->context, options)
                                                : c->run(&c->step, &a->context);
    /* A cancelled step may fail because its data is incomplete, so report the cancellation. */
    result = watch_stopped_after(w, c->work) ? watch_status() : result;
    return result == SPRAT_OK ? SPRAT_OK : fail_at_step(&c->step, result);
}

static status run_calls(const segment_run *a, const plan *p) {
    watch *w = watch_current();
    status result = SPRAT_OK;
    bool flushing = false;
    for (const call *c = p->calls; c < p->calls + p->call_count && result == SPRAT_OK; c++) {
        if (c->flushes_denormals != flushing) {
            flushing = c->flushes_denormals;
            set_flushes_denormals(flushing);
        }
        result = run_call(a, c, w);
    }
    if (flushing) {
        set_flushes_denormals(false);
    }
    return result;
}

static status run_segment(const segment_run *a) {
    executor *e = a->executor;
    TRY(choose_plan(a));
    plan *p = a->state->plans;
    for (size_t i = 0; p->outputs && i < a->segment->outputs.count; i++) {
        TRY(provide_boundary(a, a->segment->outputs.items[i], &p->outputs[i]));
    }
    if (p->in_arena_count > 0) {
        TRY(e->backend->reserve(&e->arena, p->arena_bytes));
    }
    plan_bind(p, e->arena.data, e->boundaries);
    return run_calls(a, p);
}

/* Outputs that no segment wrote: constants, inputs, and values that are exported twice. */
static status copy_other_outputs(const executor *e, const run_request *request) {
    const program *p = e->program;
    for (int i = 0; i < (int)p->graph->outputs.count; i++) {
        int index = p->output_boundaries[i];
        if (index != NO_INDEX && p->boundaries.items[index].output == i) {
            continue;
        }
        view source = index == NO_INDEX ? view_of_tensor(p->graph->outputs.items[i].value->constant)
                                        : e->boundaries[index];
        view target = view_dense(source.type, source.rank, source.shape, NULL);
        TRY(request->outputs->provide(request->outputs, i, &target));
        if (target.data == source.data && view_same_strides(&target, &source)) {
            continue;
        }
        bool profiled = request->options && request->options->profile;
        double start = profiled ? clock_seconds() : 0;
        view_copy(&target, &source, e->pool);
        if (profiled) {
            const char *name = p->graph->outputs.items[i].name;
            report(request->options, &(sprat_timing){.node = name ? name : "",
                                                     .op = "copy",
                                                     .seconds = clock_seconds() - start,
                                                     .bytes = 2 * (int64_t)view_bytes(&source)});
        }
    }
    return SPRAT_OK;
}

status executor_run(executor *e, const run_request *request) {
    const program *p = e->program;
    ASSERT(watch_current() != NULL);
    TRY(watch_poll());
    for (size_t i = 0; i < p->graph->inputs.count; i++) {
        e->boundaries[i] = request->inputs[i];
    }
    segment_run a = {.context = {.pool = e->pool,
                                 .heap = request->heap,
                                 .outputs = &a.dynamic_outputs,
                                 .run_body = run_body,
                                 .buffers = node_buffers},
                     .dynamic_outputs = {provide_dynamic},
                     .executor = e,
                     .request = request};
    for (size_t i = 0; i < p->segments.count; i++) {
        a.segment = &p->segments.items[i];
        a.state = &e->segments[i];
        TRY(run_segment(&a));
    }
    return copy_other_outputs(e, request);
}
