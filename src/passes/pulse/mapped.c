/* Operators that leave time alone, and joins. */
#include "ops/nn/resize.h"
#include "passes/pulse/pulser.h"

bool static_inputs(pulser *p, uint32_t unneeded, value ***inputs) {
    const node *n = p->node;
    *inputs = arena_new(&p->b.graph->arena, value *, n->input_count + n->output_count);
    if (!*inputs) {
        builder_check(&p->b, fail_memory());
        return false;
    }
    for (int i = 0; i < n->input_count; i++) {
        const track *x = input_track(p, i);
        if (x->kind == TRACK_BLOCKED && !(i < 32 && (unneeded >> i & 1))) {
            for (int output = 0; output < n->output_count; output++) {
                *track_of(p, n->outputs[output]) =
                    (track){.kind = TRACK_BLOCKED, .culprit = x->culprit, .reason = x->reason};
            }
            return false;
        }
        (*inputs)[i] = x->kind == TRACK_STATIC ? x->value : NULL;
    }
    return true;
}

bool only_first_streams(pulser *p) {
    for (int i = 1; i < p->node->input_count; i++) {
        if (input_track(p, i)->kind == TRACK_STREAM) {
            return false;
        }
    }
    return input_track(p, 0)->kind == TRACK_STREAM && input_track(p, 0)->outer == 1;
}

value *emit_step_sizes(pulser *p, const fact *sizes, int64_t count) {
    int64_t numbers[MAX_RANK];
    dim length = fact_count(sizes);
    int growing = 0;
    if (!dim_is_fixed(length) || length.value > MAX_RANK) {
        return NULL;
    }
    for (int i = 0; i < length.value; i++) {
        if (!size_is_steady(&p->timeline, fact_item(sizes, i), &numbers[i])) {
            growing += dim_mentions(fact_item(sizes, i), p->timeline.length) ? 1 : 2;
            numbers[i] = count;
        }
    }
    return growing <= 1 ? emit_i64s(&p->b, numbers, (int)length.value) : NULL;
}

track align_inputs(pulser *p, int first, int count, int64_t multiple, value **inputs) {
    track common = {0};
    for (int i = first; i < first + count; i++) {
        track *x = input_track(p, i);
        if (x->kind != TRACK_STREAM) {
            continue;
        }
        *x = settled(p, x);
        if (common.kind == TRACK_NONE || common.timeless ||
            (!x->timeless && x->delay > common.delay)) {
            common = *x;
        }
    }
    common.delay = round_up(common.delay, multiple);
    for (int i = first; i < first + count; i++) {
        const track *x = input_track(p, i);
        if (x->kind == TRACK_STREAM) {
            inputs[i] = delayed(p, x, common.delay - x->delay).value;
        }
    }
    return common;
}

/* The axis of an output that every stream among the inputs runs along. `axes` has room for one
 * of each input. */
static const char *find_axis(pulser *p, const node *n, int output, int *axes, int *axis) {
    for (int i = 0; i < n->input_count; i++) {
        axes[i] = input_track(p, i)->kind == TRACK_STREAM ? input_track(p, i)->axis : AXIS_NONE;
    }
    node_map_axes(n, axes, output);
    const track *first = NULL;
    for (int i = 0; i < n->input_count; i++) {
        const track *x = input_track(p, i);
        if (x->kind != TRACK_STREAM) {
            continue;
        }
        int own = axes[i];
        if (own == AXIS_NONE) {
            return "it works across time, so a result would depend on frames without limit";
        }
        if (first && own != *axis) {
            return "it relates frames of signals that run along different axes";
        }
        if (first && (x->outer != first->outer || x->pulse != first->pulse)) {
            return "its inputs run at different rates";
        }
        first = x;
        *axis = own;
    }
    return NULL;
}

void pulse_mapped(pulser *p, const node *n) {
    value **inputs = NULL;
    if (!static_inputs(p, n->op == &op_resize ? 1U << RESIZE_INPUT_SIZES : 0, &inputs)) {
        return;
    }
    int axis = AXIS_NONE, *axes = arena_new(&p->b.graph->arena, int, n->input_count);
    if (!axes) {
        builder_fail_memory(&p->b);
        return;
    }
    const char *obstacle = find_axis(p, n, 0, axes, &axis);
    if (obstacle) {
        block(p, obstacle);
        return;
    }
    track common = align_inputs(p, 0, n->input_count, 1, inputs);
    if (n->op == &op_resize && input_track(p, RESIZE_INPUT_SIZES)->kind == TRACK_BLOCKED) {
        inputs[RESIZE_INPUT_SIZES] =
            emit_step_sizes(p, node_input_fact(n, RESIZE_INPUT_SIZES), common.outer * common.pulse);
    }
    /* Before the node is made, since a size from tracing would not fit the pulse. */
    if (!dim_mentions(fact_dim(&n->outputs[0]->fact, axis), p->timeline.length)) {
        block(p, "it ties the signal to a fixed length, as when tracing has written down that of "
                 "its example");
        return;
    }
    value **outputs = inputs + n->input_count;
    emit_like(&p->b, n, inputs, outputs);
    for (int i = 0; i < n->output_count; i++) {
        obstacle = find_axis(p, n, i, axes, &axis);
        if (obstacle) {
            block_output(p, i, obstacle);
        } else {
            set_stream(p, i, outputs[i], axis, common.outer, common.delay);
            track_of(p, n->outputs[i])->timeless = common.timeless && !(n->op->flags & OP_IMPURE);
        }
    }
}
