#include "kernels/masks.h"
#include "ops/math/arithmetic.h"
#include "ops/math/broadcast.h"
#include "ops/math/elementwise.h"

static dim choose_item(dim condition, dim a, dim b) {
    if (dim_is_fixed(condition)) {
        return condition.value ? a : b;
    }
    return dim_equal(a, b) ? a : dim_unknown();
}

static status infer_where(inference *c) {
    dtype type = c->out[0].type = c->in[1]->type;
    if (c->in[0]->type != SPRAT_BOOL) {
        return fail(SPRAT_ERROR_MODEL, "the condition must be bool, but is %s",
                    dtype_label(c->in[0]->type).text);
    }
    if (c->in[2]->type != type) {
        return fail(SPRAT_ERROR_MODEL, "the choices must have one type, but are %s and %s",
                    dtype_label(type).text, dtype_label(c->in[2]->type).text);
    }
    TRY(infer_broadcast(c));
    bool followed = c->in[0]->items || c->in[1]->items || c->in[2]->items;
    dim *items = followed && dtype_carries_sizes(type) ? inference_items(c, 0) : NULL;
    for (int64_t i = 0; items && i < fact_count(&c->out[0]).value; i++) {
        items[i] =
            choose_item(broadcast_item(c, 0, i), broadcast_item(c, 1, i), broadcast_item(c, 2, i));
    }
    return SPRAT_OK;
}

static bool where_block(const void *context, const block *b) {
    const step *s = context;
    KERNELS(mask_kernels)
        ->select((int64_t)dtype_size(s->out[0].type), b->to, b->from[0], b->from[1], b->from[2],
                 b->count);
    return true;
}

static status prepare_where(step *s, arena *plan) {
    return prepare_broadcast(s, plan, (loop_options){.takes_repeats = true});
}

static status run_where(const step *s, const run_context *c) {
    run_broadcast(s, c, where_block);
    return SPRAT_OK;
}

const op op_where = {
    .name = "where",
    .flags = OP_ELEMENTWISE | OP_IN_PLACE,
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .infer = infer_where,
    .arrange = arrange_broadcast,
    .prepare = prepare_where,
    .run = run_where,
    .map_axis = map_axis_broadcast,
};

value *emit_where(builder *b, value *condition, value *x, value *y) {
    return emit(b, &op_where, NULL, INPUTS(condition, x, y));
}
