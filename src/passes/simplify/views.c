/* Views that do nothing, and views of views. */
#include "ops/shape/shape.h"
#include "passes/simplify/rules.h"

static bool keeps_element_order(const node *n) {
    return n && (n->op == &op_reshape || n->op == &op_squeeze || n->op == &op_unsqueeze);
}

static void drop_identity(builder *b, node *n) {
    builder_replace(b, n->outputs[0], n->inputs[0]);
}

static void drop_if_shape_is_kept(builder *b, node *n) {
    if (fact_same_shape(&n->inputs[0]->fact, &n->outputs[0]->fact)) {
        drop_identity(b, n);
    }
}

/* Looks back along a chain of reshapes for a value that already has the final shape. */
static void drop_round_trip(builder *b, node *n) {
    enum { LONGEST_CHAIN = 8 };
    const node *link = n;
    for (int i = 0; i < LONGEST_CHAIN && keeps_element_order(link); i++) {
        value *earlier = link->inputs[0];
        if (fact_same_shape(&earlier->fact, &n->outputs[0]->fact)) {
            builder_replace(b, n->outputs[0], earlier);
            return;
        }
        link = earlier->producer;
    }
}

static bool may_copy_a_size(const node *reshape) {
    const fact *shape = &reshape->inputs[1]->fact;
    if (!((const reshape_attrs *)reshape->attrs)->zero_copies) {
        return false;
    }
    for (int axis = 0; axis < reshape->outputs[0]->fact.rank; axis++) {
        if (!dim_differ(fact_item(shape, axis), dim_of(0))) {
            return true;
        }
    }
    return reshape->outputs[0]->fact.rank == RANK_UNKNOWN;
}

static void skip_inner_reshape(builder *b, node *n) {
    const node *inner = n->inputs[0]->producer;
    if (keeps_element_order(inner) && !may_copy_a_size(n)) {
        builder_replace(b, n->outputs[0], emit_reshape(b, inner->inputs[0], n->inputs[1]));
    }
}

static bool is_permutation(const node *n) {
    return n && (n->op == &op_transpose || n->op == &op_move_axis);
}

/* Leaves one transpose with an explicit order that counts from the front, or none. */
static void normalise_permutation(builder *b, node *n) {
    value *x = n->inputs[0];
    int rank = x->fact.rank, order[MAX_RANK], inner[MAX_RANK];
    if (rank == RANK_UNKNOWN || permutation_of(n, rank, order) != SPRAT_OK) {
        return;
    }
    bool merges =
        is_permutation(x->producer) && permutation_of(x->producer, rank, inner) == SPRAT_OK;
    const transpose_attrs *attrs = n->op == &op_transpose ? n->attrs : NULL;
    bool moves = false, normal = attrs && attrs->rank == rank && !merges;
    for (int axis = 0; axis < rank; axis++) {
        order[axis] = merges ? inner[order[axis]] : order[axis];
        moves = moves || order[axis] != axis;
        normal = normal && attrs->order[axis] == order[axis];
    }
    x = merges ? x->producer->inputs[0] : x;
    if (!moves || !normal) {
        builder_replace(b, n->outputs[0], moves ? emit_transpose(b, x, order, rank) : x);
    }
}

static void drop_whole_slice(builder *b, node *n) {
    int rank = n->inputs[0]->fact.rank;
    bool whole = rank != RANK_UNKNOWN;
    for (int axis = 0; whole && axis < rank; axis++) {
        whole = node_map_axis(n, 0, axis, 0) == axis;
    }
    if (whole) {
        drop_identity(b, n);
    }
}

static void drop_empty_pieces(builder *b, node *n) {
    int axis = ((const concat_attrs *)n->attrs)->axis;
    value *only = NULL;
    for (int i = 0; i < n->input_count; i++) {
        if (!dim_is(fact_dim(&n->inputs[i]->fact, axis), 0)) {
            if (only) {
                return;
            }
            only = n->inputs[i];
        }
    }
    if (only && (n->input_count == 1 || fact_same_shape(&only->fact, &n->outputs[0]->fact))) {
        builder_replace(b, n->outputs[0], only);
    }
}

const rewrite view_rewrites[] = {
    {&op_identity, drop_identity},
    {&op_expand, drop_if_shape_is_kept},
    {&op_reshape, drop_round_trip},
    {&op_squeeze, drop_round_trip},
    {&op_unsqueeze, drop_round_trip},
    {&op_reshape, skip_inner_reshape},
    {&op_transpose, normalise_permutation},
    {&op_move_axis, normalise_permutation},
    {&op_slice, drop_whole_slice},
    {&op_concat, drop_empty_pieces},
    {0},
};
