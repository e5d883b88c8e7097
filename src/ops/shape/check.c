#include "ops/shape/check.h"

#include <string.h>

/* How many elements are known, and how many of those are false. */
static int64_t count_known(const fact *condition, int64_t *false_count) {
    dim count = fact_count(condition);
    int64_t known = 0;
    *false_count = 0;
    if (!dim_is_fixed(count) || (!condition->data && !condition->items)) {
        return 0;
    }
    for (int64_t i = 0; i < count.value; i++) {
        dim item = fact_item(condition, i);
        known += dim_is_fixed(item);
        *false_count += dim_is(item, 0);
    }
    return known;
}

bool fact_is_all_true(const fact *condition) {
    int64_t false_count = 0;
    return dim_is(fact_count(condition), count_known(condition, &false_count)) && false_count == 0;
}

static status infer(inference *c) {
    const fact *message = c->in[2];
    if (c->in[1]->type != SPRAT_BOOL || message->type != SPRAT_STRING || message->rank != 0) {
        return fail(SPRAT_ERROR_MODEL, "it needs a bool condition and one string");
    }
    int64_t false_count = 0;
    count_known(c->in[1], &false_count);
    if (false_count > 0) {
        const sprat_string *words = message->data ? message->data : &(sprat_string){"failed", 6};
        return fail(SPRAT_ERROR_SHAPE, "%.*s", (int)min_i64((int64_t)words->size, 1000),
                    words->data);
    }
    fact_copy_shape(&c->out[0], c->in[0]);
    dim *items = inference_items(c, 0);
    for (int64_t i = 0; items && i < fact_count(c->in[0]).value; i++) {
        items[i] = fact_item(c->in[0], i);
    }
    return SPRAT_OK;
}

static void arrange(step *s) {
    memcpy(s->out[0].strides, s->in[0].strides, sizeof s->in[0].strides);
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)c;
    (void)output;
    return input == 0 ? axis : AXIS_NONE;
}

const op op_check = {
    .name = "check",
    .flags = OP_VIEW,
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .value_inputs = 1U << 1 | 1U << 2,
    .infer = infer,
    .arrange = arrange,
    .map_axis = map_axis,
};

value *emit_check(builder *b, value *x, value *condition, const char *message) {
    if (condition->fact.type == SPRAT_BOOL && fact_is_all_true(&condition->fact)) {
        return x;
    }
    sprat_string words = {message, strlen(message)};
    return emit(b, &op_check, NULL,
                INPUTS(x, condition, emit_data(b, SPRAT_STRING, 0, NULL, &words)));
}
