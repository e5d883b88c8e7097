#include <string.h>

#include "ops/math/arithmetic.h"
#include "ops/math/broadcast.h"
#include "ops/math/elementwise.h"
#include "ops/text/cast_text.h"

static bool is_plain(dtype type) {
    return dtype_is_number(type) || type == SPRAT_BOOL;
}

static status infer_cast(inference *c) {
    const fact *x = c->in[0];
    dtype to = c->out[0].type = ((const cast_attrs *)c->attrs)->to;
    if ((!is_plain(x->type) && x->type != SPRAT_STRING) || (!is_plain(to) && to != SPRAT_STRING)) {
        return fail(SPRAT_ERROR_MODEL, "cannot cast %s to %s", dtype_label(x->type).text,
                    dtype_label(to).text);
    }
    fact_copy_shape(&c->out[0], x);
    bool followed = x->items && dtype_carries_sizes(x->type) && dtype_carries_sizes(to);
    dim *items = followed ? inference_items(c, 0) : NULL;
    for (int64_t i = 0; items && i < fact_count(x).value; i++) {
        items[i] = to == SPRAT_BOOL ? binary_item(BINARY_NOT_EQUAL, x->type, x->items[i], dim_of(0))
                                    : item_as(to, x->items[i]);
    }
    return SPRAT_OK;
}

static bool involves_text(const step *s) {
    return s->in[0].type == SPRAT_STRING || s->out[0].type == SPRAT_STRING;
}

static void arrange_cast(step *s) {
    if (involves_text(s)) {
        view_set_order(&s->in[0], NULL);
    } else {
        arrange_broadcast(s);
    }
}

static status prepare_cast(step *s, arena *plan) {
    return prepare_broadcast(s, plan, (loop_options){0});
}

static cast_options options_of(const step *s) {
    const cast_attrs *attrs = s->attrs;
    return (cast_options){attrs->saturate, attrs->rounding};
}

static bool cast_block(const void *context, const block *b) {
    const step *s = context;
    cast_row_with(s->out[0].type, b->to, s->in[0].type, b->from[0].data, b->count, options_of(s));
    return true;
}

static status run_cast(const step *s, const run_context *c) {
    const view *x = &s->in[0], *y = &s->out[0];
    if (!involves_text(s)) {
        run_broadcast(s, c, cast_block);
    } else if (x->type == y->type) {
        memcpy(y->data, x->data, view_bytes(x));
    } else if (y->type == SPRAT_STRING) {
        return cast_to_text(y->data, x->type, x->data, view_count(x), c->heap);
    } else {
        return cast_from_text(y->type, y->data, x->data, view_count(x), options_of(s), c->heap);
    }
    return SPRAT_OK;
}

static const char *const rounding_names[] = {"up", "down", "nearest", NULL};

const op op_cast = {
    .name = "cast",
    .flags = OP_ELEMENTWISE,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(cast_attrs),
    .fields = (const field[]){DTYPE_FIELD(cast_attrs, to),
                              FIELD(cast_attrs, saturate),
                              ENUM_FIELD(cast_attrs, rounding, rounding_names),
                              FIELD(cast_attrs, skippable),
                              {0}},
    .infer = infer_cast,
    .arrange = arrange_cast,
    .prepare = prepare_cast,
    .run = run_cast,
    .map_axis = map_axis_broadcast,
};

value *emit_cast(builder *b, value *x, dtype to) {
    if (x->fact.type == to) {
        return x;
    }
    return emit(b, &op_cast, &(cast_attrs){.to = to, .saturate = true}, INPUTS(x));
}

static bool is_half(dtype type) {
    return type == SPRAT_F16 || type == SPRAT_BF16;
}

value *emit_widen(builder *b, value *x) {
    return x && is_half(x->fact.type) ? emit_cast(b, x, SPRAT_F32) : x;
}

value *emit_narrow(builder *b, value *x, dtype to) {
    if (x->fact.type != SPRAT_F32 || !is_half(to)) {
        return emit_cast(b, x, to);
    }
    return emit(b, &op_cast, &(cast_attrs){.to = to, .skippable = true}, INPUTS(x));
}

/* ---- Reinterpreting ---- */

static status infer_bit_cast(inference *c) {
    dtype from = c->in[0]->type, to = c->out[0].type = ((const bit_cast_attrs *)c->attrs)->to;
    if (!is_plain(from) || !is_plain(to) || dtype_bits(from) != dtype_bits(to)) {
        return fail(SPRAT_ERROR_MODEL, "cannot read the bits of %s as %s: widths must match",
                    dtype_label(from).text, dtype_label(to).text);
    }
    fact_copy_shape(&c->out[0], c->in[0]);
    return SPRAT_OK;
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
    .prepare = prepare_cast,
    .run = run_bit_cast,
    .map_axis = map_axis_broadcast,
};
