/* Keeps one-hot encodings and word counts sparse on their way to a linear model, where each column
 * then only looks up a row of the weights. */
#include "ops/math/matmul.h"
#include "ops/ml/lookup.h"
#include "ops/ml/tabular.h"
#include "ops/shape/shape.h"
#include "ops/text/strings.h"
#include "passes/simplify/operands.h"
#include "passes/simplify/rules.h"

/* Zero times anything else is not zero. */
static bool is_finite_table(const value *v) {
    return v->constant && v->fact.type == SPRAT_F32 && tensor_is_finite(v->constant);
}

static void replace_values(builder *b, node *n, const node *dense, value *values) {
    builder_replace(b, n->outputs[0],
                    emit(b, &op_densify, dense->attrs, INPUTS(dense->inputs[0], values)));
}

static void scale_sparse(builder *b, node *n) {
    const node *dense = value_from(n->inputs[0], &op_densify);
    value *factors = n->inputs[1];
    if (!dense || !from_binary(n->outputs[0], BINARY_MUL) || !is_finite_table(factors)) {
        return;
    }
    int64_t width = ((const densify_attrs *)dense->attrs)->width;
    bool is_row = factors->constant->count == width && dim_is(fact_dim(&factors->fact, -1), width);
    if (is_row && (factors->fact.rank == 1 || factors->fact.rank <= n->inputs[0]->fact.rank)) {
        value *row = emit_table(b, emit_reshape_to(b, factors, I64S(-1)));
        value *picked = emit_direct_lookup(b, dense->inputs[0], row, emit_f32(b, 0));
        replace_values(b, n, dense, emit_binary(b, BINARY_MUL, dense->inputs[1], picked));
    }
}

/* The values have the norm of the dense row if no column comes twice, once the padding is zero. */
static void normalize_sparse(builder *b, node *n) {
    const node *dense = value_from(n->inputs[0], &op_densify);
    const node *counter = dense ? value_from(dense->inputs[0], &op_ngrams) : NULL;
    if (!counter || ((const ngrams_attrs *)counter->attrs)->width >
                        ((const densify_attrs *)dense->attrs)->width) {
        return;
    }
    value *padding = emit_binary_scalar(b, BINARY_LESS, dense->inputs[0], 0);
    value *values = emit_where(b, padding, emit_f32(b, 0), dense->inputs[1]);
    replace_values(b, n, dense, emit(b, &op_normalize, n->attrs, INPUTS(values)));
}

/* ---- Products ---- */

enum { MOST_PARTS = 4096, MOST_DEPTH = 8 };

/* Some columns of a matrix, though its other axes may be shaped otherwise. */
typedef struct part {
    value *columns;
    int64_t start, width;
} part;

typedef struct parts {
    LIST(part) list;
    int64_t width;
    bool any_sparse;
} parts;

static bool joins_columns(const node *n) {
    int axis = ((const concat_attrs *)n->attrs)->axis, rank = n->outputs[0]->fact.rank;
    bool fixed = true;
    for (int i = 0; i < n->input_count; i++) {
        fixed = fixed && dim_is_fixed(fact_dim(&n->inputs[i]->fact, -1));
    }
    return fixed && (axis == -1 || axis == rank - 1);
}

/* Looks through joins along the last axis, and through views that leave that axis alone. */
static status list_parts(parts *p, value *v, int depth) {
    const node *n = depth < MOST_DEPTH && p->list.count < MOST_PARTS ? v->producer : NULL;
    dim width = fact_dim(&v->fact, -1);
    if (n && (n->op == &op_reshape || n->op == &op_squeeze) &&
        dim_equal(fact_dim(&n->inputs[0]->fact, -1), width)) {
        return list_parts(p, n->inputs[0], depth + 1);
    }
    if (n && n->op == &op_concat && joins_columns(n)) {
        for (int i = 0; i < n->input_count; i++) {
            TRY(list_parts(p, n->inputs[i], depth + 1));
        }
        return SPRAT_OK;
    }
    p->any_sparse |= value_from(v, &op_densify) && width.value > 0;
    p->width += width.value;
    return width.value == 0 ? SPRAT_OK
                            : list_push(&p->list, (part){.columns = v,
                                                         .start = p->width - width.value,
                                                         .width = width.value});
}

static value *as_matrix(builder *b, value *v) {
    if (v->fact.rank == 2) {
        return v;
    }
    value *width = emit_size_of_axis(b, v, -1);
    return emit_reshape(b, v, emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(-1)), width)));
}

/* as_matrix() could not tell how many rows of no columns there are. */
static bool can_be_rows(const value *v) {
    return v->fact.rank == 2 || dim_less(dim_of(0), fact_dim(&v->fact, -1));
}

static value *weights_for(builder *b, const part *p, value *weights) {
    return emit_table(b, emit_slice(b, weights, 0, p->start, p->start + p->width));
}

/* One product for all the dense parts, whose join still checks their rows. NULL if there are none.
 */
static value *multiply_dense(builder *b, const parts *p, value *weights) {
    value **columns = arena_new(&b->graph->arena, value *, 2 * p->list.count);
    if (!columns) {
        return builder_fail_memory(b);
    }
    value **rows = columns + p->list.count;
    int count = 0;
    for (const part *next = p->list.items; next < p->list.items + p->list.count; next++) {
        if (!value_from(next->columns, &op_densify)) {
            columns[count] = as_matrix(b, next->columns);
            rows[count++] = weights_for(b, next, weights);
        }
    }
    if (count <= 1) {
        return count ? emit_matmul(b, columns[0], rows[0]) : NULL;
    }
    return emit_matmul(b, emit_concat(b, 1, columns, count),
                       emit_table(b, emit_concat(b, 0, rows, count)));
}

static value *multiply_parts(builder *b, const parts *p, value *weights) {
    value *sum = multiply_dense(b, p, weights);
    for (const part *next = p->list.items; next < p->list.items + p->list.count; next++) {
        const node *dense = value_from(next->columns, &op_densify);
        if (dense) {
            sum = emit(b, &op_sparse_product, NULL,
                       INPUTS(as_matrix(b, dense->inputs[0]), as_matrix(b, dense->inputs[1]),
                              weights_for(b, next, weights), sum));
        }
    }
    return sum;
}

static void multiply_sparse(builder *b, node *n) {
    const matmul_attrs *attrs = n->attrs;
    value *x = n->inputs[0], *weights = n->inputs[1];
    if (attrs->transpose_a || attrs->transpose_result || x->fact.rank != 2 ||
        !dim_is_fixed(x->fact.shape[1]) || !weights->constant || weights->fact.rank != 2) {
        return;
    }
    parts p = {0};
    bool worthwhile = builder_check(b, list_parts(&p, x, 0)) && p.any_sparse;
    for (size_t i = 0; worthwhile && i < p.list.count; i++) {
        const node *dense = value_from(p.list.items[i].columns, &op_densify);
        worthwhile = !dense || can_be_rows(dense->inputs[0]);
    }
    if (worthwhile && is_finite_table(weights)) {
        weights = attrs->transpose_b ? emit_table(b, emit_move_axis(b, weights, 0, 1)) : weights;
        builder_replace(b, n->outputs[0], multiply_parts(b, &p, weights));
    }
    mem_free(p.list.items);
}

const rewrite sparse_row_rewrites[] = {
    {&op_binary, scale_sparse},
    {&op_normalize, normalize_sparse},
    {&op_matmul, multiply_sparse},
    {0},
};
