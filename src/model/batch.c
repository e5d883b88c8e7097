/* Stepping many states at once. */
#include <string.h>

#include "base/watch.h"
#include "graph/evaluate.h"
#include "model/state_internal.h"
#include "passes/batch.h"

enum {
    /* Enough rows to fill the matrix tiles, and few enough for the activations to stay in cache. */
    STATES_PER_RUN = 96,
    LARGEST_SHARED_BYTES = 256,
};

/* Where the states' inputs are joined: the first axis of free size. */
static int batch_axis(const sprat_port *p) {
    for (int axis = 0; axis < p->rank; axis++) {
        if (p->shape[axis] < 0) {
            return axis;
        }
    }
    return AXIS_NONE;
}

static bool inputs_agree(const sprat_port *p, const view *a, const view *b) {
    if (dtype_is_container(a->type) || !view_same_shape(a, b)) {
        return false;
    }
    /* One without a batch axis, such as a sample rate, becomes a constant. */
    return batch_axis(p) != AXIS_NONE ||
           (a->type != SPRAT_STRING && view_bytes(a) <= LARGEST_SHARED_BYTES && view_is_dense(a) &&
            view_is_dense(b) && memcmp(a->data, b->data, view_bytes(a)) == 0);
}

/* The size of each state's own batch; 0 if the states cannot run as one. */
static int64_t items_per_state(sprat_state *const *states, size_t count) {
    const sprat_model *m = states[0]->model;
    int64_t items = 0;
    for (size_t i = 0; i < m->input_count; i++) {
        const view *first = &states[0]->inputs[i];
        for (size_t other = 1; other < count; other++) {
            if (!inputs_agree(&m->inputs[i], first, &states[other]->inputs[i])) {
                return 0;
            }
        }
        int axis = batch_axis(&m->inputs[i]);
        if (axis != AXIS_NONE &&
            (view_count(first) == 0 || (items && items != first->shape[axis]))) {
            return 0;
        }
        items = axis == AXIS_NONE ? items : first->shape[axis];
    }
    /* A carried tensor that grows would need a new batched graph at every step. */
    for (size_t i = 0; i < states[0]->link_count; i++) {
        items = states[0]->links[i].carry.kind == CARRY_REPLACED ? items : 0;
    }
    return items;
}

/* Gives no model, and no error, if the graph does not batch. */
static status make_batched(const sprat_model *m, void *context, bool kept, sprat_model **result) {
    const view *inputs = context;
    if (!kept) {
        return SPRAT_OK;
    }
    int *axes = mem_calloc(m->input_count, sizeof *axes);
    for (size_t i = 0; axes && i < m->input_count; i++) {
        axes[i] = batch_axis(&m->inputs[i]);
    }
    graph *source = NULL, *batched = NULL;
    status made = axes ? model_graph(m, SPRAT_STAGE_SOURCE, false, &source) : fail_memory();
    free_inputs like = {.views = inputs, .batch_axes = axes};
    made = made == SPRAT_OK ? batch_graph(source, &like, &batched) : made;
    made = made == SPRAT_OK && batched ? model_from_graph(batched, settings_of(m), result) : made;
    graph_free(source);
    mem_free(axes);
    return made == SPRAT_OK || made == SPRAT_ERROR_MEMORY ? made : watch_status();
}

static status find_batched(const sprat_state *first, sprat_model **batched) {
    sprat_model *m = first->model;
    text key = {0};
    text_format(&key, "batch");
    for (size_t i = 0; i < m->input_count; i++) {
        const view *v = &first->inputs[i];
        text_append(&key, (const char *)&v->rank, sizeof v->rank);
        text_append(&key, (const char *)v->shape, (size_t)v->rank * sizeof(int64_t));
        text_append(&key, v->data, batch_axis(&m->inputs[i]) == AXIS_NONE ? view_bytes(v) : 0);
    }
    status found = model_derivative(m, &key, make_batched, first->inputs, batched);
    text_free(&key);
    return found;
}

typedef struct batch_run {
    sink sink;
    sprat_model *model; /* the batched one */
    int64_t items;
    view *views;     /* its inputs, then its outputs */
    buffer *buffers; /* likewise */
    arena heap;
} batch_run;

static status hold(batch_run *run, size_t index, view *v) {
    TRY(buffer_reserve(&run->buffers[index], view_bytes(v), 0));
    v->data = run->buffers[index].data;
    run->views[index] = *v;
    return SPRAT_OK;
}

static status provide_batched(sink *self, int index, view *output) {
    batch_run *run = (batch_run *)self;
    return hold(run, run->model->input_count + (size_t)index, output);
}

static status gather(batch_run *run, sprat_state *const *states, size_t count) {
    const sprat_model *m = states[0]->model;
    for (size_t i = 0, index = 0; i < m->input_count; i++) {
        int axis = batch_axis(&m->inputs[i]);
        if (axis == AXIS_NONE) {
            continue;
        }
        view whole = states[0]->inputs[i];
        whole.shape[axis] *= (int64_t)count;
        view_set_order(&whole, NULL);
        TRY(hold(run, index++, &whole));
        for (size_t s = 0; s < count; s++) {
            view part = view_slice(&whole, axis, (int64_t)s * run->items, run->items);
            view_copy(&part, &states[s]->inputs[i], NULL);
        }
    }
    return SPRAT_OK;
}

static status scatter(const batch_run *run, sprat_state *state, int64_t position) {
    for (size_t i = 0; i < run->model->output_count; i++) {
        const view *whole = &run->views[run->model->input_count + i];
        int axis = batch_axis(&run->model->outputs[i]);
        view part =
            axis == AXIS_NONE ? *whole : view_slice(whole, axis, position * run->items, run->items);
        view target = view_dense(part.type, part.rank, part.shape, NULL);
        TRY(state->sink.provide(&state->sink, (int)i, &target));
        view_copy(&target, &part, NULL);
    }
    return state_seal(state);
}

static status run_in_groups(batch_run *run, sprat_state *const *states, size_t count,
                            const sprat_run_options *options) {
    int64_t most = (int64_t)STATES_PER_RUN * pool_threads(settings_of(run->model)->pool);
    int64_t group = ceil_div((int64_t)count, ceil_div((int64_t)count, most));
    for (int64_t start = 0; start < (int64_t)count; start += group) {
        int64_t size = min_i64(group, (int64_t)count - start);
        TRY(gather(run, states + start, (size_t)size));
        TRY(model_run_views(run->model, run->views, &run->sink, &run->heap, options));
        for (int64_t s = 0; s < size; s++) {
            TRY(scatter(run, states[start + s], s));
        }
    }
    return SPRAT_OK;
}

static status run_batched(sprat_model *batched, int64_t items, sprat_state *const *states,
                          size_t count, const sprat_run_options *options) {
    size_t ports = batched->input_count + batched->output_count;
    batch_run run = {.sink = {provide_batched}, .model = batched, .items = items};
    run.views = arena_new(&run.heap, view, ports);
    run.buffers = arena_new(&run.heap, buffer, ports);
    status result =
        run.views && run.buffers ? run_in_groups(&run, states, count, options) : fail_memory();
    for (size_t i = 0; run.buffers && i < ports; i++) {
        buffer_free(&run.buffers[i]);
    }
    arena_free(&run.heap);
    return result;
}

static status run_begun(sprat_state *const *states, size_t count,
                        const sprat_run_options *options) {
    int64_t items = count > 1 ? items_per_state(states, count) : 0;
    sprat_model *batched = NULL;
    TRY(items > 0 ? find_batched(states[0], &batched) : SPRAT_OK);
    if (batched) {
        status result = run_batched(batched, items, states, count, options);
        model_free(batched);
        return result;
    }
    for (size_t s = 0; s < count; s++) {
        status result = state_execute(states[s], options);
        result = result == SPRAT_OK ? state_seal(states[s]) : result;
        if (result != SPRAT_OK) {
            return fail_within(result, "state %zu", s);
        }
    }
    return SPRAT_OK;
}

status states_run(sprat_state *const *states, size_t count, const sprat_tensor *inputs,
                  sprat_tensor *outputs, const sprat_run_options *options) {
    status result = SPRAT_OK;
    size_t begun = 0;
    for (; begun < count && result == SPRAT_OK; begun++) {
        sprat_state *state = states[begun];
        const sprat_model *m = state->model;
        if (m != states[0]->model || state->running) {
            result =
                fail(SPRAT_ERROR_ARGUMENT, "state %zu %s", begun,
                     state->running ? "is listed twice" : "is of another model than the first");
            break;
        }
        result = state_begin(state, inputs + begun * m->input_count,
                             outputs + begun * m->output_count, options->hand_over);
        result = result == SPRAT_OK ? result : fail_within(result, "state %zu", begun);
    }
    result = result == SPRAT_OK ? run_begun(states, count, options) : result;
    for (size_t s = 0; s < begun; s++) {
        state_end(states[s], result == SPRAT_OK);
    }
    return result;
}
