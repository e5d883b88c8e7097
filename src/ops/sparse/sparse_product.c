#include <string.h>

#include "ops/ml/tabular.h"
#include "ops/sparse/sparse_rows.h"

static status infer_product(inference *c) {
    const fact *matrix = c->in[MATRIX], *addend = c->in[ADDEND];
    TRY(infer_sparse_rows(c, fact_dim(matrix, 1)));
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
    int64_t length = sparse_row_length(s->in), depth = s->in[MATRIX].shape[0],
            width = sparse_row_length(s->out);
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
    int64_t width = sparse_row_length(s->out);
    pool_long_ranges(c->pool, view_count(s->out) / width,
                     (sparse_row_length(s->in) + 1) * (width + 4), product_range, (void *)s);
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
