/* States: each function does what its namesake in sprat.h says, on the terms of model.h. */
#pragma once

#include "base/error.h"

status state_create(sprat_model *model, const sprat_state_options *options, sprat_state **state);
void state_free(sprat_state *state);
status state_bind_output(sprat_state *state, size_t index, void *memory, size_t capacity);

status state_run(sprat_state *state, const sprat_tensor *inputs, sprat_tensor *outputs,
                 const sprat_run_options *options);
status states_run(sprat_state *const *states, size_t count, const sprat_tensor *inputs,
                  sprat_tensor *outputs, const sprat_run_options *options);

status state_carried(const sprat_state *state, const char *input, sprat_tensor *result);
void state_reset(sprat_state *state);
status state_clone(const sprat_state *state, sprat_state **clone);
status state_freeze(const sprat_state *state, sprat_tensor *bytes);
status state_thaw(sprat_state *state, const void *bytes, size_t size);
