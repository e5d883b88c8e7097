#include <string.h>

#include "ops/ml/tabular.h"
#include "ops/shape/shape.h"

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

status name_map_halves(graph *g) {
    static const char *const halves[] = {"keys", "values"};
    for (size_t i = 0; i < g->outputs.count; i++) {
        const value *v = g->outputs.items[i].value;
        while (value_from(v, &op_identity)) {
            v = v->producer->inputs[0];
        }
        const node *zip = value_from(v, &op_zip_maps);
        for (size_t k = 0; zip && k < COUNT_OF(halves); k++) {
            const char *name =
                arena_format(&g->arena, "%s.%s", g->outputs.items[i].name, halves[k]);
            if (!name) {
                return fail_memory();
            }
            TRY(graph_find_value(g, name) ? SPRAT_OK : graph_name_value(g, name, zip->inputs[k]));
        }
    }
    return SPRAT_OK;
}

static status infer_unzip(inference *c) {
    dtype both = SPRAT_ITEM(c->in[0]->type);
    c->out[0].type = SPRAT_KIND(both);
    c->out[1].type = SPRAT_ITEM(both);
    if (SPRAT_KIND(c->in[0]->type) != SPRAT_MAP || dtype_is_container(c->out[1].type) ||
        dim_differ(fact_count(c->in[0]), dim_of(2))) {
        return fail(SPRAT_ERROR_MODEL, "the input must be a map to numbers or strings");
    }
    TRY(fact_set_rank(&c->out[0], 1));
    return fact_set_rank(&c->out[1], 1);
}

static status run_unzip(const step *s, const run_context *c) {
    for (int i = 0; i < 2; i++) {
        const sprat_tensor *half = (const sprat_tensor *)s->in->data + i;
        if (half->dtype != s->out[i].type || half->rank != 1) {
            return fail(SPRAT_ERROR_SHAPE, "a map is a vector of keys and a vector of values");
        }
        void *to = NULL;
        TRY(step_output(s, c, i, 1, half->shape, &to));
        if (half->shape[0] > 0) {
            memcpy(to, half->data, (size_t)half->shape[0] * dtype_size(half->dtype));
        }
    }
    return SPRAT_OK;
}

const op op_unzip_map = {
    .name = "unzip_map",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 2,
    .infer = infer_unzip,
    .run = run_unzip,
};
