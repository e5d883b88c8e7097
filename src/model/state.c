/* States, and running. */
#include "model/state_internal.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/masks.h"
#include "model/handover.h"

static void sort_addresses(sprat_state *state) {
    int64_t count = (int64_t)state->model->input_count;
    for (int64_t i = 0; i < count; i++) {
        state->addresses[i].key = (double)(uintptr_t)state->inputs[i].data;
        state->takes_containers |= dtype_is_container(state->inputs[i].type);
    }
    sort_by_key(state->addresses, state->addresses + count, count);
}

static bool holds_an_input(const sprat_state *state, const buffer *b) {
    /* The items of a container may point anywhere. */
    if (!b->data || state->takes_containers) {
        return b->data != NULL;
    }
    double first = (double)(uintptr_t)b->data,
           last = (double)((uintptr_t)b->data + b->capacity - 1);
    for (size_t low = 0, high = state->model->input_count; low < high;) {
        size_t middle = (low + high) / 2;
        double address = state->addresses[middle].key;
        if (address < first) {
            low = middle + 1;
        } else if (address > last) {
            high = middle;
        } else {
            return true;
        }
    }
    return false;
}

static status keep_output(sprat_state *state, int index, view *output) {
    output_room *room = &state->rooms[index];
    size_t bytes = view_bytes(output);
    if (room->bound.data && bytes > room->bound.capacity) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "output '%s' is %s, which needs %zu bytes, but its buffer has %zu",
                    state->model->outputs[index].name, view_label(output).text, bytes,
                    room->bound.capacity);
    }
    if (!room->bound.data && holds_an_input(state, &room->own)) {
        buffer taken = room->own;
        room->own = room->spare;
        room->spare = taken;
    }
    TRY(room->bound.data ? SPRAT_OK : buffer_reserve(&room->own, bytes, 0));
    int64_t *shape = memcpy(room->shapes[state->turn], output->shape, sizeof output->shape);
    void *data = room->bound.data ? room->bound.data : room->own.data;
    state->outputs[index] = (sprat_tensor){output->type, output->rank, shape, data};
    return SPRAT_OK;
}

static status refuse_container(const sprat_state *state, int index) {
    const sprat_port *p = &state->model->outputs[index];
    return fail(SPRAT_ERROR_SHAPE, "output '%s' is not a well-formed %s", p->name,
                dtype_label(p->dtype).text);
}

static status provide_output(sink *self, int index, view *output) {
    sprat_state *state = (sprat_state *)self;
    state_link *l = state->output_links[index];
    if (l) {
        return carry_stage(&l->carry, output, l->fed);
    }
    if (SPRAT_KIND(output->type) == SPRAT_OPTIONAL) {
        output->data = &state->rooms[index].box;
        return output->rank == 0 ? SPRAT_OK : refuse_container(state, index);
    }
    TRY(state->hand_over && !state->rooms[index].bound.data
            ? handover_create(output, &state->outputs[index])
            : keep_output(state, index, output));
    output->data = state->outputs[index].data;
    return SPRAT_OK;
}

static status fill_state(sprat_state *state, const sprat_state_options *options) {
    const sprat_model *m = state->model;
    state->inputs = arena_new(&state->memory, view, m->main->graph->inputs.count);
    state->rooms = arena_new(&state->memory, output_room, m->output_count);
    state->addresses = arena_new(&state->memory, keyed_index, 2 * m->input_count);
    state->bool_inputs = arena_new(&state->memory, buffer, m->input_count);
    if (!state->inputs || !state->bool_inputs || !state->rooms || !state->addresses) {
        return fail_memory();
    }
    TRY(links_create(state, options));
    return executor_create(m->main->program, m->source->settings.pool, state->output_orders,
                           &state->main);
}

static status state_alloc(sprat_model *model, const sprat_state_options *options,
                          sprat_state **result) {
    *result = NULL;
    sprat_state *state = mem_calloc(1, sizeof *state);
    if (!state) {
        return fail_memory();
    }
    *state = (sprat_state){.sink = {provide_output}, .model = model};
    status made = fill_state(state, options);
    if (made == SPRAT_OK) {
        *result = state;
    } else {
        state_destroy(state);
    }
    return made;
}

void state_destroy(sprat_state *state) {
    if (!state) {
        return;
    }
    for (size_t i = 0; state->rooms && i < state->model->output_count; i++) {
        buffer_free(&state->rooms[i].own);
        buffer_free(&state->rooms[i].spare);
    }
    for (size_t i = 0; state->bool_inputs && i < state->model->input_count; i++) {
        buffer_free(&state->bool_inputs[i]);
    }
    for (size_t i = 0; i < state->link_count; i++) {
        carry_free(&state->links[i].carry);
    }
    executor_free(state->main);
    executor_free(state->general);
    arena_free(&state->heaps[0]);
    arena_free(&state->heaps[1]);
    arena_free(&state->memory);
    mem_free(state);
}

status state_create(sprat_model *model, const sprat_state_options *options, sprat_state **state) {
    TRY(state_alloc(model, options, state));
    model->references++;
    return SPRAT_OK;
}

void state_free(sprat_state *state) {
    sprat_model *model = state ? state->model : NULL;
    state_destroy(state);
    model_free(model);
}

status state_bind_output(sprat_state *state, size_t index, void *memory, size_t capacity) {
    const sprat_port *p = port_at(model_outputs(state->model), index);
    if (!p) {
        return fail(SPRAT_ERROR_ARGUMENT, "there is no output %zu: the model has %zu", index,
                    state->model->output_count);
    }
    if (dtype_is_indirect(p->dtype) || (uintptr_t)memory % dtype_size(p->dtype) != 0) {
        return fail(SPRAT_ERROR_ARGUMENT, "cannot bind output '%s' of type %s: %s", p->name,
                    dtype_label(p->dtype).text,
                    dtype_is_indirect(p->dtype) ? "it is not numeric"
                                                : "the buffer is not aligned");
    }
    state->rooms[index].bound = (buffer){memory, capacity};
    return SPRAT_OK;
}

static const shared_dimension *first_mismatch(const sprat_state *state) {
    const sprat_model *m = state->model;
    for (size_t i = 0; i < m->shared_dimensions.count; i++) {
        const shared_dimension *t = &m->shared_dimensions.items[i];
        if (state->inputs[t->input].shape[t->axis] !=
            state->inputs[t->first_input].shape[t->first_axis]) {
            return t;
        }
    }
    return NULL;
}

static status run_general(sprat_state *state, const run_request *request) {
    sprat_model *m = state->model;
    if (m->main->delays.count > 0) {
        return fail(SPRAT_ERROR_SHAPE, "in a pulsed model they must be equal");
    }
    if (!state->general) {
        const variant *v = NULL;
        TRY(model_general_variant(m, &v));
        TRY(executor_create(v->program, m->source->settings.pool, state->output_orders,
                            &state->general));
    }
    return executor_run(state->general, request);
}

status state_execute(sprat_state *state, const sprat_run_options *options) {
    const sprat_model *m = state->model;
    run_request request = {.inputs = state->inputs,
                           .outputs = &state->sink,
                           .heap = &state->heaps[state->turn],
                           .options = options};
    const shared_dimension *mismatch = first_mismatch(state);
    if (!mismatch) {
        return executor_run(state->main, &request);
    }
    /* A file's dimension names are hints, so the inputs may still be valid. */
    status result = run_general(state, &request);
    if (result == SPRAT_ERROR_SHAPE) {
        error_prefix(
            "the dimension '%s' is %" PRId64 " in input '%s' but %" PRId64 " in input '%s'",
            m->inputs[mismatch->input].symbols[mismatch->axis],
            state->inputs[mismatch->first_input].shape[mismatch->first_axis],
            m->inputs[mismatch->first_input].name,
            state->inputs[mismatch->input].shape[mismatch->axis], m->inputs[mismatch->input].name);
    }
    return result;
}

/* Unwraps an optional, and copies strings and items that point into the inputs. */
static status finish_output(sprat_state *state, int index) {
    const sprat_tensor *item = &state->rooms[index].box;
    if (SPRAT_KIND(state->model->outputs[index].dtype) == SPRAT_OPTIONAL &&
        item->dtype != SPRAT_NONE) {
        view target = view_dense(item->dtype, item->rank, item->shape, NULL);
        TRY(provide_output(&state->sink, index, &target));
        if (view_count(&target) > 0) {
            memmove(target.data, item->data, view_bytes(&target));
        }
    }
    const sprat_tensor *t = &state->outputs[index];
    /* A graph may slice or stack containers like any tensor, so the result's shape needs checking.
     */
    const sprat_port whole = {.name = "", .dtype = t->dtype, .rank = RANK_UNKNOWN};
    if (dtype_is_container(t->dtype) && port_accept(&whole, t, &(view){0}) != SPRAT_OK) {
        return refuse_container(state, index);
    }
    if (!dtype_is_indirect(t->dtype)) {
        return SPRAT_OK;
    }
    return state->hand_over ? handover_seal(t)
                            : elements_rehome(t->dtype, t->data, (int64_t)element_count(t),
                                              &state->heaps[state->turn]);
}

static bool holds_bools(dtype type) {
    while (dtype_is_container(type)) {
        type = SPRAT_KIND(type) == SPRAT_MAP ? SPRAT_ITEM(SPRAT_ITEM(type)) : SPRAT_ITEM(type);
    }
    return type == SPRAT_BOOL;
}

/* A caller's true may be any byte but 0. The first run of a size copies them even if all are 0 or
 * 1, so that no values make a warm run allocate or touch a new page. */
static status accept_bools(sprat_state *state, size_t index) {
    view *input = &state->inputs[index];
    const state_link *l = state->input_links[index];
    if (!holds_bools(input->type) || (l && l->fed)) {
        return SPRAT_OK;
    }
    void *copy = input->data; /* an input that follows its context is a copy already */
    if (!l || l->output != NO_INDEX) {
        if (input->type == SPRAT_BOOL && view_bytes(input) <= state->bool_inputs[index].capacity &&
            !KERNELS(mask_kernels)->has_bits(input->data, view_count(input), 0xFEFEFEFE)) {
            return SPRAT_OK;
        }
        TRY(buffer_reserve(&state->bool_inputs[index], view_bytes(input), 0));
        copy = state->bool_inputs[index].data;
    }
    const void *given = input->data;
    input->data = copy;
    if (input->type == SPRAT_BOOL) {
        copy_bools(copy, given, view_count(input));
        return SPRAT_OK;
    }
    memmove(copy, given, view_bytes(input));
    return elements_rehome(input->type, copy, view_count(input), &state->heaps[state->turn]);
}

status state_begin(sprat_state *state, const sprat_tensor *inputs, sprat_tensor *outputs,
                   bool hand_over) {
    const sprat_model *m = state->model;
    state->outputs = outputs;
    state->hand_over = hand_over;
    state->running = true;
    for (size_t i = 0; outputs && i < m->output_count; i++) {
        outputs[i] = (sprat_tensor){0};
    }
    if ((!inputs && m->input_count > 0) || (!outputs && m->output_count > 0)) {
        return fail(SPRAT_ERROR_ARGUMENT, "the array of %s is NULL",
                    outputs ? "inputs" : "outputs");
    }
    for (size_t i = 0; i < m->input_count; i++) {
        TRY(state->input_links[i] ? SPRAT_OK
                                  : port_accept(&m->inputs[i], &inputs[i], &state->inputs[i]));
    }
    arena_reset(&state->heaps[state->turn]);
    TRY(links_feed(state, inputs));
    for (size_t i = 0; i < m->input_count; i++) {
        TRY(accept_bools(state, i));
    }
    if (!hand_over) {
        sort_addresses(state);
    }
    return SPRAT_OK;
}

status state_seal(sprat_state *state) {
    for (size_t i = 0; i < state->model->output_count; i++) {
        TRY(finish_output(state, (int)i));
    }
    return links_seal(state);
}

void state_end(sprat_state *state, bool succeeded) {
    links_end(state, succeeded);
    state->running = false;
    state->turn ^= succeeded && !state->hand_over;
    for (size_t i = 0; !succeeded && state->outputs && i < state->model->output_count; i++) {
        if (state->hand_over && !state->rooms[i].bound.data) {
            handover_free(&state->outputs[i]);
        }
        state->outputs[i] = (sprat_tensor){0};
    }
}

static status run(sprat_state *state, const sprat_tensor *inputs, sprat_tensor *outputs,
                  const sprat_run_options *options, bool hand_over) {
    status result = state_begin(state, inputs, outputs, hand_over);
    result = result == SPRAT_OK ? state_execute(state, options) : result;
    result = result == SPRAT_OK ? state_seal(state) : result;
    state_end(state, result == SPRAT_OK);
    return result;
}

status state_run(sprat_state *state, const sprat_tensor *inputs, sprat_tensor *outputs,
                 const sprat_run_options *options) {
    return run(state, inputs, outputs, options, options->hand_over);
}

/* The pool of idle states has no lock, which a fork could leave held. */
static status borrow_state(sprat_model *model, sprat_state **state) {
    for (int i = 0; i < IDLE_STATES; i++) {
        *state = model->idle[i] ? atomic_exchange(&model->idle[i], NULL) : NULL;
        if (*state) {
            return SPRAT_OK;
        }
    }
    return state_alloc(model, &(sprat_state_options){0}, state);
}

/* A state whose run was cut short may hold much memory, so it is freed rather than kept. */
static void return_state(sprat_model *model, sprat_state *state, status result) {
    bool keep = result != SPRAT_ERROR_MEMORY && result != SPRAT_ERROR_LIMIT &&
                result != SPRAT_ERROR_CANCELLED;
    state_reset(state);
    for (int i = 0; keep && i < IDLE_STATES; i++) {
        sprat_state *none = NULL;
        if (atomic_compare_exchange_strong(&model->idle[i], &none, state)) {
            return;
        }
    }
    state_destroy(state);
}

status model_run(sprat_model *model, const sprat_tensor *inputs, sprat_tensor *outputs,
                 const sprat_run_options *options) {
    sprat_state *state = NULL;
    TRY(borrow_state(model, &state));
    status result = run(state, inputs, outputs, options, true);
    return_state(model, state, result);
    return result;
}

status model_run_views(sprat_model *model, const view *inputs, sink *outputs, arena *heap,
                       const sprat_run_options *options) {
    sprat_state *state = NULL;
    TRY(borrow_state(model, &state));
    status result = executor_run(
        state->main,
        &(run_request){.inputs = inputs, .outputs = outputs, .heap = heap, .options = options});
    return_state(model, state, result);
    return result;
}
