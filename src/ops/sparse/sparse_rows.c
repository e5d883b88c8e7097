#include <string.h>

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

static bool shapes_differ(const fact *a, const fact *b) {
    if (a->rank == RANK_UNKNOWN || b->rank == RANK_UNKNOWN) {
        return false;
    }
    bool differ = a->rank != b->rank;
    for (int axis = 0; !differ && axis < a->rank; axis++) {
        differ = dim_differ(a->shape[axis], b->shape[axis]);
    }
    return differ;
}

static status infer_sparse(inference *c, dim width) {
    c->out->type = SPRAT_F32;
    if (c->in[0]->type != SPRAT_I32 || c->in[1]->type != SPRAT_F32) {
        return fail(SPRAT_ERROR_MODEL, "it takes int32 columns and float32 values");
    }
    if (shapes_differ(c->in[0], c->in[1])) {
        return fail(SPRAT_ERROR_SHAPE, "each column needs one value");
    }
    return infer_rows(c, 0, width);
}

enum { MATRIX = 2, ADDEND = 3 };

static int map_sparse_axis(const inference *c, int input, int axis, int output) {
    return input == MATRIX ? AXIS_NONE : map_axis_of_rows(c, 0, axis, output);
}

static int64_t row_length(const view *v) {
    return v->shape[v->rank - 1];
}

static status infer_densify(inference *c) {
    int64_t width = ((const densify_attrs *)c->attrs)->width;
    return width < 0 || width > INT32_MAX ? fail(SPRAT_ERROR_MODEL, "the width is out of range")
                                          : infer_sparse(c, dim_of(width));
}

static void densify_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const int32_t *columns = s->in[0].data;
    const float *values = s->in[1].data;
    int64_t length = row_length(s->in), width = row_length(s->out);
    float *row = (float *)s->out->data + begin * width;
    memset(row, 0, (size_t)((end - begin) * width) * sizeof *row);
    for (; begin < end; begin++, row += width) {
        for (int64_t i = begin * length; i < (begin + 1) * length; i++) {
            if (columns[i] >= 0 && columns[i] < width) {
                row[columns[i]] += values[i];
            }
        }
    }
}

static status run_densify(const step *s, const run_context *c) {
    int64_t width = row_length(s->out);
    pool_ranges(c->pool, view_count(s->out) / width, width + 4 * row_length(s->in), densify_range,
                (void *)s);
    return SPRAT_OK;
}

const op op_densify = {
    .name = "densify",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(densify_attrs),
    .fields = (const field[]){FIELD(densify_attrs, width), {0}},
    .infer = infer_densify,
    .run = run_densify,
    .map_axis = map_sparse_axis,
};

static status infer_product(inference *c) {
    const fact *matrix = c->in[MATRIX], *addend = c->in[ADDEND];
    TRY(infer_sparse(c, fact_dim(matrix, 1)));
    if (matrix->type != SPRAT_F32 || (matrix->rank != 2 && matrix->rank != RANK_UNKNOWN) ||
        (fact_is_present(addend) && addend->type != SPRAT_F32)) {
        return fail(SPRAT_ERROR_MODEL, "the matrix and the addend must be float32");
    }
    return fact_is_present(addend) && shapes_differ(addend, c->out)
               ? fail(SPRAT_ERROR_SHAPE, "the inputs have different numbers of rows")
               : SPRAT_OK;
}

static void product_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const int32_t *columns = s->in[0].data;
    const float *values = s->in[1].data, *matrix = s->in[MATRIX].data;
    int64_t length = row_length(s->in), depth = s->in[MATRIX].shape[0], width = row_length(s->out);
    float *restrict row = (float *)s->out->data + begin * width;
    size_t bytes = (size_t)((end - begin) * width) * sizeof *row;
    if (s->in[ADDEND].type == SPRAT_NONE) {
        memset(row, 0, bytes);
    } else {
        memcpy(row, (const float *)s->in[ADDEND].data + begin * width, bytes);
    }
    for (; begin < end; begin++, row += width) {
        for (int64_t i = begin * length; i < (begin + 1) * length; i++) {
            if (columns[i] < 0 || columns[i] >= depth) {
                continue;
            }
            const float *weights = matrix + columns[i] * width;
            for (int64_t k = 0; k < width; k++) {
                row[k] += values[i] * weights[k];
            }
        }
    }
}

static status run_product(const step *s, const run_context *c) {
    int64_t width = row_length(s->out);
    pool_long_ranges(c->pool, view_count(s->out) / width, (row_length(s->in) + 1) * (width + 4),
                     product_range, (void *)s);
    return SPRAT_OK;
}

static void product_cost(const inference *c, cost *total) {
    total->multiply_adds = dim_mul(fact_count(c->in[0]), fact_dim(c->in[MATRIX], 1));
}

const op op_sparse_product = {
    .name = "sparse_product",
    .min_inputs = 3,
    .max_inputs = 4,
    .outputs = 1,
    .infer = infer_product,
    .run = run_product,
    .cost = product_cost,
    .map_axis = map_sparse_axis,
};

/* An importer needs the tables that its file spells out, however little folding is allowed. */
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
