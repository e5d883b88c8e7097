/* How long the outputs of tract's pulsed graphs are.
 *
 * tract records only each output's delay. Padding after the signal makes an output longer than that
 * implies, so this follows, from the pads to the outputs, where the valid frames end. */
#include <stdlib.h>

#include "formats/nnef/operation.h"
#include "graph/pulse_ports.h"
#include "ops/control/control.h"
#include "ops/math/elementwise.h"
#include "ops/nn/conv.h"
#include "ops/nn/pool.h"
#include "ops/shape/delay.h"
#include "ops/shape/shape.h"

/* Frames are counted through all steps, as if no step overlapped the last. */
typedef struct signal_end {
    value *frames; /* one past the last valid one, as an int64; NULL if no pad has set it */
    int axis;
} signal_end;

void note_signal_end(call *c, value *v, value *frames) {
    if (c->level == &c->r->top) {
        builder_check(c->b, list_push(&c->r->signal_ends,
                                      (noted_end){.value = v, .frames = frames, .like = NULL}));
    }
}

void note_same_end(call *c, value *v, value *like) {
    builder_check(
        c->b, list_push(&c->r->signal_ends, (noted_end){.value = v, .frames = NULL, .like = like}));
}

static signal_end after_window(builder *b, signal_end end, int64_t extent, int64_t stride) {
    value *reach = emit_binary(b, BINARY_ADD, end.frames, emit_i64(b, stride - extent));
    return (signal_end){emit_binary(b, BINARY_DIV, reach, emit_i64(b, stride)), end.axis};
}

static signal_end through_window(builder *b, const node *n, signal_end end) {
    const window *w = n->op == &op_conv ? &((const conv_attrs *)n->attrs)->window
                                        : &((const pool_attrs *)n->attrs)->window;
    int axis = end.axis - 2;
    dim size =
        n->op == &op_conv ? fact_dim(node_input_fact(n, 1), end.axis) : dim_of(w->size[axis]);
    return after_window(b, end, window_extent(w, axis, size).value, window_stride(w, axis));
}

static signal_end through_slice(builder *b, const node *n, signal_end end) {
    const fact *inputs[] = {node_input_fact(n, 0), node_input_fact(n, 1), node_input_fact(n, 2),
                            node_input_fact(n, 3), node_input_fact(n, 4)};
    slice_range ranges[MAX_RANK];
    const slice_range *along = &ranges[end.axis];
    return slice_ranges(inputs, ranges) && dim_is_fixed(along->start) && along->step > 0
               ? after_window(b, end, along->start.value + 1, along->step)
               : (signal_end){0};
}

static signal_end through(builder *b, const node *n, int input, int output, signal_end end) {
    int axis = node_map_axis(n, input, end.axis, output);
    if (axis != AXIS_NONE || n->op == &op_border) {
        return (signal_end){end.frames, axis == AXIS_NONE ? end.axis : axis};
    }
    if (n->op == &op_delay) {
        const delay_attrs *attrs = n->attrs;
        return after_window(b, end, 1 - attrs->delay - attrs->overlap, 1);
    }
    if (n->op == &op_scan) {
        bool stacked = output >= ((const scan_attrs *)n->attrs)->carried_count;
        return stacked && end.axis == 0 ? end : (signal_end){0};
    }
    if ((n->op == &op_conv || n->op == &op_pool) && input == 0 && end.axis >= 2) {
        return through_window(b, n, end);
    }
    return n->op == &op_slice && input == 0 ? through_slice(b, n, end) : (signal_end){0};
}

/* The streams that enter one operator have the same length, so any of them gives it. */
static void follow(reader *r, signal_end *ends, const noted_end **noted) {
    const node *last = r->graph->last;
    for (const node *n = r->graph->first; n; n = n == last ? NULL : n->next) {
        for (int output = 0; output < n->output_count; output++) {
            int id = n->outputs[output]->id;
            if (noted[id] && noted[id]->frames) {
                int axis = ((const border_attrs *)n->attrs)->axis;
                ends[id] =
                    (signal_end){noted[id]->frames, axis_from_front(axis, n->inputs[0]->fact.rank)};
            } else if (noted[id]) {
                ends[id] = ends[noted[id]->like->id];
            }
            for (int input = 0; input < n->input_count && !ends[id].frames; input++) {
                const value *x = n->inputs[input];
                if (x && ends[x->id].frames) {
                    ends[id] = through(&r->top.b, n, input, output, ends[x->id]);
                }
            }
        }
    }
}

status add_length_outputs(reader *r) {
    graph *g = r->graph;
    builder *b = &r->top.b;
    signal_end *ends = arena_new(&r->arena, signal_end, g->value_count);
    const noted_end **noted = (const noted_end **)arena_new(&r->arena, noted_end *, g->value_count);
    if (!ends || !noted) {
        return fail_memory();
    }
    for (size_t i = 0; i < r->signal_ends.count; i++) {
        noted[r->signal_ends.items[i].value->id] = &r->signal_ends.items[i];
    }
    follow(r, ends, noted);
    const char *delays = graph_property(g, PULSE_DELAYS);
    for (size_t i = 0, count = g->outputs.count; i < count; i++) {
        char *rest = NULL;
        int64_t delay = strtoll(delays, &rest, 10);
        delays = *rest == ',' ? rest + 1 : rest;
        value *end = ends[g->outputs.items[i].value->id].frames;
        if (end) {
            const char *name = arena_format(&r->arena, PULSE_LENGTH ".%zu", i);
            value *length =
                emit_unary(b, UNARY_RELU, emit_binary(b, BINARY_SUB, end, emit_i64(b, delay)));
            TRY(b->status);
            TRY(name ? graph_add_output(g, name, length, NULL) : fail_memory());
        }
    }
    return b->status;
}
