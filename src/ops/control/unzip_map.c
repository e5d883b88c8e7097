#include <string.h>

#include "ops/ml/tabular.h"
#include "ops/shape/shape.h"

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
