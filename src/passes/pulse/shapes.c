/* Rules for operators that cut, pad or reshape along time, or make frames from the length. */
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/shape/check.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"
#include "passes/pulse/pulser.h"

static const char FROM_THE_END[] = "where it starts depends on the signal's final length";

/* The only axis whose size is not fixed, or AXIS_NONE. */
static int growing_axis(const fact *f) {
    int found = AXIS_NONE;
    for (int axis = 0; axis < f->rank; axis++) {
        if (!dim_is_fixed(f->shape[axis])) {
            if (found != AXIS_NONE) {
                return AXIS_NONE;
            }
            found = axis;
        }
    }
    return found;
}

static value *emit_step_shape(pulser *p, const fact *f, int time, int64_t count) {
    int64_t shape[MAX_RANK];
    for (int axis = 0; axis < f->rank; axis++) {
        shape[axis] = axis == time ? count : f->shape[axis].value;
    }
    return emit_i64s(&p->b, shape, f->rank);
}

static bool pulse_shape(pulser *p, const node *n) {
    (void)n;
    block(p, "the signal's final length is used as data");
    return true;
}

/* Any reshape sees [signals, frames, elements]. It may regroup the signals, and trade frames for
 * elements. */
static bool pulse_reshape(pulser *p, const node *n) {
    if (input_track(p, 0)->kind != TRACK_STREAM) {
        return false;
    }
    const fact *before = node_input_fact(n, 0), *after = &n->outputs[0]->fact;
    track x = *input_track(p, 0);
    int axis = growing_axis(after);
    int64_t signals = fact_span(before, 0, x.axis).value * x.outer;
    int64_t leading = axis == AXIS_NONE ? 0 : fact_span(after, 0, axis).value;
    if (leading == 0 || signals % leading != 0) {
        block(p, fact_is_fixed(after) ? "it ties the signal to a fixed length, as when tracing has "
                                        "written down that of its example"
                                      : "it spreads time over several axes");
        return true;
    }
    int64_t elements = fact_span(before, x.axis + 1, before->rank).value;
    int64_t new_elements = fact_span(after, axis + 1, after->rank).value;
    int64_t outer = signals / leading;
    if (new_elements == 0 || x.pulse * elements % new_elements != 0) {
        block(p, "a step's frames do not fill whole frames of its result");
        return true;
    }
    bool keeps_padding = x.padded && outer == 1 && elements == new_elements;
    x = keeps_padding ? x : settled(p, &x);
    int64_t group = new_elements / greatest_common_divisor(elements, new_elements);
    x = keeps_padding ? x : delayed(p, &x, round_up(x.delay, group) - x.delay);
    value *y = emit_reshape(
        &p->b, x.value, emit_step_shape(p, after, axis, outer * x.pulse * elements / new_elements));
    if (keeps_padding) {
        x.value = y;
        x.axis = axis;
        *track_of(p, n->outputs[0]) = x;
    } else {
        set_stream(p, 0, y, axis, outer, x.delay * elements / new_elements);
        track_of(p, n->outputs[0])->timeless = x.timeless && elements == new_elements;
    }
    return true;
}

static bool pulse_expand(pulser *p, const node *n) {
    const fact *after = &n->outputs[0]->fact;
    int axis = growing_axis(after);
    track x = *input_track(p, 0);
    int64_t count = 0;
    if (x.kind == TRACK_BLOCKED || axis == AXIS_NONE ||
        !size_growth(&p->timeline, after->shape[axis], p->pulse, &count) ||
        (x.kind == TRACK_STREAM && node_map_axis(n, 0, x.axis, 0) != axis)) {
        return false;
    }
    x = x.kind == TRACK_STREAM ? settled(p, &x)
                               : (track){.value = x.value, .outer = 1, .timeless = true};
    set_stream(p, 0, emit_expand(&p->b, x.value, emit_step_shape(p, after, axis, count)), axis,
               x.outer, x.delay);
    track_of(p, n->outputs[0])->timeless = x.timeless;
    return true;
}

static bool pulse_range(pulser *p, const node *n) {
    enum { START, LIMIT, STRIDE };
    int64_t count = 0;
    const track *start = input_track(p, START), *stride = input_track(p, STRIDE);
    if (start->kind != TRACK_STATIC || stride->kind != TRACK_STATIC ||
        !size_growth(&p->timeline, fact_dim(&n->outputs[0]->fact, 0), p->pulse, &count)) {
        return false;
    }
    builder *b = &p->b;
    value *numbers = emit_cast(b, emit_frame_numbers(p, count, 0), start->value->fact.type);
    value *y = emit_binary(b, BINARY_ADD, emit_binary(b, BINARY_MUL, numbers, stride->value),
                           start->value);
    set_stream(p, 0, y, 0, 1, 0);
    return true;
}

/* Takes `ranges` from a step's frames. */
static value *emit_ranges(pulser *p, value *x, const slice_range *ranges, int rank) {
    int64_t starts[MAX_RANK], ends[MAX_RANK], strides[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        starts[axis] = ranges[axis].start.value;
        strides[axis] = ranges[axis].step;
        ends[axis] = starts[axis] + ranges[axis].count.value * strides[axis];
        ends[axis] = ends[axis] < 0 ? INT64_MIN : ends[axis];
    }
    builder *b = &p->b;
    return emit(b, &op_slice, NULL,
                INPUTS(x, emit_i64s(b, starts, rank), emit_i64s(b, ends, rank), NULL,
                       emit_i64s(b, strides, rank)));
}

/* The first rows of a table, as many as the signal has frames. Running out of rows fails the push,
 * as it fails the whole run. */
static bool pulse_table(pulser *p, const node *n, slice_range *ranges, int axis) {
    const fact *table = node_input_fact(n, 0);
    int64_t count = 0;
    dim length = dim_unknown();
    for (int i = 0; i < fact_count(node_input_fact(n, 2)).value; i++) {
        dim end = fact_item(node_input_fact(n, 2), i);
        length = dim_is_fixed(end) ? length : dim_sub(end, ranges[axis].start);
    }
    if (!dim_is_fixed(ranges[axis].start) || ranges[axis].step != 1 ||
        !size_growth(&p->timeline, length, p->pulse, &count) || count == 0) {
        return false;
    }
    builder *b = &p->b;
    ranges[axis].count = dim_sub(table->shape[axis], ranges[axis].start);
    value *rows = emit_ranges(p, input_track(p, 0)->value, ranges, table->rank);
    value *last = emit_length(p, dim_max(dim_sub(length, dim_of(1)), dim_of(0)));
    value *y = emit_gather(b, rows,
                           emit_binary(b, BINARY_MIN, emit_frame_numbers(p, count, 0), last), axis);
    *track_of(p, n->outputs[0]) = (track){.kind = TRACK_STREAM,
                                          .value = y,
                                          .axis = axis,
                                          .outer = 1,
                                          .pulse = count,
                                          .delay = 0,
                                          .length = length};
    return true;
}

static bool pulse_slice(pulser *p, const node *n) {
    const fact *facts[5];
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        facts[i] = node_input_fact(n, (int)i);
    }
    slice_range ranges[MAX_RANK];
    track x = *input_track(p, 0);
    int time = x.kind == TRACK_STREAM ? x.axis : growing_axis(&n->outputs[0]->fact);
    if (x.kind == TRACK_BLOCKED || time == AXIS_NONE || !slice_ranges(facts, ranges)) {
        return false;
    }
    for (int axis = 0; axis < facts[0]->rank; axis++) {
        if (axis != time &&
            !(dim_is_fixed(ranges[axis].start) && dim_is_fixed(ranges[axis].count))) {
            return false;
        }
    }
    if (x.kind == TRACK_STATIC) {
        return pulse_table(p, n, ranges, time);
    }
    int64_t start = 0, stride = ranges[time].step, count = 0;
    if (x.timeless && x.outer == 1 && size_is_steady(&p->timeline, ranges[time].count, &count)) {
        /* A few frames of those that are all alike are the same in every step. */
        ranges[time] = (slice_range){.start = dim_of(0), .count = dim_of(1), .step = 1};
        value *frame = emit_ranges(p, x.value, ranges, facts[0]->rank);
        value *shape = emit_step_shape(p, &n->outputs[0]->fact, time, count);
        *track_of(p, n->outputs[0]) =
            (track){.kind = TRACK_STATIC, .value = emit_expand(&p->b, frame, shape)};
        return true;
    }
    if (stride < 0 || !size_is_steady(&p->timeline, ranges[time].start, &start)) {
        block(p, stride < 0 ? "it reverses time" : FROM_THE_END);
        return true;
    }
    if (x.outer > 1 && node_map_axis(n, 0, time, 0) == AXIS_NONE) {
        return false;
    }
    x = settled(p, &x);
    x.delay += start;
    frames f = windowed(p, &x, (border){0}, 1, stride);
    ranges[time] = (slice_range){
        .start = dim_of(0), .count = dim_of(x.outer * x.pulse / stride), .step = stride};
    set_stream(p, 0, emit_ranges(p, f.value, ranges, facts[0]->rank), time, x.outer, f.delay);
    return true;
}

static bool pulse_pad(pulser *p, const node *n) {
    enum { X, PADS, FILL };
    pad_amount amounts[MAX_RANK];
    value **inputs = NULL;
    if (!only_first_streams(p) || !pad_amounts(n, amounts) ||
        !static_inputs(p, 1U << PADS, &inputs)) {
        return false;
    }
    track x = settled(p, input_track(p, X));
    double fill = 1;
    border padding = {.mode = ((const pad_attrs *)n->attrs)->mode,
                      .fill = pad_fill(n, &fill) && fill == 0 ? NULL : inputs[FILL]};
    int rank = x.value->fact.rank;
    int64_t others[2 * MAX_RANK] = {0};
    bool known = size_is_steady(&p->timeline, amounts[x.axis].before, &padding.before);
    if (known && !size_at_most(&p->timeline, amounts[x.axis].after, &padding.after)) {
        block(p, "how much it pads at the end has no bound");
        return true;
    }
    for (int axis = 0; axis < rank; axis++) {
        known =
            known && (axis == x.axis ||
                      (size_is_steady(&p->timeline, amounts[axis].before, &others[axis]) &&
                       size_is_steady(&p->timeline, amounts[axis].after, &others[rank + axis])));
    }
    if (!known || (padding.mode == PAD_WRAP && (padding.before > 0 || padding.after > 0))) {
        block(p, known ? "it wraps the signal's end around to its start" : UNSTEADY_PADS);
        return true;
    }
    x.value = emit_pad(&p->b, padding.mode, x.value, emit_i64s(&p->b, others, 2 * rank),
                       inputs[FILL], NULL);

    /* A negative pad crops. */
    x.padded_length = fact_dim(&n->outputs[0]->fact, x.axis);
    x.delay += max_i64(-padding.before, 0);
    x.length = dim_add(x.length, dim_add(dim_of(min_i64(padding.before, 0)),
                                         dim_min(amounts[x.axis].after, dim_of(0))));
    padding.before = max_i64(padding.before, 0);
    padding.after = max_i64(padding.after, 0);
    x.padded = padding.before > 0 || padding.after > 0;
    x.padding = padding;
    x.timeless = false;
    *track_of(p, n->outputs[0]) = x;
    return true;
}

/* Takes the frames whose number, less `start`, picks one from `piece`; else those of `x`. */
static value *emit_overlay(pulser *p, value *x, int axis, value *numbers, value *start,
                           value *piece) {
    builder *b = &p->b;
    int64_t shape[MAX_RANK];
    for (int i = 0; i < x->fact.rank; i++) {
        shape[i] = i == axis ? -1 : 1;
    }
    value *row = emit_binary(b, BINARY_SUB, numbers, start);
    value *inside = emit_binary(b, BINARY_MIN, emit_binary(b, BINARY_MAX, row, emit_i64(b, 0)),
                                emit_i64(b, fact_dim(&piece->fact, axis).value - 1));
    value *taken =
        emit_reshape_to(b, emit_binary(b, BINARY_EQUAL, row, inside), shape, x->fact.rank);
    return emit_where(b, taken, emit_gather(b, piece, inside, axis), x);
}

static bool pulse_concat(pulser *p, const node *n) {
    int axis = axis_from_front(((const concat_attrs *)n->attrs)->axis, n->outputs[0]->fact.rank);
    int middle = 0, streams = 0;
    for (int i = 0; i < n->input_count; i++) {
        const track *x = input_track(p, i);
        middle = x->kind == TRACK_STREAM ? i : middle;
        streams += x->kind == TRACK_STREAM && x->axis == axis ? (int)min_i64(x->outer, 2) : 0;
    }
    value **inputs = NULL;
    if (streams == 0 || !static_inputs(p, 0, &inputs)) {
        return false;
    }
    if (streams > 1) {
        block(p, "it puts one signal after another");
        return true;
    }
    builder *b = &p->b;
    value *head = middle > 0 ? emit_concat(b, axis, inputs, middle) : NULL;
    value *tail = middle + 1 < n->input_count
                      ? emit_concat(b, axis, inputs + middle + 1, n->input_count - middle - 1)
                      : NULL;
    int64_t before = head ? fact_dim(&head->fact, axis).value : 0;
    int64_t after = tail ? fact_dim(&tail->fact, axis).value : 0;
    track x = after > 0 ? certain(p, input_track(p, middle)) : settled(p, input_track(p, middle));
    x = delayed(p, &x, max_i64(before - x.delay, 0));
    value *numbers = emit_frame_numbers(p, x.pulse, x.delay), *y = x.value;
    y = before > 0 ? emit_overlay(p, y, axis, numbers, emit_i64(b, -before), head) : y;
    y = after > 0 ? emit_overlay(p, y, axis, numbers, emit_length(p, x.length), tail) : y;
    set_stream(p, 0, y, axis, 1, x.delay - before);
    return true;
}

/* A condition on the final length cannot be checked while the signal goes on. */
static bool pulse_check(pulser *p, const node *n) {
    bool on_length =
        input_track(p, 1)->kind == TRACK_BLOCKED && input_track(p, 1)->culprit->op == &op_shape;
    on_length = on_length && !input_track(p, 0)->pairs;
    if (on_length) {
        *track_of(p, n->outputs[0]) = *input_track(p, 0);
    }
    return on_length;
}

// clang-format off
const pulse_rule shape_rules[] = {
    {&op_shape, pulse_shape},
    {&op_reshape, pulse_reshape},
    {&op_squeeze, pulse_reshape},
    {&op_unsqueeze, pulse_reshape},
    {&op_expand, pulse_expand},
    {&op_range, pulse_range},
    {&op_slice, pulse_slice},
    {&op_pad, pulse_pad},
    {&op_concat, pulse_concat},
    {&op_check, pulse_check},
    {0},
};
// clang-format on
