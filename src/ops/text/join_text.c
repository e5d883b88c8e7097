#include <string.h>

#include "ops/text/strings.h"

status infer_on_strings(inference *c, int count) {
    for (int i = 0; i < count; i++) {
        if (c->in[i]->type != SPRAT_STRING) {
            return fail(SPRAT_ERROR_MODEL, "it takes strings, not %s",
                        dtype_label(c->in[i]->type).text);
        }
    }
    fact_copy_shape(c->out, c->in[0]);
    return SPRAT_OK;
}

int map_axis_of_strings(const inference *c, int input, int axis, int output) {
    (void)c, (void)output;
    return input == 0 ? axis : AXIS_NONE;
}

static status infer_join(inference *c) {
    return dim_differ(fact_count(c->in[0]), fact_count(c->in[1]))
               ? fail(SPRAT_ERROR_SHAPE, "the inputs must have one shape")
               : infer_on_strings(c, 2);
}

static status run_join(const step *s, const run_context *c) {
    /* Joining a text to itself, again and again, would otherwise soon fill any memory. */
    const size_t longest = (size_t)1 << 30;
    const sprat_string *a = s->in[0].data, *b = s->in[1].data;
    sprat_string *joined = s->out->data;
    for (int64_t i = view_count(s->out) - 1; i >= 0; i--) {
        if (a[i].size == 0 || b[i].size == 0) {
            joined[i] = a[i].size ? a[i] : b[i];
            continue;
        }
        size_t size = a[i].size + b[i].size;
        if (size > longest) {
            return fail(SPRAT_ERROR_LIMIT, "a joined string may have up to %zu bytes", longest);
        }
        char *bytes = arena_alloc(c->heap, size, 1);
        if (!bytes) {
            return fail_memory();
        }
        memcpy(bytes, a[i].data, a[i].size);
        memcpy(bytes + a[i].size, b[i].data, b[i].size);
        joined[i] = (sprat_string){bytes, size};
    }
    return SPRAT_OK;
}

const op op_join_text = {
    .name = "join_text",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_join,
    .run = run_join,
    .map_axis = map_axis_broadcast,
};
