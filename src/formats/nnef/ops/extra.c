/* tract_extra: normalising by an exponential moving average along one axis. */
#include "formats/nnef/operation.h"
#include "ops/control/control.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

enum { AVERAGE, FRAME, COUNTS, STEP_INPUTS };

/* Maps (average, frame, whether it counts?) to the next average, twice. */
static graph *step_body(call *c, level *body, value *const *inputs, int count) {
    float alpha = (float)scalar_argument(c, "alpha");
    if (!builder_check(c->b, level_open(body, c->level, false))) {
        return NULL;
    }
    builder *b = &body->b;
    value *own[STEP_INPUTS] = {0};
    for (int i = 0; i < count; i++) {
        fact f = i == AVERAGE ? inputs[i]->fact : fact_of_row(&inputs[i]->fact);
        own[i] = level_input(body, &f);
    }
    value *fresh = emit_binary_scalar(b, BINARY_MUL, own[FRAME], 1 - alpha);
    value *next =
        emit_binary(b, BINARY_ADD, fresh, emit_binary_scalar(b, BINARY_MUL, own[AVERAGE], alpha));
    next = own[COUNTS] ? emit_where(b, own[COUNTS], next, own[AVERAGE]) : next;
    return level_close(body, INPUTS(next, next));
}

/* The average after each frame of x. In a pulsed graph it lasts from step to step. */
static value *moving_average(call *c, value *x) {
    builder *b = c->b;
    int axis = axis_argument(c, "axis");
    int64_t skip = integer_argument(c, "skip");
    value *initial = typed_argument(c, "state", x->fact.type);
    if (rank_of(c, initial) != rank_of(c, x) - 1 || axis < 0) {
        refuse_argument(c, "state", "of the input's shape without its axis 'axis'");
    }
    bool lasts = c->r->is_pulsed && c->level == &c->r->top && !integer_argument(c, "stateless");
    size_t slot = 0;
    value *inputs[STEP_INPUTS] = {lasts ? pulse_state_open(c, initial, &slot) : initial};
    inputs[FRAME] = emit_move_axis(b, x, axis, 0);
    if (skip > 0) {
        inputs[COUNTS] = pulse_is_past(c, emit_positions(b, inputs[FRAME], 0), skip);
    }
    int count = skip > 0 ? STEP_INPUTS : COUNTS;
    level body = {0};
    value *outputs[2];
    graph *each = step_body(c, &body, inputs, count);
    emit_node(b,
              &(node_spec){.op = &op_scan,
                           .attrs = &(scan_attrs){1},
                           .inputs = inputs,
                           .input_count = count,
                           .output_count = 2,
                           .bodies = {each}},
              outputs);
    level_free(&body);
    if (lasts) {
        pulse_state_close(c, slot, outputs[0]);
    }
    return emit_move_axis(b, outputs[1], 0, axis);
}

static datum load_mean_norm(call *c) {
    value *x = tensor_argument(c, "input");
    value *centred = emit_binary(c->b, BINARY_SUB, x, moving_average(c, x));
    return give(
        c, emit_binary_scalar(c->b, BINARY_DIV, centred, scalar_argument(c, "scaling_factor")));
}

static datum load_unit_norm(call *c) {
    builder *b = c->b;
    value *x = tensor_argument(c, "input");
    bool is_complex = integer_argument(c, "complex");
    value *magnitude = NULL;
    if (is_complex) {
        if (!dim_is(fact_dim(&x->fact, -1), 2)) {
            refuse_argument(c, "input", "complex, with a last axis of 2");
        }
        value *squares = emit_binary(b, BINARY_MUL, x, x);
        magnitude = emit_reduce(b, REDUCE_SUM, squares, emit_i64s(b, I64S(-1)), false);
    }
    magnitude = is_complex ? emit_unary(b, UNARY_SQRT, magnitude) : emit_unary(b, UNARY_ABS, x);
    magnitude = emit_binary_scalar(b, BINARY_MAX, magnitude, scalar_argument(c, "epsilon"));
    value *root = emit_unary(b, UNARY_SQRT, moving_average(c, magnitude));
    return give(c, emit_binary(b, BINARY_DIV, x, is_complex ? emit_unsqueeze(b, root, -1) : root));
}

#define AVERAGING "input, state, axis, alpha, skip = 0, stateless = false"

const operation extra_operations[] = {
    {"tract_extra_exp_mean_norm(" AVERAGING ", scaling_factor)", .load = load_mean_norm,
     .flags = WIDENS},
    {"tract_extra_exp_unit_norm(" AVERAGING ", complex = false, epsilon = 1e-14)",
     .load = load_unit_norm, .flags = WIDENS},
    {0},
};
