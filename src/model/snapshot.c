/* Resetting, cloning, freezing and thawing states. */
#include <string.h>

#include "graph/evaluate.h"
#include "model/handover.h"
#include "model/state_internal.h"

void state_reset(sprat_state *state) {
    for (size_t i = 0; i < state->link_count; i++) {
        carry_clear(&state->links[i].carry);
    }
}

status state_carried(const sprat_state *state, const char *input, sprat_tensor *result) {
    *result = (sprat_tensor){0};
    size_t index = 0;
    TRY(model_find_input(state->model, input, &index));
    if (!state->input_links[index]) {
        return fail(SPRAT_ERROR_ARGUMENT, "input '%s' is not carried", input);
    }
    const carry *c = &state->input_links[index]->carry;
    return carry_is_set(c) ? handover_copy(&c->value, result) : SPRAT_OK;
}

status state_export(const sprat_state *state, frozen *f) {
    f->fingerprint = state->model->source->fingerprint.whole;
    for (size_t i = 0; i < state->link_count; i++) {
        const carry *c = &state->links[i].carry;
        TRY(list_push(&f->entries, (frozen_entry){c->name, c->value}));
    }
    return SPRAT_OK;
}

status carry_stage_import(carry *c, frozen *f, const sprat_port *check) {
    const view *v = NULL;
    TRY(frozen_take(f, c->name, &v));
    c->staged.type = SPRAT_NONE;
    if (v->type == SPRAT_NONE) {
        return SPRAT_OK;
    }
    status fits = port_check_view(check, v);
    return fits == SPRAT_OK ? carry_stage_copy(c, v)
                            : fail_within(fits, "the frozen state does not fit");
}

void carry_adopt_import(carry *c) {
    if (c->staged.type == SPRAT_NONE) {
        carry_clear(c);
    } else {
        carry_commit(c, -1);
    }
}

status frozen_check_fingerprint(const frozen *f, const sprat_model *model) {
    const fingerprint *own = &model->source->fingerprint;
    return f->fingerprint == (f->is_sampled ? own->sampled : own->whole)
               ? SPRAT_OK
               : fail(SPRAT_ERROR_ARGUMENT,
                      "the frozen state is from another model, or another pulse: the weights, and "
                      "the inputs fixed at load, must be the same");
}

static status stage_context(const sprat_state *state, state_link *l, frozen *f) {
    const sprat_port *p = &state->model->inputs[l->input];
    TRY(carry_stage_import(
        &l->carry, f, &(sprat_port){.name = p->name, .dtype = p->dtype, .rank = RANK_UNKNOWN}));
    const view *v = &l->carry.staged;
    int axis = axis_from_front(l->carry.axis, v->rank);
    bool fits =
        v->type == SPRAT_NONE || (axis >= 0 && axis < v->rank && v->shape[axis] == l->frames);
    return fits ? SPRAT_OK
                : fail(SPRAT_ERROR_ARGUMENT, "the frozen state has another context for input '%s'",
                       p->name);
}

status state_stage_import(sprat_state *state, frozen *f) {
    TRY(frozen_check_fingerprint(f, state->model));
    for (state_link *l = state->links; l < state->links + state->link_count; l++) {
        TRY(l->output == NO_INDEX
                ? stage_context(state, l, f)
                : carry_stage_import(&l->carry, f, &state->model->inputs[l->input]));
    }
    return frozen_check_all_taken(f);
}

void state_adopt_import(sprat_state *state) {
    for (size_t i = 0; i < state->link_count; i++) {
        carry_adopt_import(&state->links[i].carry);
    }
}

/* Imports `f` unless `so_far` is a failure, and frees it. */
static status import(sprat_state *state, frozen *f, status so_far) {
    status result = so_far == SPRAT_OK ? state_stage_import(state, f) : so_far;
    if (result == SPRAT_OK) {
        state_adopt_import(state);
    }
    frozen_free(f);
    return result;
}

status state_clone(const sprat_state *state, sprat_state **clone) {
    TRY(state_create(state->model, &state->options, clone));
    frozen f = {0};
    status result = import(*clone, &f, state_export(state, &f));
    if (result != SPRAT_OK) {
        state_free(*clone);
        *clone = NULL;
    }
    return result;
}

status frozen_hand_over(const frozen *f, sprat_tensor *bytes) {
    text out = {0};
    status result = frozen_write(f, &out);
    view written = view_dense(SPRAT_U8, 1, (int64_t[]){(int64_t)out.size}, out.data);
    result = result == SPRAT_OK ? handover_copy(&written, bytes) : result;
    text_free(&out);
    return result;
}

status state_freeze(const sprat_state *state, sprat_tensor *bytes) {
    *bytes = (sprat_tensor){0};
    frozen f = {0};
    status result = state_export(state, &f);
    result = result == SPRAT_OK ? frozen_hand_over(&f, bytes) : result;
    frozen_free(&f);
    return result;
}

status state_thaw(sprat_state *state, const void *bytes, size_t size) {
    frozen f = {0};
    return import(state, &f, frozen_read(bytes, size, &f));
}
