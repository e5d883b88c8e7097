/* What a state carries from run to run: outputs that are fed back, contexts and delays. */
#include <inttypes.h>
#include <string.h>

#include "graph/evaluate.h"
#include "model/state_internal.h"
#include "ops/index/indices.h"
#include "ops/shape/shape.h"

static status add_link(sprat_state *state, size_t input, int output, int64_t frames,
                       state_link **result) {
    const sprat_port *p = &state->model->inputs[input];
    if (state->input_links[input] || (output != NO_INDEX && state->output_links[output])) {
        return fail(SPRAT_ERROR_ARGUMENT, "input '%s', or the output for it, is carried twice",
                    p->name);
    }
    if (SPRAT_KIND(p->dtype) == SPRAT_OPTIONAL) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "input '%s' is an optional, which cannot be carried",
                    p->name);
    }
    state_link *l = &state->links[state->link_count++];
    *l = (state_link){
        .carry = {.name = p->name}, .input = (int)input, .output = output, .frames = frames};
    state->input_links[input] = l;
    if (output != NO_INDEX) {
        state->output_links[output] = l;
    }
    *result = l;
    return SPRAT_OK;
}

/* With the frames outermost, more of them extend the same memory. */
static void extend_in_place(sprat_state *state, state_link *l, carry_kind kind, int axis,
                            bool channels_last) {
    int rank = state->model->inputs[l->input].rank, count = 0;
    l->carry.kind = kind;
    l->carry.axis = axis;
    l->carry.order[count++] = axis;
    channels_last = channels_last && axis > 1;
    for (int other = 0; other < rank; other++) {
        if (other != axis && !(channels_last && other == 1)) {
            l->carry.order[count++] = other;
        }
    }
    if (channels_last) {
        l->carry.order[count] = 1;
    }
    state->output_orders[l->output] = l->carry.order;
}

static status link_feedback(sprat_state *state, const sprat_carry *given, sprat_carry *kept) {
    const sprat_model *m = state->model;
    size_t input = 0, output = 0;
    TRY(model_find_output(m, given->output, &output));
    TRY(model_find_input(m, given->input, &input));
    *kept = (sprat_carry){m->outputs[output].name, m->inputs[input].name};
    if (m->outputs[output].dtype != m->inputs[input].dtype) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "output '%s' is %s, so it cannot feed input '%s', which is %s", kept->output,
                    dtype_label(m->outputs[output].dtype).text, kept->input,
                    dtype_label(m->inputs[input].dtype).text);
    }
    state_link *l = NULL;
    TRY(add_link(state, input, (int)output, -1, &l));
    const graph *g = m->main->graph;
    const value *past = g->inputs.items[input].value;
    const node *join = value_from(g->outputs.items[output].value, &op_concat);
    if (join && join->inputs[0] == past && past->fact.rank == join->outputs[0]->fact.rank &&
        past->fact.rank > 0) {
        int axis = axis_from_front(((const concat_attrs *)join->attrs)->axis, past->fact.rank);
        extend_in_place(state, l, CARRY_GROWING, axis, false);
    }
    return SPRAT_OK;
}

static status link_context(sprat_state *state, const sprat_context *given, sprat_context *kept) {
    size_t input = 0;
    TRY(model_find_input(state->model, given->input, &input));
    const sprat_port *p = &state->model->inputs[input];
    if (given->frames < 0 || given->frames > MAX_ELEMENTS) {
        return fail(SPRAT_ERROR_ARGUMENT, "input '%s' cannot have a context of %" PRId64 " frames",
                    p->name, given->frames);
    }
    *kept = (sprat_context){.input = p->name,
                            .frames = given->frames,
                            .axis = given->has_axis ? given->axis : -1,
                            .has_axis = true};
    for (int axis = 1; !given->has_axis && axis < p->rank; axis++) {
        kept->axis = p->shape[axis] < 0 ? axis : kept->axis;
    }
    state_link *l = NULL;
    TRY(add_link(state, input, NO_INDEX, given->frames, &l));
    l->carry.axis = kept->axis;
    return SPRAT_OK;
}

static status link_delays(sprat_state *state) {
    const sprat_model *m = state->model;
    for (size_t i = 0; i < m->main->delays.count; i++) {
        const exposed_delay *d = &m->main->delays.items[i];
        size_t input = m->input_count + i;
        state_link *l = NULL;
        TRY(add_link(state, input, (int)(m->output_count + i), m->inputs[input].shape[d->axis],
                     &l));
        extend_in_place(state, l, CARRY_SLIDING, d->axis, d->channels_last);
    }
    return SPRAT_OK;
}

status links_create(sprat_state *state, const sprat_state_options *options) {
    const graph *g = state->model->main->graph;
    arena *memory = &state->memory;
    sprat_carry *carries = arena_new(memory, sprat_carry, options->carry_count);
    sprat_context *contexts = arena_new(memory, sprat_context, options->context_count);
    state->options = (sprat_state_options){.carries = carries,
                                           .carry_count = options->carry_count,
                                           .contexts = contexts,
                                           .context_count = options->context_count};
    state->links =
        arena_new(memory, state_link,
                  options->carry_count + options->context_count + state->model->main->delays.count);
    state->input_links = arena_new(memory, state_link *, g->inputs.count);
    state->output_links = arena_new(memory, state_link *, g->outputs.count);
    state->output_orders = arena_new(memory, const int *, g->outputs.count);
    if (!carries || !contexts || !state->links || !state->input_links || !state->output_links ||
        !state->output_orders) {
        return fail_memory();
    }
    for (size_t i = 0; i < options->context_count; i++) {
        TRY(link_context(state, &options->contexts[i], &contexts[i]));
    }
    for (size_t i = 0; i < options->carry_count; i++) {
        TRY(link_feedback(state, &options->carries[i], &carries[i]));
    }
    return link_delays(state);
}

static status join_context(state_link *l, const view *chunk, view *joined) {
    carry *c = &l->carry;
    TRY(axis_resolve(c->axis, chunk->rank, &c->axis));
    view earlier = *chunk;
    earlier.shape[c->axis] = l->frames;
    if (carry_is_set(c) && !view_same_shape(&earlier, &c->value)) {
        return fail(SPRAT_ERROR_ARGUMENT, "%s does not continue %s; reset the state to start anew",
                    view_label(chunk).text, view_label(&c->value).text);
    }
    *joined = *chunk;
    joined->shape[c->axis] += l->frames;
    int64_t count = 0;
    TRY(shape_count(joined->rank, joined->shape, &count));
    view_set_order(joined, NULL);
    TRY(carry_stage(c, joined, false));
    view head = view_slice(joined, c->axis, 0, l->frames);
    view tail = view_slice(joined, c->axis, l->frames, chunk->shape[c->axis]);
    if (carry_is_set(c)) {
        view_copy(&head, &c->value, NULL);
    } else {
        view_fill_with_zeros(&head);
    }
    view_copy(&tail, chunk, NULL);
    return SPRAT_OK;
}

static status feed_context(const sprat_port *p, state_link *l, const sprat_tensor *given,
                           view *fed) {
    view chunk;
    TRY(port_accept(&(sprat_port){.name = p->name, .dtype = p->dtype, .rank = RANK_UNKNOWN}, given,
                    &chunk));
    status result = join_context(l, &chunk, fed);
    result = result == SPRAT_OK ? port_check_view(p, fed) : result;
    return result == SPRAT_OK
               ? result
               : fail_within(result, "input '%s' with its context of %" PRId64 " frames", p->name,
                             l->frames);
}

static bool same_symbol(const char *a, const char *b) {
    return a && b && strcmp(a, b) == 0;
}

static bool is_fed(const sprat_state *state, size_t input) {
    return state->input_links[input] && state->input_links[input]->fed;
}

/* Gives the views of carried inputs the sizes that their symbols have in the caller's inputs, and
 * -1 elsewhere. Returns the first size of those inputs, or 1. */
static int64_t share_given_sizes(sprat_state *state) {
    const sprat_model *m = state->model;
    int64_t batch = 1;
    for (size_t i = m->main->graph->inputs.count; i-- > 0;) {
        if (is_fed(state, i)) {
            memset(state->inputs[i].shape, -1, sizeof state->inputs[i].shape);
        } else if (m->inputs[i].rank > 0) {
            batch = state->inputs[i].shape[0];
        }
    }
    /* To the first mention of each symbol, and from there to the others. */
    for (int outwards = 0; outwards < 2; outwards++) {
        for (size_t i = 0; i < m->shared_dimensions.count; i++) {
            const shared_dimension *t = &m->shared_dimensions.items[i];
            int64_t *ends[] = {&state->inputs[t->first_input].shape[t->first_axis],
                               &state->inputs[t->input].shape[t->axis]};
            *ends[outwards] = *ends[outwards] < 0 ? *ends[!outwards] : *ends[outwards];
        }
    }
    return batch;
}

static int64_t first_size(const sprat_state *state, const state_link *l, int axis, int64_t batch) {
    const sprat_model *m = state->model;
    const char *symbol = m->inputs[l->input].symbols[axis];
    if (state->inputs[l->input].shape[axis] >= 0) {
        return state->inputs[l->input].shape[axis];
    }
    const sprat_port *next = port_at(model_outputs(m), (size_t)l->output);
    bool renamed =
        symbol && !(next && axis < next->rank && same_symbol(symbol, next->symbols[axis]));
    bool grows = l->carry.kind == CARRY_GROWING ? axis == l->carry.axis : renamed;
    return grows ? 0 : batch;
}

static status begin_with_zeros(const sprat_state *state, state_link *l, int64_t batch) {
    const sprat_port *p = &state->model->inputs[l->input];
    if (p->rank == RANK_UNKNOWN) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "carried input '%s' has no known shape: give its first value", p->name);
    }
    int64_t shape[MAX_RANK], count = 0;
    for (int axis = 0; axis < p->rank; axis++) {
        shape[axis] = p->shape[axis] >= 0            ? p->shape[axis]
                      : dtype_is_container(p->dtype) ? 0
                                                     : first_size(state, l, axis, batch);
    }
    TRY(shape_count(p->rank, shape, &count));
    view zeros = view_dense(p->dtype, p->rank, shape, NULL);
    TRY(carry_stage_copy(&l->carry, &zeros));
    carry_commit(&l->carry, -1);
    l->begun = true;
    return SPRAT_OK;
}

status links_feed(sprat_state *state, const sprat_tensor *inputs) {
    const sprat_model *m = state->model;
    bool any_begins = false;
    for (state_link *l = state->links; l < state->links + state->link_count; l++) {
        const sprat_port *p = &m->inputs[l->input];
        l->fed = l->output != NO_INDEX &&
                 ((size_t)l->input >= m->input_count || inputs[l->input].dtype == SPRAT_NONE);
        any_begins |= l->fed && !carry_is_set(&l->carry);
        if (l->output == NO_INDEX) {
            TRY(feed_context(p, l, &inputs[l->input], &state->inputs[l->input]));
        } else if (!l->fed) {
            TRY(port_accept(p, &inputs[l->input], &state->inputs[l->input]));
        }
    }
    int64_t batch = any_begins ? share_given_sizes(state) : 0;
    for (state_link *l = state->links; l < state->links + state->link_count; l++) {
        if (l->fed) {
            TRY(carry_is_set(&l->carry) ? SPRAT_OK : begin_with_zeros(state, l, batch));
            state->inputs[l->input] = l->carry.value;
        }
    }
    return SPRAT_OK;
}

status links_seal(sprat_state *state) {
    for (state_link *l = state->links; l < state->links + state->link_count; l++) {
        bool changes =
            l->frames < 0 && !view_same_shape(&l->carry.staged, &state->inputs[l->input]);
        status fits =
            changes ? port_check_view(&state->model->inputs[l->input], &l->carry.staged) : SPRAT_OK;
        if (fits != SPRAT_OK) {
            return fail_within(fits, "output '%s' cannot be carried",
                               state->model->outputs[l->output].name);
        }
        TRY(carry_seal(&l->carry));
    }
    return SPRAT_OK;
}

void links_end(sprat_state *state, bool succeeded) {
    for (state_link *l = state->links; l < state->links + state->link_count; l++) {
        if (succeeded) {
            carry_commit(&l->carry, l->frames);
        } else if (l->begun) {
            l->carry.value.type = SPRAT_NONE;
        }
        l->begun = false;
    }
}
