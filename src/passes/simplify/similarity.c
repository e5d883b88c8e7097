/* The largest of a matrix product's rows or columns, without the product. */
#include "ops/math/best_similarity.h"

#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/math/reduce.h"
#include "ops/shape/shape.h"
#include "passes/simplify/rules.h"

/* The one axis that a reduction of this kind removes, counted from the end; else 0. */
static int sole_axis(const node *n, reduce_kind kind) {
    const fact *x = &n->inputs[0]->fact;
    uint32_t mask = 0;
    bool sole = ((const reduce_attrs *)n->attrs)->kind == kind &&
                reduced_axes(n->attrs, x, node_input_fact(n, 1), &mask) &&
                __builtin_popcount(mask) == 1;
    return sole ? __builtin_ctz(mask) - x->rank : 0;
}

static bool is_summed_last(const node *product, int input) {
    const matmul_attrs *attrs = product->attrs;
    return input == 0 ? !attrs->transpose_a : attrs->transpose_b;
}

/* The plain product is faster with constant weights, which it packs once, and with a batch of sets
 * that would first have to be transposed. */
static bool fusing_pays(const node *product, int sets) {
    const value *vectors = product->inputs[sets];
    bool viewed = vectors->producer && (vectors->producer->op->flags & OP_VIEW) != 0;
    return !product->inputs[1]->constant &&
           (is_summed_last(product, sets) || vectors->fact.rank == 2 || viewed);
}

/* An operand of a product, with its summed axis last. */
static value *as_vectors(builder *b, const node *product, int input) {
    value *x = product->inputs[input];
    return is_summed_last(product, input) ? x : emit_move_axis(b, x, -1, -2);
}

/* The axes but the last two, as one. Sizes are multiplied since -1 cannot stand beside a 0. */
static value *join_leading(builder *b, value *x) {
    int rank = x->fact.rank;
    if (rank <= 3) {
        return rank == 3 ? x : emit_unsqueeze(b, x, 0);
    }
    value *count = emit_reduce(b, REDUCE_PRODUCT, emit_shape_range(b, x, 0, -2), NULL, true);
    return emit_reshape(b, x, emit_concat(b, 0, INPUTS(count, emit_shape_range(b, x, -2, rank))));
}

/* Whether the queries' leading axes are the vectors', or repeat as a whole. */
static bool batches_agree(const fact *queries, const fact *vectors) {
    bool equal = queries->rank == vectors->rank, single = queries->rank <= vectors->rank;
    for (int axis = -queries->rank; axis < -2; axis++) {
        equal = equal && dim_equal(fact_dim(queries, axis), fact_dim(vectors, axis));
        single = single && dim_is(fact_dim(queries, axis), 1);
    }
    return equal || single || (queries->rank <= 3 && vectors->rank <= 3);
}

static void fuse_best_similarity(builder *b, node *n) {
    const node *product = value_from(n->inputs[0], &op_matmul);
    int axis = product ? sole_axis(n, REDUCE_MAX) : 0;
    if (axis == 0 || axis < -2 || value_sole_reader(n->inputs[0]) != n) {
        return;
    }
    const matmul_attrs *attrs = product->attrs;
    int sets = (axis == -1) != attrs->transpose_result;
    const fact *q = &product->inputs[1 - sets]->fact, *v = &product->inputs[sets]->fact;
    dim depth = fact_dim(&product->inputs[0]->fact, attrs->transpose_a ? -2 : -1);
    if (!dim_is_fixed(depth)) {
        depth = fact_dim(&product->inputs[1]->fact, attrs->transpose_b ? -1 : -2);
    }
    if (q->type != SPRAT_F32 || q->rank < 2 || v->rank < 2 || !batches_agree(q, v) ||
        !dim_is_fixed(depth) || depth.value < 1 || depth.value > MOST_SIMILARITY_DEPTH ||
        !fusing_pays(product, sets)) {
        return;
    }
    value *queries = as_vectors(b, product, 1 - sets), *vectors = as_vectors(b, product, sets);
    value *best = emit(b, &op_best_similarity, &(best_similarity_attrs){.keeps_nan = true},
                       INPUTS(join_leading(b, queries), join_leading(b, vectors)));
    if (v->rank > 3) {
        value *leading = emit_shape_range(b, vectors, 0, -2);
        best = emit_reshape(b, best,
                            emit_concat(b, 0, INPUTS(leading, emit_size_of_axis(b, queries, -2))));
    } else if (q->rank == 2 && v->rank == 2) {
        best = emit_squeeze(b, best, 0);
    }
    bool keeps = ((const reduce_attrs *)n->attrs)->keep_axes;
    builder_replace(b, n->outputs[0], keeps ? emit_unsqueeze(b, best, axis) : best);
}

static void fuse_outer_sum(builder *b, node *n) {
    const node *best = value_from(n->inputs[0], &op_best_similarity);
    if (!best || ((const best_similarity_attrs *)best->attrs)->summed ||
        sole_axis(n, REDUCE_SUM) != -1 || value_sole_reader(n->inputs[0]) != n) {
        return;
    }
    best_similarity_attrs attrs = *(const best_similarity_attrs *)best->attrs;
    attrs.summed = true;
    value *sums = emit(b, &op_best_similarity, &attrs, best->inputs, best->input_count);
    sums = emit_cast(b, sums, SPRAT_F32);
    bool keeps = ((const reduce_attrs *)n->attrs)->keep_axes;
    builder_replace(b, n->outputs[0], keeps ? emit_unsqueeze(b, sums, -1) : sums);
}

const rewrite similarity_rewrites[] = {
    {&op_reduce, fuse_best_similarity},
    {&op_reduce, fuse_outer_sum},
    {0},
};
