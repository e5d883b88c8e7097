/* Transposes and reshapes around matrix products. */
#include "ops/math/matmul.h"

#include "ops/shape/shape.h"
#include "passes/simplify/rules.h"

/* x, if `v` is x with its last two axes swapped. */
static value *before_swap(const value *v) {
    const node *n = value_from(v, &op_transpose);
    int rank = v->fact.rank, order[MAX_RANK];
    if (!n || rank < 2 || permutation_of(n, rank, order) != SPRAT_OK) {
        return NULL;
    }
    for (int axis = 0; axis < rank; axis++) {
        if (order[axis] != (axis < rank - 2 ? axis : 2 * rank - 3 - axis)) {
            return NULL;
        }
    }
    return n->inputs[0];
}

/* Packing reads a constant in any order, so its transposed copy is never made. */
static void absorb_transposes(builder *b, node *n) {
    matmul_attrs attrs = *(const matmul_attrs *)n->attrs;
    value *x = before_swap(n->inputs[0]), *y = before_swap(n->inputs[1]);
    if (x || y) {
        attrs.transpose_a ^= x != NULL;
        attrs.transpose_b ^= y != NULL;
        builder_replace(
            b, n->outputs[0],
            emit(b, &op_matmul, &attrs, INPUTS(x ? x : n->inputs[0], y ? y : n->inputs[1])));
    }
}

/* PyTorch's exporter swaps the last two axes of keys with the leading ones joined, which costs a
 * copy where the plain swap is a view. */
static void unjoin_swap(builder *b, node *n) {
    value *joined = before_swap(n->inputs[0]);
    const node *join = value_from(joined, &op_reshape);
    if (!join) {
        return;
    }
    const fact *x = &join->inputs[0]->fact, *y = &n->outputs[0]->fact;
    bool swaps = x->rank >= 2 && x->rank == y->rank;
    for (int axis = -x->rank; swaps && axis < 0; axis++) {
        swaps = dim_equal(fact_dim(x, axis), fact_dim(y, axis < -2 ? axis : -3 - axis)) &&
                (axis < -2 || dim_equal(fact_dim(x, axis), fact_dim(&joined->fact, axis)));
    }
    if (swaps) {
        builder_replace(b, n->outputs[0], emit_move_axis(b, join->inputs[0], -1, -2));
    }
}

const rewrite matmul_rewrites[] = {
    {&op_matmul, absorb_transposes},
    {&op_reshape, unjoin_swap},
    {0},
};
