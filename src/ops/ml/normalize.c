#include "kernels/norm_f64.h"
#include "ops/math/along.h"
#include "ops/math/arithmetic.h"
#include "ops/ml/tabular.h"

static status infer_normalize(inference *c) {
    if (c->in[0]->type != SPRAT_F32 && c->in[0]->type != SPRAT_F64) {
        return fail(SPRAT_ERROR_MODEL, "it takes float32 or float64");
    }
    return infer_rows(c, 0, fact_dim(c->in[0], -1));
}

static void normalize_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    dtype type = s->in->type;
    int64_t length = s->in->shape[s->in->rank - 1];
    matrix_span rows = {.type = type,
                        .data = element_at(type, s->in->data, begin * length),
                        .rows = end - begin,
                        .columns = length,
                        .pitch = length};
    const norm_f64_kernels *k = KERNELS(norm_f64_kernels);
    row_norm norm = ((const normalize_attrs *)s->attrs)->norm;
    void *to = element_at(type, s->out->data, begin * length);
    if (length > SHORT_LINE) {
        k->unit_lines(norm, to, &rows, true);
        return;
    }
    for (int64_t r = 0; r < rows.rows; r += COLUMN_STAGE) {
        column_stage room;
        matrix_span columns = rows_as_columns(&room, &rows, r);
        k->unit_lines(norm, &room, &columns, false);
        transpose_dense(dtype_size(type), element_at(type, to, r * length), &room, length,
                        columns.columns);
    }
}

static status run_normalize(const step *s, const run_context *c) {
    int64_t length = s->in->shape[s->in->rank - 1];
    pool_ranges(c->pool, view_count(s->in) / length, 8 + 4 * length, normalize_range, (void *)s);
    return SPRAT_OK;
}

static const char *const norm_names[] = {"max", "l1", "l2", NULL};

const op op_normalize = {
    .name = "normalize",
    .flags = OP_IN_PLACE,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(normalize_attrs),
    .fields = (const field[]){ENUM_FIELD(normalize_attrs, norm, norm_names), {0}},
    .infer = infer_normalize,
    .run = run_normalize,
    .map_axis = map_axis_of_rows,
};
