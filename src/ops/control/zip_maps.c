#include "ops/ml/tabular.h"

static status infer_zip(inference *c) {
    const fact *keys = c->in[0], *x = c->in[1];
    if ((keys->type != SPRAT_I64 && keys->type != SPRAT_STRING) || x->type != SPRAT_F32) {
        return fail(SPRAT_ERROR_MODEL, "it takes int64 or string keys, and float32 values");
    }
    c->out->type = SPRAT_SEQUENCE_OF(SPRAT_MAP_OF(keys->type, x->type));
    TRY(fact_set_rank(c->out, 1));
    c->out->shape[0] = fact_dim(x, 0);
    if ((x->rank != 2 && x->rank != RANK_UNKNOWN) || dim_differ(fact_dim(x, 1), fact_count(keys))) {
        return fail(SPRAT_ERROR_SHAPE, "the values must be a matrix with a column for each key");
    }
    return SPRAT_OK;
}

static status run_zip(const step *s, const run_context *c) {
    static const int64_t pair = 2;
    const view *keys = &s->in[0], *x = &s->in[1];
    int64_t rows = x->shape[0];
    const int64_t *width = arena_copy(c->heap, &x->shape[1], sizeof *width);
    void *own_keys = arena_copy(c->heap, keys->data, view_bytes(keys));
    float *values = arena_copy(c->heap, x->data, view_bytes(x));
    sprat_tensor *halves = arena_new(c->heap, sprat_tensor, 2 * rows), *maps = s->out->data;
    if (!width || !own_keys || !values || !halves) {
        return fail_memory();
    }
    for (int64_t i = 0; i < rows; i++, halves += 2) {
        halves[0] = (sprat_tensor){keys->type, 1, width, own_keys};
        halves[1] = (sprat_tensor){x->type, 1, width, values + i * *width};
        maps[i] = (sprat_tensor){SPRAT_ITEM(s->out->type), 1, &pair, halves};
    }
    return SPRAT_OK;
}

static int map_zip_axis(const inference *c, int input, int axis, int output) {
    (void)c, (void)output;
    return input == 1 && axis == 0 ? 0 : AXIS_NONE;
}

const op op_zip_maps = {
    .name = "zip_maps",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_zip,
    .run = run_zip,
    .map_axis = map_zip_axis,
};
