#include <inttypes.h>

#include "ops/text/pattern.h"
#include "ops/text/pieces.h"
#include "ops/text/strings.h"

static status infer_full_match(inference *c) {
    const pattern_set *patterns = NULL;
    c->out->type = SPRAT_BOOL;
    TRY(infer_on_strings(c, 2));
    return patterns_of_node(c->node, 1, true, &patterns);
}

static status prepare_full_match(step *s, arena *plan) {
    (void)plan;
    return patterns_of_node(s->node, 1, true, (const pattern_set **)&s->params);
}

static status run_full_match(const step *s, const run_context *c) {
    const sprat_string *x = s->in->data;
    matcher *m = NULL;
    TRY(matcher_create(s->params, c->heap, &m));
    for (int64_t i = 0, count = view_count(s->in); i < count; i++) {
        TRY(watch_spend(CALL_WORK + (int64_t)x[i].size));
        sprat_string match = {0};
        status result = matcher_begin(m, x[i]);
        result = result == SPRAT_OK ? matcher_find(m, 0, x[i], 0, &match) : result;
        if (result != SPRAT_OK) {
            return fail_within(result, "element %" PRId64, i);
        }
        ((bool *)s->out->data)[i] = match.data != NULL;
    }
    return SPRAT_OK;
}

const op op_full_match = {
    .name = "full_match",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_full_match,
    .prepare = prepare_full_match,
    .run = run_full_match,
    .map_axis = map_axis_of_strings,
};
