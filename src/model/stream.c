/* Pushing frames, and finishing. */
#include "model/stream_internal.h"

#include <inttypes.h>
#include <string.h>

#include "graph/evaluate.h"
#include "model/handover.h"
#include "ops/index/indices.h"

/* One push or finish. */
typedef struct stream_call {
    stream_engine *engine;
    sprat_tensor *outputs;
    sprat_run_options options;
    bool hand_over;
    int64_t steps_done;
} stream_call;

/* Time may have any length, even in a model that was traced with one. */
static status accept_input(const sprat_stream *stream, size_t index, const sprat_tensor *given,
                           view *result) {
    sprat_port p = stream->model->inputs[index];
    int64_t shape[MAX_RANK];
    int axis = stream->engine->inputs[index].port.axis;
    if (axis == AXIS_NONE && given->dtype == SPRAT_NONE &&
        carry_is_set(&stream->engine->inputs[index].held)) {
        result->type = SPRAT_NONE;
        return SPRAT_OK;
    }
    if (axis != AXIS_NONE) {
        p.shape = memcpy(shape, p.shape, (size_t)p.rank * sizeof(int64_t));
        shape[axis] = -1;
    }
    return port_accept(&p, given, result);
}

static status count_frames(const stream_engine *e, const view *given, int64_t *frames) {
    const char *first = NULL;
    for (size_t i = 0; i < e->input_count; i++) {
        const stream_input *input = &e->inputs[i];
        int axis = input->port.axis;
        view expected = axis == AXIS_NONE ? input->step
                                          : view_slice(&input->step, axis, 0, given[i].shape[axis]);
        if (given[i].type != SPRAT_NONE && !view_same_shape(&given[i], &expected)) {
            return fail(SPRAT_ERROR_ARGUMENT,
                        "input '%s' must be %s, as in the first push, but it is %s",
                        input->held.name, view_label(&expected).text, view_label(&given[i]).text);
        }
        if (axis != AXIS_NONE && first && given[i].shape[axis] != *frames) {
            return fail(SPRAT_ERROR_ARGUMENT,
                        "input '%s' has %" PRId64 " frames, but input '%s' has %" PRId64, first,
                        *frames, input->held.name, given[i].shape[axis]);
        }
        if (axis != AXIS_NONE) {
            first = input->held.name;
            *frames = given[i].shape[axis];
        }
    }
    return SPRAT_OK;
}

static int64_t frames_given(const stream_output *output, int64_t steps) {
    return max_i64(steps * output->port.pulse - output->port.delay, 0);
}

/* Makes room for an output's frames from now until it has given `total`. */
static status open_output(stream_call *call, size_t index, int64_t total) {
    stream_output *output = &call->engine->outputs[index];
    view *result = &output->result;
    *result = output->step;
    result->shape[output->port.axis] =
        max_i64(total - frames_given(output, call->engine->progress[STEPS_DONE]), 0);
    int64_t count = 0;
    TRY(shape_count(result->rank, result->shape, &count));
    view_set_order(result, NULL);
    output->filled = 0;
    if (call->hand_over) {
        TRY(handover_create(result, &call->outputs[index]));
    } else {
        TRY(buffer_reserve(&output->own, view_bytes(result), 0));
        call->outputs[index] =
            (sprat_tensor){result->type, result->rank, result->shape, output->own.data};
    }
    result->data = call->outputs[index].data;
    return SPRAT_OK;
}

static status run_step(stream_call *call) {
    stream_engine *e = call->engine;
    e->position = call->steps_done++;
    return state_run(e->state, e->step_inputs, e->step_outputs, &call->options);
}

/* Appends the last step's valid frames to the results. */
static status collect(const stream_call *call) {
    stream_engine *e = call->engine;
    for (size_t i = 0; i < e->output_count; i++) {
        stream_output *output = &e->outputs[i];
        const sprat_tensor *t = &e->step_outputs[i];
        view made = view_dense(t->dtype, t->rank, t->shape, t->data);
        if (!view_same_shape(&made, &output->step)) {
            return fail(SPRAT_ERROR_SHAPE, "output '%s' changes its shape between steps",
                        e->pulsed->outputs[i].name);
        }
        int axis = output->port.axis;
        int64_t valid =
            frames_given(output, call->steps_done) - frames_given(output, call->steps_done - 1);
        int64_t count = min_i64(valid, output->result.shape[axis] - output->filled);
        TRY(elements_rehome(made.type, made.data, view_count(&made), &e->heap));
        view from = view_slice(&made, axis, output->port.pulse - valid, count);
        view to = view_slice(&output->result, axis, output->filled, count);
        view_copy(&to, &from, NULL);
        output->filled += count;
    }
    return SPRAT_OK;
}

/* Frames [start, start + count) of each streaming input's step, from `given` or zeros. */
static void fill_steps(const stream_engine *e, int64_t start, int64_t count, const view *given,
                       int64_t from) {
    for (size_t i = 0; count > 0 && i < e->input_count; i++) {
        int axis = e->inputs[i].port.axis;
        if (axis == AXIS_NONE) {
            continue;
        }
        view target = view_slice(&e->inputs[i].step, axis, start, count);
        if (given) {
            view source = view_slice(&given[i], axis, from, count);
            view_copy(&target, &source, NULL);
        } else {
            view_fill_with_zeros(&target);
        }
    }
}

/* Starts the next step's inputs from what is held. */
static status resume(stream_engine *e) {
    if (e->progress[FINISHED]) {
        return fail(SPRAT_ERROR_ARGUMENT,
                    "the stream has finished: reset it to start another signal");
    }
    for (size_t i = 0; i < e->input_count; i++) {
        stream_input *input = &e->inputs[i];
        if (input->port.axis == AXIS_NONE && carry_is_set(&input->held)) {
            e->step_inputs[i].data = input->held.value.data;
        } else if (input->port.axis != AXIS_NONE && e->progress[FRAMES_HELD] > 0) {
            view_copy(&input->step, &input->held.value, NULL);
        }
    }
    return SPRAT_OK;
}

static status hold(carry *held, const view *v) {
    TRY(carry_stage_copy(held, v));
    carry_commit(held, -1);
    return SPRAT_OK;
}

static status push(stream_call *call, const view *given) {
    stream_engine *e = call->engine;
    int64_t frames = 0, held = e->progress[FRAMES_HELD];
    TRY(count_frames(e, given, &frames));
    for (size_t i = 0; i < e->input_count; i++) {
        bool replaces = e->inputs[i].port.axis == AXIS_NONE && given[i].type != SPRAT_NONE;
        TRY(replaces ? hold(&e->inputs[i].held, &given[i]) : SPRAT_OK);
    }
    TRY(resume(e));
    int64_t last_step = call->steps_done + (held + frames) / e->pulse, taken = 0;
    for (size_t i = 0; i < e->output_count; i++) {
        TRY(open_output(call, i, frames_given(&e->outputs[i], last_step)));
    }
    e->length = ENDLESS;
    for (; call->steps_done < last_step; held = 0) {
        fill_steps(e, held, e->pulse - held, given, taken);
        taken += e->pulse - held;
        TRY(run_step(call));
        TRY(collect(call));
    }
    if (taken < frames) {
        fill_steps(e, held, frames - taken, given, taken);
        held += frames - taken;
        fill_steps(e, held, e->pulse - held, NULL, 0);
        for (size_t i = 0; i < e->input_count; i++) {
            stream_input *input = &e->inputs[i];
            TRY(input->port.axis == AXIS_NONE ? SPRAT_OK : hold(&input->held, &input->step));
        }
    }
    e->progress[FRAMES_HELD] = held;
    return SPRAT_OK;
}

static bool outputs_are_full(const stream_engine *e) {
    for (const stream_output *output = e->outputs; output < e->outputs + e->output_count;
         output++) {
        if (output->filled < output->result.shape[output->port.axis]) {
            return false;
        }
    }
    return true;
}

static status finish(stream_call *call) {
    stream_engine *e = call->engine;
    int64_t held = e->progress[FRAMES_HELD];
    TRY(resume(e));
    e->length = call->steps_done * e->pulse + held;
    bool ready = true;
    for (size_t i = 0; i < e->input_count; i++) {
        ready = ready && (e->inputs[i].port.axis != AXIS_NONE || carry_is_set(&e->inputs[i].held));
    }
    /* The first step past the end also computes the outputs' lengths. */
    fill_steps(e, held, e->pulse - held, NULL, 0);
    TRY(ready ? run_step(call) : SPRAT_OK);
    for (size_t i = 0; i < e->output_count; i++) {
        const stream_output *output = &e->outputs[i];
        int64_t length =
            pulse_usual_length(e->length, e->pulse, output->port.pulse, output->port.delay);
        if (ready && output->length_port != NO_INDEX) {
            length =
                clamp_i64(*(const int64_t *)e->step_outputs[output->length_port].data, 0, ENDLESS);
        }
        TRY(open_output(call, i, ready ? length : 0));
    }
    TRY(ready ? collect(call) : SPRAT_OK);
    fill_steps(e, 0, e->pulse, NULL, 0);
    while (!outputs_are_full(e)) {
        TRY(run_step(call));
        TRY(collect(call));
    }
    e->progress[FINISHED] = true;
    return SPRAT_OK;
}

static void for_each_carry(stream_engine *e, void (*action)(carry *)) {
    for (size_t i = 0; i < e->input_count; i++) {
        action(&e->inputs[i].held);
    }
    for (size_t i = 0; i < e->state->link_count; i++) {
        action(&e->state->links[i].carry);
    }
}

/* Pushes `given`, or finishes if that is NULL: all of it, or nothing. */
static status transact(stream_engine *e, const view *given, sprat_tensor *outputs,
                       const sprat_run_options *options) {
    stream_call call = {.engine = e,
                        .outputs = outputs,
                        .options = *options,
                        .hand_over = options->hand_over,
                        .steps_done = e->progress[STEPS_DONE]};
    int64_t held = e->progress[FRAMES_HELD], finished = e->progress[FINISHED];
    call.options.hand_over = false;
    arena_reset(&e->heap);
    for_each_carry(e, carry_mark);
    status result = given ? push(&call, given) : finish(&call);
    for (size_t i = 0; i < e->output_count && call.hand_over && result == SPRAT_OK; i++) {
        result = handover_seal(&outputs[i]);
    }
    for_each_carry(e, result == SPRAT_OK ? carry_release_mark : carry_restore);
    if (result == SPRAT_OK) {
        e->progress[STEPS_DONE] = call.steps_done;
        return SPRAT_OK;
    }
    e->progress[FRAMES_HELD] = held;
    e->progress[FINISHED] = finished;
    for (size_t i = 0; i < e->output_count; i++) {
        if (call.hand_over) {
            handover_free(&outputs[i]);
        }
        outputs[i] = (sprat_tensor){0};
    }
    return result;
}

static status clear_outputs(const stream_engine *e, sprat_tensor *outputs) {
    if (!outputs) {
        return fail(SPRAT_ERROR_ARGUMENT, "the array of outputs is NULL");
    }
    memset(outputs, 0, e->output_count * sizeof *outputs);
    return SPRAT_OK;
}

status stream_push(sprat_stream *stream, const sprat_tensor *inputs, sprat_tensor *outputs,
                   const sprat_run_options *options) {
    stream_engine *e = stream->engine, *resized = NULL;
    TRY(clear_outputs(e, outputs));
    for (size_t i = 0; i < e->input_count; i++) {
        TRY(accept_input(stream, i, inputs ? &inputs[i] : &(sprat_tensor){0}, &e->given[i]));
    }
    if (e->progress[STEPS_DONE] == 0 && e->progress[FRAMES_HELD] == 0 && !e->progress[FINISHED]) {
        TRY(engine_for_views(stream, e->given, &resized));
    }
    for (size_t i = 0; resized && i < e->input_count; i++) {
        e->given[i] = e->given[i].type == SPRAT_NONE ? e->inputs[i].held.value : e->given[i];
    }
    status result = transact(resized ? resized : e, e->given, outputs, options);
    return stream_settle_engine(stream, resized, result);
}

status stream_finish(sprat_stream *stream, sprat_tensor *outputs,
                     const sprat_run_options *options) {
    TRY(clear_outputs(stream->engine, outputs));
    return transact(stream->engine, NULL, outputs, options);
}
