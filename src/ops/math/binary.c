#include <string.h>

#include "kernels/masks.h"
#include "ops/math/arithmetic.h"
#include "ops/math/broadcast.h"
#include "ops/math/elementwise.h"
#include "ops/text/strings.h"

static const char *const binary_names[] = {
    "add",  "sub",        "mul",        "div",           "mod",   "fmod",
    "pow",  "min",        "max",        "atan2",         "prelu", "and",
    "or",   "xor",        "shift_left", "shift_right",   "equal", "not_equal",
    "less", "less_equal", "greater",    "greater_equal", NULL,
};

static bool accepts(binary_kind kind, dtype type) {
    if (type == SPRAT_STRING) {
        return kind == BINARY_EQUAL || kind == BINARY_NOT_EQUAL;
    }
    if (type == SPRAT_BOOL) {
        return binary_compares(kind) || binary_is_bitwise(kind) || kind == BINARY_MIN ||
               kind == BINARY_MAX;
    }
    if (dtype_is_integer(type)) {
        return kind != BINARY_ATAN2;
    }
    return dtype_is_float(type) && (kind < BINARY_AND || binary_compares(kind));
}

/* ---- Symbolic elements ---- */

static dim truth(bool holds, bool fails) {
    return holds || fails ? dim_of(holds) : dim_unknown();
}

/* Rounding down is truncating only where neither side is negative. */
static dim divide_items(binary_kind kind, dim a, dim b) {
    bool naturals = dim_at_most(dim_of(0), a) && dim_at_most(dim_of(0), b);
    if (kind == BINARY_DIV && dim_is_fixed(a) && dim_is_fixed(b) && b.value > 0) {
        return dim_of(a.value / b.value);
    }
    dim quotient = dim_div(a, b), remainder = dim_sub(a, dim_mul(quotient, b));
    if (kind != BINARY_MOD && !naturals && !dim_is(remainder, 0)) {
        return dim_unknown();
    }
    return kind == BINARY_DIV ? quotient : remainder;
}

dim binary_item(binary_kind kind, dtype type, dim a, dim b) {
    bool logical = type == SPRAT_BOOL;
    switch (kind) {
    case BINARY_ADD:
        return dim_add(a, b);
    case BINARY_SUB:
        return dim_sub(a, b);
    case BINARY_MUL:
        return dim_mul(a, b);
    case BINARY_DIV:
    case BINARY_MOD:
    case BINARY_FMOD:
        return divide_items(kind, a, b);
    case BINARY_MIN:
        return dim_min(a, b);
    case BINARY_MAX:
        return dim_max(a, b);
    case BINARY_AND:
        return truth(logical && dim_is(a, 1) && dim_is(b, 1), dim_is(a, 0) || dim_is(b, 0));
    case BINARY_OR:
        return truth(logical && (dim_is(a, 1) || dim_is(b, 1)), dim_is(a, 0) && dim_is(b, 0));
    case BINARY_EQUAL:
        return truth(dim_equal(a, b), dim_differ(a, b));
    case BINARY_NOT_EQUAL:
        return truth(dim_differ(a, b), dim_equal(a, b));
    case BINARY_LESS:
        return truth(dim_less(a, b), dim_at_most(b, a));
    case BINARY_LESS_EQUAL:
        return truth(dim_at_most(a, b), dim_less(b, a));
    case BINARY_GREATER:
        return truth(dim_less(b, a), dim_at_most(a, b));
    case BINARY_GREATER_EQUAL:
        return truth(dim_at_most(b, a), dim_less(a, b));
    default:
        return dim_unknown();
    }
}

static status infer_binary(inference *c) {
    binary_kind kind = ((const binary_attrs *)c->attrs)->kind;
    dtype type = c->in[0]->type;
    c->out[0].type = binary_compares(kind) ? SPRAT_BOOL : type;
    if (c->in[1]->type != type) {
        return fail(SPRAT_ERROR_MODEL, "the operands must have one type, but are %s and %s",
                    dtype_label(type).text, dtype_label(c->in[1]->type).text);
    }
    if (!accepts(kind, type)) {
        return fail(SPRAT_ERROR_MODEL, "%s is not defined for %s", binary_names[kind],
                    dtype_label(type).text);
    }
    TRY(infer_broadcast(c));
    bool followed = dtype_carries_sizes(type) && (c->in[0]->items || c->in[1]->items);
    dim *items = followed ? inference_items(c, 0) : NULL;
    for (int64_t i = 0; items && i < fact_count(&c->out[0]).value; i++) {
        dim item = binary_item(kind, type, broadcast_item(c, 0, i), broadcast_item(c, 1, i));
        items[i] = item_as(c->out[0].type, item);
    }
    return SPRAT_OK;
}

/* ---- Running ---- */

static bool apply_kernel(binary_kind kind, dtype type, void *to, operand a, operand b,
                         int64_t count) {
    if (binary_compares(kind)) {
        KERNELS(mask_kernels)->compare(kind, type, to, a, b, count);
        return true;
    }
    return KERNELS(binary_kernels)->arithmetic(kind, type, to, a, b, count);
}

static operand staged(stage *room, dtype type, operand x, int64_t first, int64_t count) {
    x = operand_from(x, number_size(type), first);
    cast_row(working_type(type), room, type, x.data, x.repeats ? 1 : count);
    return (operand){room, x.repeats};
}

bool binary_row(binary_kind kind, dtype type, void *to, operand a, operand b, int64_t count) {
    if (binary_has_kernel(kind, type)) {
        return apply_kernel(kind, type, to, a, b, count);
    }
    dtype working = working_type(type);
    for (int64_t i = 0; i < count; i += STAGE_ELEMENTS) {
        int64_t part = min_i64(STAGE_ELEMENTS, count - i);
        stage left, right, result;
        operand x = staged(&left, type, a, i, part), y = staged(&right, type, b, i, part);
        if (binary_compares(kind)) {
            apply_kernel(kind, working, (uint8_t *)to + i, x, y, part);
        } else if (apply_kernel(kind, working, &result, x, y, part)) {
            cast_row(type, element_at(type, to, i), working, &result, part);
        } else {
            return false;
        }
    }
    return true;
}

static void compare_strings(binary_kind kind, const block *b) {
    const sprat_string *x = b->from[0].data, *y = b->from[1].data;
    for (int64_t i = 0; i < b->count && !long_text_stops(x[i]); i++) {
        bool same = x[i].size == y[i].size &&
                    (x[i].size == 0 || memcmp(x[i].data, y[i].data, x[i].size) == 0);
        ((uint8_t *)b->to)[i] = same == (kind == BINARY_EQUAL);
    }
}

static bool binary_block(const void *context, const block *b) {
    const step *s = context;
    binary_kind kind = ((const binary_attrs *)s->attrs)->kind;
    if (s->in[0].type == SPRAT_STRING) {
        compare_strings(kind, b);
        return true;
    }
    return binary_row(kind, s->in[0].type, b->to, b->from[0], b->from[1], b->count);
}

int binary_weight(binary_kind kind) {
    bool calls_library = (kind >= BINARY_MOD && kind <= BINARY_POW) || kind == BINARY_ATAN2;
    return calls_library ? 100 : 1;
}

static status prepare_binary(step *s, arena *plan) {
    loop_options options = {.takes_repeats = s->in[0].type != SPRAT_STRING,
                            .weight = binary_weight(((const binary_attrs *)s->attrs)->kind)};
    return prepare_broadcast(s, plan, options);
}

static status run_binary(const step *s, const run_context *c) {
    if (!run_broadcast(s, c, binary_block)) {
        return fail(SPRAT_ERROR_SHAPE, "integer division by zero");
    }
    return SPRAT_OK;
}

const op op_binary = {
    .name = "binary",
    .flags = OP_ELEMENTWISE | OP_IN_PLACE,
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(binary_attrs),
    .fields = (const field[]){ENUM_FIELD(binary_attrs, kind, binary_names), {0}},
    .infer = infer_binary,
    .arrange = arrange_broadcast,
    .prepare = prepare_binary,
    .run = run_binary,
    .map_axis = map_axis_broadcast,
};

value *emit_binary(builder *b, binary_kind kind, value *x, value *y) {
    return emit(b, &op_binary, &(binary_attrs){kind}, INPUTS(x, y));
}

value *emit_scalar(builder *b, dtype type, double number) {
    if (!dtype_is_number(type) && type != SPRAT_BOOL) {
        return builder_fail(b, SPRAT_ERROR_MODEL, "expected numbers, but got %s",
                            dtype_label(type).text);
    }
    stage element;
    cast_row(type, &element, SPRAT_F64, &number, 1);
    return emit_data(b, type, 0, NULL, &element);
}

value *emit_binary_scalar(builder *b, binary_kind kind, value *x, double y) {
    return emit_binary(b, kind, x, emit_scalar(b, x->fact.type, y));
}
