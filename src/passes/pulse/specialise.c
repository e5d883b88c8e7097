/* The copy of a graph that the pulse pass reads: every size in it is a number or follows from the
 * signal's length, as far as that can be worked out. */
#include "passes/pulse/specialise.h"

#include <math.h>

#include "ops/math/elementwise.h"
#include "ops/nn/attention.h"
#include "ops/shape/shape.h"
#include "passes/simplify/simplify.h"

/* ---- Sizes that an exporter computes in floating point, as in ceil(length / hop) ---- */

typedef struct ratio {
    dim numerator; /* unknown if the value is not such a ratio */
    int64_t denominator;
} ratio;

enum { LARGEST_DENOMINATOR = 1 << 24, DEEPEST = 12 };

static ratio whole(dim number) {
    return (ratio){number, 1};
}

static ratio ratio_of_number(double number) {
    for (int64_t denominator = 1; denominator <= 1024 && fabs(number) < 0x1p40; denominator *= 2) {
        double scaled = number * (double)denominator;
        if (scaled == floor(scaled)) {
            return (ratio){dim_of((int64_t)scaled), denominator};
        }
    }
    return whole(dim_unknown());
}

static ratio combine(binary_kind kind, ratio a, ratio b) {
    dim left = dim_mul(a.numerator, dim_of(b.denominator));
    dim right = dim_mul(b.numerator, dim_of(a.denominator));
    int64_t denominator = a.denominator * b.denominator;
    switch (kind) {
    case BINARY_ADD:
        return (ratio){dim_add(left, right), denominator};
    case BINARY_SUB:
        return (ratio){dim_sub(left, right), denominator};
    case BINARY_MUL:
        return (ratio){dim_mul(a.numerator, b.numerator), denominator};
    case BINARY_DIV:
        return dim_is_fixed(right) && right.value > 0 ? (ratio){left, right.value}
                                                      : whole(dim_unknown());
    default:
        return whole(dim_unknown());
    }
}

static ratio ratio_of(const value *v, int depth);

static ratio ratio_of_result(const node *n, int depth) {
    ratio x = ratio_of(n->inputs[0], depth);
    if (n->op == &op_binary && dtype_is_float(n->outputs[0]->fact.type)) {
        return combine(((const binary_attrs *)n->attrs)->kind, x, ratio_of(n->inputs[1], depth));
    }
    unary_kind kind =
        n->op == &op_unary ? ((const unary_function *)n->attrs)->kind : UNARY_IDENTITY;
    if (kind == UNARY_FLOOR || kind == UNARY_CEIL) {
        return whole(
            (kind == UNARY_FLOOR ? dim_div : dim_ceil_div)(x.numerator, dim_of(x.denominator)));
    }
    dtype type = n->outputs[0]->fact.type;
    bool widens = n->op == &op_cast && (type == SPRAT_F32 || type == SPRAT_F64);
    return widens || (n->op->flags & OP_VIEW) ? x : whole(dim_unknown());
}

static ratio ratio_of(const value *v, int depth) {
    double number = 0;
    if (!v || !dim_is(fact_count(&v->fact), 1) || depth > DEEPEST) {
        return whole(dim_unknown());
    }
    if (!dtype_is_float(v->fact.type)) {
        return whole(fact_item(&v->fact, 0));
    }
    if (fact_scalar(&v->fact, &number)) {
        return ratio_of_number(number);
    }
    ratio r = v->producer && v->producer->input_count > 0 ? ratio_of_result(v->producer, depth + 1)
                                                          : whole(dim_unknown());
    return r.denominator <= LARGEST_DENOMINATOR ? r : whole(dim_unknown());
}

static void follow_through_floats(graph *g, value *v) {
    const node *cast = value_from(v, &op_cast);
    if (!cast || !dtype_is_float(cast->inputs[0]->fact.type) ||
        (v->fact.type != SPRAT_I64 && v->fact.type != SPRAT_I32)) {
        return;
    }
    /* A cast rounds towards zero, which is down for what is not negative. */
    ratio r = ratio_of(cast->inputs[0], 0);
    dim size = dim_div(r.numerator, dim_of(r.denominator));
    if (!dim_is_unknown(size) && (r.denominator == 1 || dim_at_most(dim_of(0), r.numerator))) {
        v->fact.items = arena_copy(&g->arena, &size, sizeof size);
    }
}

/* ---- Shapes that tracing wrote down as numbers ---- */

/* Where a reshape of the traced graph only moves time to another axis, that axis gets x's length.
 */
static value *general_shape(builder *b, const node *traced, value *x, value *shape, dim length) {
    int64_t sizes[MAX_RANK];
    int rank = 0;
    if (!fact_is_fixed(&traced->inputs[0]->fact) ||
        !fact_integers(&shape->fact, sizes, MAX_RANK, &rank)) {
        return shape;
    }
    for (int axis = 0; axis < x->fact.rank; axis++) {
        int target = dim_mentions(x->fact.shape[axis], length) ? node_map_axis(traced, 0, axis, 0)
                                                               : AXIS_NONE;
        if (target != AXIS_NONE && sizes[target] > 1) {
            value *head = emit_i64s(b, sizes, target), *size = emit_size_of_axis(b, x, axis);
            return emit_concat(
                b, 0, INPUTS(head, size, emit_i64s(b, sizes + target + 1, rank - target - 1)));
        }
    }
    return shape;
}

/* A start in the second half of the example was most likely counted from its end. */
static void check_traced_start(builder *b, const node *traced, const value *x, dim length) {
    const fact *facts[] = {node_input_fact(traced, 0), node_input_fact(traced, 1),
                           node_input_fact(traced, 2), node_input_fact(traced, 3),
                           node_input_fact(traced, 4)};
    slice_range ranges[MAX_RANK];
    if (!fact_is_fixed(facts[0]) || !slice_ranges(facts, ranges)) {
        return;
    }
    for (int axis = 0; axis < x->fact.rank; axis++) {
        if (dim_mentions(x->fact.shape[axis], length) &&
            dim_less(dim_of(facts[0]->shape[axis].value / 2), ranges[axis].start)) {
            builder_check(b,
                          fail_at_node(traced, NULL,
                                       fail(SPRAT_ERROR_UNSUPPORTED,
                                            "cannot stream: where it starts seems to be a length "
                                            "that tracing has written down")));
        }
    }
}

static void adjust(void *context, builder *b, const node *original, value **inputs) {
    for (int i = 0; i < original->input_count; i++) {
        follow_through_floats(b->graph, inputs[i]);
    }
    if (original->op == &op_reshape) {
        inputs[1] = general_shape(b, original, inputs[0], inputs[1], *(const dim *)context);
    } else if (original->op == &op_slice) {
        check_traced_start(b, original, inputs[0], *(const dim *)context);
    }
}

/* ---- Attention along time, as its parts, which the pass can put on a band ---- */

static void open_attention(builder *b, node *n) {
    const fact *y = &n->outputs[0]->fact;
    value *inputs[ATTENTION_INPUTS];
    if (y->rank == RANK_UNKNOWN || y->rank > 4 || n->inputs[ATTENTION_SINKS] ||
        dim_is_fixed(fact_dim(&n->inputs[ATTENTION_K]->fact, -2))) {
        return;
    }
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        inputs[i] = n->inputs[i];
        for (int rank = i <= ATTENTION_V ? inputs[i]->fact.rank : 4; rank < 4; rank++) {
            inputs[i] = emit_unsqueeze(b, inputs[i], 0);
        }
    }
    value *result = emit_attention_stage(b, n->attrs, inputs, STAGE_RESULT);
    for (int rank = y->rank; rank < 4; rank++) {
        result = emit_squeeze(b, result, 0);
    }
    builder_replace(b, n->outputs[0], result);
}

status specialise(const graph *source, const pulse_input *inputs, dim length, graph *g) {
    value **copies = arena_new(&g->arena, value *, source->inputs.count);
    if (!copies) {
        return fail_memory();
    }
    for (size_t i = 0; i < source->inputs.count; i++) {
        const port *p = &source->inputs.items[i];
        fact f = fact_of_shape(p->value->fact.type, inputs[i].rank, inputs[i].shape);
        if (inputs[i].axis != AXIS_NONE) {
            f.shape[inputs[i].axis] = length;
        }
        TRY(graph_add_input(g, p->name, &f, &copies[i]));
    }
    TRY(emit_graph_as_outputs(&(builder){.graph = g}, source, copies,
                              &(copy_hook){adjust, &length}));
    TRY(simplify(g));
    static const rewrite opening[] = {{&op_attention, open_attention}, {0}};
    return graph_rewrite(g, (const rewrite *const[]){opening, NULL});
}
