#include <string.h>

#include "ops/ml/tabular.h"
#include "ops/sparse/sparse_rows.h"

static status infer_densify(inference *c) {
    int64_t width = ((const densify_attrs *)c->attrs)->width;
    return width < 0 || width > INT32_MAX ? fail(SPRAT_ERROR_MODEL, "the width is out of range")
                                          : infer_sparse_rows(c, dim_of(width));
}

static void densify_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const int32_t *columns = s->in[0].data;
    const float *values = s->in[1].data;
    int64_t length = sparse_row_length(s->in), width = sparse_row_length(s->out);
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
    int64_t width = sparse_row_length(s->out);
    pool_ranges(c->pool, view_count(s->out) / width, width + 4 * sparse_row_length(s->in),
                densify_range, (void *)s);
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
