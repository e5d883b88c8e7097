/* tract's pulsed graphs. Its operators count their own steps; ours read the ports that a stream
 * serves, which are added as they are needed. */
#include <math.h>
#include <string.h>

#include "formats/nnef/operation.h"
#include "graph/pulse_ports.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/shape/delay.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

/* ---- Ports ---- */

static value *served_input(reader *r, const char *name, const fact *f) {
    value *input = NULL;
    bool added =
        r->top.b.status == SPRAT_OK &&
        builder_check(&r->top.b, name ? graph_add_input(r->graph, name, f, &input) : fail_memory());
    return added ? input : emit_i64(&r->top.b, 0);
}

static datum counter(reader *r, const char *name, value **input) {
    fact scalar = fact_of_shape(SPRAT_I64, 0, NULL);
    *input = *input ? *input : served_input(r, name, &scalar);
    return datum_tensor(&r->top, *input);
}

datum pulse_length(reader *r) {
    return counter(r, PULSE_LENGTH, &r->length);
}

/* A graph that is not pulsed is always at its first step. */
static value *position_of(call *c) {
    datum steps =
        c->r->is_pulsed ? counter(c->r, PULSE_POSITION, &c->r->position) : datum_integer(0);
    builder_check(c->b, c->r->top.b.status);
    return datum_value(c->level, &steps, SPRAT_NONE);
}

value *pulse_state_open(call *c, value *initial, size_t *slot) {
    reader *r = c->r;
    *slot = r->next_states.count;
    const char *name = arena_format(&r->arena, PULSE_STATE "%zu", *slot);
    builder_check(c->b, list_push(&r->next_states, (port){.name = name}));
    fact f = fact_unknown(initial->fact.type);
    fact_copy_shape(&f, &initial->fact);
    value *state = served_input(r, name, &f);
    value *is_first = emit_binary(c->b, BINARY_EQUAL, position_of(c), emit_i64(c->b, 0));
    return emit_where(c->b, is_first, initial, state);
}

void pulse_state_close(call *c, size_t slot, value *next) {
    if (c->b->status == SPRAT_OK) {
        c->r->next_states.items[slot].value = next;
    }
}

value *pulse_is_past(call *c, value *frames, int64_t skip) {
    builder *b = c->b;
    value *done = emit_binary(b, BINARY_MUL, position_of(c), emit_size_of_axis(b, frames, 0));
    return emit_binary(b, BINARY_GREATER_EQUAL, emit_binary(b, BINARY_ADD, done, frames),
                       emit_i64(b, skip));
}

status add_pulse_outputs(reader *r) {
    TRY(r->is_pulsed && !r->names.present ? add_length_outputs(r) : SPRAT_OK);
    for (size_t i = 0; i < r->next_states.count; i++) {
        const port *state = &r->next_states.items[i];
        const char *name = arena_format(&r->arena, "%s" PULSE_NEXT, state->name);
        TRY(name ? graph_add_output(r->graph, name, state->value, NULL) : fail_memory());
    }
    return SPRAT_OK;
}

/* ---- Reading ---- */

static int64_t frames_argument(call *c, const char *name) {
    int64_t frames = integer_argument(c, name);
    if (frames < 0 || frames > MAX_ELEMENTS) {
        refuse_argument(c, name, "from 0 to 2^40");
    }
    return clamp_i64(frames, 0, MAX_ELEMENTS);
}

static datum load_border(call *c) {
    builder *b = c->b;
    bool masks = c->row->kind;
    value *x = tensor_argument(c, "input");
    int axis = axis_argument(c, "axis");
    int64_t begin = frames_argument(c, masks ? "begin" : "begin_input");
    dim frames = fact_dim(&x->fact, axis);
    if (!dim_is_fixed(frames)) {
        refuse_argument(c, "axis", "an axis of fixed size");
    }
    border_attrs attrs = {.axis = axis,
                          .mode = masks ? PAD_CONSTANT : border_argument(c),
                          .pulse = frames.value - frames_argument(c, "overlap"),
                          .first = -begin};
    value *end = typed_argument(c, masks ? "end" : "end_input", SPRAT_I64);
    bool endless = dim_at_most(dim_of(ENDLESS), fact_item(&end->fact, 0));
    end = endless ? NULL : emit_binary(b, BINARY_SUB, end, emit_i64(b, begin));
    value *fill = attrs.mode == PAD_CONSTANT ? typed_argument(c, "value", x->fact.type) : NULL;
    if (attrs.mode != PAD_CONSTANT && (attrs.mode != PAD_EDGE || attrs.pulse != frames.value)) {
        builder_fail(b, SPRAT_ERROR_UNSUPPORTED,
                     "the border must be constant, or replicated with no overlap");
    } else if (attrs.mode == PAD_EDGE) { /* the last frame may have come in an earlier step */
        attrs.behind = frames_argument(c, "after");
        attrs.first -= attrs.behind;
        x = emit(b, &op_delay, &(delay_attrs){.axis = axis, .delay = 0, .overlap = attrs.behind},
                 INPUTS(x));
    }
    value *y = emit(b, &op_border, &attrs, INPUTS(x, position_of(c), end, fill));
    if (!masks && end) {
        value *after = typed_argument(c, "after", SPRAT_I64);
        note_signal_end(
            c, y, emit_binary(b, BINARY_ADD, typed_argument(c, "end_input", SPRAT_I64), after));
    }
    return give(c, y);
}

/* The total so far goes in front of each step's frames. */
static datum load_running_sum(call *c) {
    builder *b = c->b;
    value *x = tensor_argument(c, "input");
    int axis = axis_from_front(axis_argument(c, "axis"), rank_of(c, x));
    if (c->level != &c->r->top) {
        builder_fail(b, SPRAT_ERROR_UNSUPPORTED, "it cannot be in the body of a scan");
        return datum_integer(0);
    }
    value *counts = pulse_is_past(c, emit_positions(b, x, axis), integer_argument(c, "skip"));
    for (int later = axis + 1; later < x->fact.rank; later++) {
        counts = emit_unsqueeze(b, counts, -1);
    }
    value *zero = emit_scalar(b, x->fact.type, 0);
    value *zeros = emit_expand(b, zero, emit_shape(b, emit_slice(b, x, axis, 0, 1)));
    size_t slot = 0;
    value *so_far = pulse_state_open(c, zeros, &slot);
    x = emit_concat(b, axis, INPUTS(so_far, emit_where(b, counts, x, zero)));
    x = emit(b, &op_cumulative, &(cumulative_attrs){.kind = CUMULATIVE_SUM},
             INPUTS(x, emit_i64(b, axis)));
    pulse_state_close(c, slot, emit_slice(b, x, axis, -1, INT64_MAX));
    bool exclusive = integer_argument(c, "exclusive");
    value *y = emit_slice(b, x, axis, !exclusive, exclusive ? -1 : INT64_MAX);
    note_same_end(c, y, tensor_argument(c, "input"));
    return give(c, y);
}

/* ---- Writing ---- */

static bool save_delay(writer *w, const node *n, const operation *row) {
    (void)row;
    const delay_attrs *attrs = n->attrs;
    return write_node(w, "tract_pulse_delay($0, axis = %d, delay = %lld, overlap = %lld)",
                      axis_from_front(attrs->axis, n->inputs[0]->fact.rank),
                      (long long)attrs->delay, (long long)attrs->overlap);
}

enum { X, POSITION, END, FILL };

/* Whether it only fills what comes before the signal, with a number. */
static bool is_causal_border(const node *n, double *fill) {
    const border_attrs *attrs = n->attrs;
    const fact *x = &n->inputs[X]->fact;
    *fill = 0;
    return n->op == &op_border && attrs->mode == PAD_CONSTANT && !n->inputs[END] &&
           attrs->behind + attrs->ahead == 0 && attrs->first <= 0 && x->type == SPRAT_F32 &&
           fact_is_fixed(x) && !dim_is(fact_count(x), 0) &&
           attrs->pulse <= fact_dim(x, attrs->axis).value &&
           (!n->inputs[FILL] || (fact_scalar(&n->inputs[FILL]->fact, fill) && isfinite(*fill)));
}

bool is_implied_input(const port *input) {
    const value *v = input->value;
    bool implied = strcmp(input->name, PULSE_POSITION) == 0 && v->uses && !v->exports;
    for (const use *u = v->uses; implied && u; u = u->next) {
        implied = u->node->op == &op_border && u->input == POSITION &&
                  is_causal_border(u->node, &(double){0});
    }
    return implied;
}

static bool save_border(writer *w, const node *n, const operation *row) {
    (void)row;
    const border_attrs *attrs = n->attrs;
    const value *steps = n->inputs[POSITION];
    const fact *x = &n->inputs[X]->fact;
    double fill = 0;
    if (steps->constant || w->identifiers[steps->id] || !is_causal_border(n, &fill)) {
        return false;
    }
    long long begin = -attrs->first;
    return write_node(
        w,
        "tract_pulse_pulse_pad($0, axis = %d, before = %lld, after = 0, begin_input = %lld, "
        "end_input = %lld, border = 'constant', value = %s, overlap = %lld)",
        axis_from_front(attrs->axis, x->rank), begin, begin, (long long)ENDLESS,
        scalar_text(w, (float)fill), (long long)(fact_dim(x, attrs->axis).value - attrs->pulse));
}

const operation pulse_operations[] = {
    {"tract_pulse_delay(input, axis, delay, overlap) ="
     "  sprat_delay(input, axis = axis, delay = delay, overlap = overlap)",
     .op = &op_delay, .save = save_delay},
    {"tract_pulse_pulse_pad(input, axis, before, after, begin_input, end_input, border, value = "
     "0.0,"
     "                      overlap = 0)",
     .load = load_border, .kind = false, .op = &op_border, .save = save_border},
    {"tract_pulse_mask(input, axis, begin, end, value)", .load = load_border, .kind = true},
    {"tract_pulse_cumsum(input, axis, exclusive = false, skip = 0)", .load = load_running_sum,
     .flags = WIDENS},
    {0},
};
