#include "ops/sparse/sparse_rows.h"
#include "ops/ml/tabular.h"

status infer_rows(inference *c, int output, dim width) {
    const fact *x = c->in[0];
    if (x->rank == 0) {
        return fail(SPRAT_ERROR_SHAPE, "it takes rows, not a scalar");
    }
    if (x->rank != RANK_UNKNOWN) {
        fact_copy_shape(&c->out[output], x);
        c->out[output].shape[x->rank - 1] = width;
    }
    return SPRAT_OK;
}

int map_axis_of_rows(const inference *c, int input, int axis, int output) {
    (void)output;
    return input == 0 && axis < c->in[0]->rank - 1 ? axis : AXIS_NONE;
}

bool shapes_differ(const fact *a, const fact *b) {
    if (a->rank == RANK_UNKNOWN || b->rank == RANK_UNKNOWN) {
        return false;
    }
    bool differ = a->rank != b->rank;
    for (int axis = 0; !differ && axis < a->rank; axis++) {
        differ = dim_differ(a->shape[axis], b->shape[axis]);
    }
    return differ;
}

status infer_sparse_rows(inference *c, dim width) {
    c->out->type = SPRAT_F32;
    if (c->in[0]->type != SPRAT_I32 || c->in[1]->type != SPRAT_F32) {
        return fail(SPRAT_ERROR_MODEL, "it takes int32 columns and float32 values");
    }
    if (shapes_differ(c->in[0], c->in[1])) {
        return fail(SPRAT_ERROR_SHAPE, "each column needs one value");
    }
    return infer_rows(c, 0, width);
}

int map_sparse_axis(const inference *c, int input, int axis, int output) {
    return input == MATRIX ? AXIS_NONE : map_axis_of_rows(c, 0, axis, output);
}

int64_t sparse_row_length(const view *v) {
    return v->shape[v->rank - 1];
}

/* Tables that an importer derives from the file must fold, whatever the limit on folding is. */
static int64_t allowance_for_reading(const node *n) {
    enum { GREATEST_GROWTH = 4 };
    int64_t elements = 0;
    for (int i = 0; i < n->input_count; i++) {
        const tensor *t = n->inputs[i] ? n->inputs[i]->constant : NULL;
        elements += t ? t->count * GREATEST_GROWTH : 0;
    }
    return elements;
}

value *emit_table(builder *b, value *v) {
    if (b->status != SPRAT_OK || !v->producer || v->producer->output_count != 1) {
        return v;
    }
    int64_t *allowance = &b->graph->root->foldable_elements, before = *allowance;
    *allowance += b->before ? 0 : allowance_for_reading(v->producer);
    value *table = NULL;
    bool folded = emit_folded(b, v->producer, MAX_ELEMENTS, &table);
    *allowance = min_i64(*allowance, before);
    return folded ? table : v;
}
