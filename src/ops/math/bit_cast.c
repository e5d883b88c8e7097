#include "ops/math/arithmetic.h"
#include "ops/math/broadcast.h"
#include "ops/math/elementwise.h"

static status infer_bit_cast(inference *c) {
    dtype from = c->in[0]->type, to = c->out[0].type = ((const bit_cast_attrs *)c->attrs)->to;
    if (!dtype_is_number_or_bool(from) || !dtype_is_number_or_bool(to) ||
        dtype_bits(from) != dtype_bits(to)) {
        return fail(SPRAT_ERROR_MODEL, "cannot read the bits of %s as %s: widths must match",
                    dtype_label(from).text, dtype_label(to).text);
    }
    fact_copy_shape(&c->out[0], c->in[0]);
    return SPRAT_OK;
}

static status prepare(step *s, arena *plan) {
    return prepare_broadcast(s, plan, (loop_options){0});
}

static bool bit_cast_block(const void *context, const block *b) {
    dtype to = ((const step *)context)->out[0].type;
    /* A bool must stay 0 or 1. */
    cast_row(to, b->to, to == SPRAT_BOOL ? SPRAT_U8 : to, b->from[0].data, b->count);
    return true;
}

static status run_bit_cast(const step *s, const run_context *c) {
    run_broadcast(s, c, bit_cast_block);
    return SPRAT_OK;
}

const op op_bit_cast = {
    .name = "bit_cast",
    .flags = OP_ELEMENTWISE,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(bit_cast_attrs),
    .fields = (const field[]){DTYPE_FIELD(bit_cast_attrs, to), {0}},
    .infer = infer_bit_cast,
    .arrange = arrange_broadcast,
    .prepare = prepare,
    .run = run_bit_cast,
    .map_axis = map_axis_broadcast,
};
