/* Rules for operators that carry a state forwards along time. Each starts at a step's first frame,
 * so its inputs are delayed to a whole number of steps. */
#include "ops/control/control.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/nn/recurrent.h"
#include "ops/shape/shape.h"
#include "passes/pulse/pulser.h"

static const char BACKWARDS[] = "it runs backwards along time";
static const char LAST_STATE[] = "its last state is known only once the signal has ended";

static bool streams_along(pulser *p, int input, int axis) {
    const track *x = input_track(p, input);
    return x->kind == TRACK_STREAM && x->axis == axis && x->outer == 1;
}

/* Exporters pass each sequence's length even when that is the whole signal's. */
static bool lengths_are_whole(const node *n) {
    const fact *lengths = node_input_fact(n, RECURRENT_LENGTHS);
    bool whole = !fact_is_present(lengths) || lengths->items;
    for (int64_t i = 0; whole && lengths->items && i < fact_count(lengths).value; i++) {
        whole = dim_equal(lengths->items[i], fact_dim(node_input_fact(n, RECURRENT_X), 0));
    }
    return whole;
}

static bool pulse_recurrent(pulser *p, const node *n) {
    value **inputs = NULL;
    if (!only_first_streams(p) || !streams_along(p, RECURRENT_X, 0) ||
        !static_inputs(p, 1U << RECURRENT_LENGTHS, &inputs)) {
        return false;
    }
    if (((const recurrent_attrs *)n->attrs)->direction != RECURRENT_FORWARD ||
        !lengths_are_whole(n)) {
        block(p, lengths_are_whole(n) ? BACKWARDS : "its sequences have lengths of their own");
        return true;
    }
    track x = align_inputs(p, RECURRENT_X, 1, input_track(p, RECURRENT_X)->pulse, inputs);
    feedback states[2];
    for (int i = 1; i < n->output_count; i++) {
        value **state = &inputs[RECURRENT_STATE + i - 1];
        states[i - 1] = feedback_open(p, &n->outputs[i]->fact, *state, x.delay / x.pulse);
        *state = states[i - 1].value;
    }
    value **outputs = inputs + n->input_count;
    emit_like(&p->b, n, inputs, outputs);
    block(p, LAST_STATE);
    for (int i = 1; i < n->output_count; i++) {
        feedback_close(p, &states[i - 1], outputs[i]);
    }
    set_stream(p, 0, outputs[0], 0, 1, x.delay);
    return true;
}

static bool pulse_scan(pulser *p, const node *n) {
    int carried = ((const scan_attrs *)n->attrs)->carried_count;
    int scanned = n->input_count - n->capture_count - carried;
    value **inputs = NULL;
    for (int i = 0; i < n->input_count; i++) {
        bool is_scanned = i >= carried && i < carried + scanned;
        if (is_scanned ? !streams_along(p, i, 0) : input_track(p, i)->kind == TRACK_STREAM) {
            return false;
        }
    }
    feedback *states = arena_new(&p->b.graph->arena, feedback, carried);
    if (!states || !static_inputs(p, 0, &inputs)) {
        builder_check(&p->b, states ? SPRAT_OK : fail_memory());
        return true;
    }
    track x = align_inputs(p, carried, scanned, input_track(p, carried)->pulse, inputs);
    for (int i = 0; i < carried; i++) {
        states[i] = feedback_open(p, &inputs[i]->fact, inputs[i], x.delay / x.pulse);
        inputs[i] = states[i].value;
    }
    value **outputs = inputs + n->input_count;
    emit_like(&p->b, n, inputs, outputs);
    block(p, LAST_STATE);
    for (int i = 0; i < n->output_count; i++) {
        if (i < carried) {
            feedback_close(p, &states[i], outputs[i]);
        } else {
            set_stream(p, i, outputs[i], 0, 1, x.delay);
        }
    }
    return true;
}

/* The total so far goes in front of each step's frames, so the sums are made in the same order. */
static bool pulse_cumulative(pulser *p, const node *n) {
    const cumulative_attrs *attrs = n->attrs;
    dim along = fact_item(node_input_fact(n, 1), 0);
    int axis = axis_from_front(along.value, node_input_fact(n, 0)->rank);
    value **inputs = NULL;
    if (!dim_is_fixed(along) || !streams_along(p, 0, axis) || !static_inputs(p, 0, &inputs)) {
        return false;
    }
    if (attrs->reverse) {
        block(p, BACKWARDS);
        return true;
    }
    builder *b = &p->b;
    track x = align_inputs(p, 0, 1, input_track(p, 0)->pulse, inputs);
    fact total = inputs[0]->fact;
    total.shape[axis] = dim_of(1);
    double neutral = attrs->kind == CUMULATIVE_SUM       ? 0
                     : attrs->kind == CUMULATIVE_PRODUCT ? 1
                                                         : -__builtin_inf();
    feedback so_far =
        feedback_open(p, &total, emit_scalar(b, total.type, neutral), x.delay / x.pulse);
    value *joined = emit_concat(b, axis, INPUTS(so_far.value, inputs[0]));
    value *totals =
        emit(b, n->op, &(cumulative_attrs){.kind = attrs->kind}, INPUTS(joined, inputs[1]));
    feedback_close(p, &so_far, emit_slice(b, totals, axis, x.pulse, x.pulse + 1));
    int64_t first = attrs->exclusive ? 0 : 1;
    set_stream(p, 0, emit_slice(b, totals, axis, first, first + x.pulse), axis, 1, x.delay);
    return true;
}

const pulse_rule recurrence_rules[] = {
    {&op_recurrent, pulse_recurrent},
    {&op_scan, pulse_scan},
    {&op_cumulative, pulse_cumulative},
    {0},
};
