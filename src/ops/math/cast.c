#include <string.h>

#include "ops/math/arithmetic.h"
#include "ops/math/broadcast.h"
#include "ops/math/elementwise.h"
#include "ops/text/cast_text.h"

static status infer_cast(inference *c) {
    const fact *x = c->in[0];
    dtype to = c->out[0].type = ((const cast_attrs *)c->attrs)->to;
    if ((!dtype_is_number_or_bool(x->type) && x->type != SPRAT_STRING) ||
        (!dtype_is_number_or_bool(to) && to != SPRAT_STRING)) {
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

value *emit_widen(builder *b, value *x) {
    return x && dtype_is_half(x->fact.type) ? emit_cast(b, x, SPRAT_F32) : x;
}

value *emit_narrow(builder *b, value *x, dtype to) {
    if (x->fact.type != SPRAT_F32 || !dtype_is_half(to)) {
        return emit_cast(b, x, to);
    }
    return emit(b, &op_cast, &(cast_attrs){.to = to, .skippable = true}, INPUTS(x));
}

void convert_elements(dtype to_type, void *to, dtype from_type, const void *from, int64_t count) {
    for (int64_t first = 0; first < count; first += STAGE_ELEMENTS) {
        int64_t part = min_i64(STAGE_ELEMENTS, count - first);
        const void *given = element_at(from_type, from, first);
        uint8_t bools[STAGE_ELEMENTS];
        if (from_type == SPRAT_BOOL) {
            copy_bools(bools, given, part);
            given = bools;
        }
        cast_row_with(to_type, element_at(to_type, to, first), from_type, given, part,
                      (cast_options){.rounding = CAST_NEAREST});
    }
}
