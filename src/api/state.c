/* The header's functions on states. */
#include "model/state.h"

#include "api/entry.h"

sprat_status sprat_state_create(sprat_model *model, const sprat_state_options *options,
                                sprat_state **state) {
    sprat_state_options own = {0};
    options_copy(&own, options, STATE_OPTIONS_SIZE);
    return state_create(model, &own, state);
}

void sprat_state_free(sprat_state *state) {
    state_free(state);
}

sprat_status sprat_state_run(sprat_state *state, const sprat_tensor *inputs, sprat_tensor *outputs,
                             const sprat_run_options *options) {
    entry e;
    entry_begin(&e, options);
    return entry_end(&e, state_run(state, inputs, outputs, &e.options));
}

sprat_status sprat_state_bind_output(sprat_state *state, size_t index, void *buffer,
                                     size_t capacity) {
    return state_bind_output(state, index, buffer, capacity);
}

sprat_status sprat_states_run(sprat_state *const *states, size_t count, const sprat_tensor *inputs,
                              sprat_tensor *outputs, const sprat_run_options *options) {
    if (count > 0 && (!states || !inputs || !outputs)) {
        return fail(SPRAT_ERROR_ARGUMENT, "the states, the inputs or the outputs are NULL");
    }
    entry e;
    entry_begin(&e, options);
    return entry_end(&e, states_run(states, count, inputs, outputs, &e.options));
}

sprat_status sprat_state_carried(const sprat_state *state, const char *input,
                                 sprat_tensor *tensor) {
    return state_carried(state, input, tensor);
}

void sprat_state_reset(sprat_state *state) {
    state_reset(state);
}

sprat_status sprat_state_clone(const sprat_state *state, sprat_state **clone) {
    return state_clone(state, clone);
}

sprat_status sprat_state_freeze(const sprat_state *state, sprat_tensor *frozen) {
    return state_freeze(state, frozen);
}

sprat_status sprat_state_thaw(sprat_state *state, const void *frozen, size_t size) {
    return state_thaw(state, frozen, size);
}
