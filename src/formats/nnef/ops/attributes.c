/* Functions on attributes. Those that start with sprat_ serve the built-in definitions. */
#include <math.h>
#include <string.h>

#include "formats/nnef/operation.h"
#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"
#include "ops/text/cast_text.h"

static size_t length_of(call *c) {
    const datum *x = argument(c, "x");
    return x->kind == DATUM_STRING ? strlen(x->string) : list_argument(c, "x")->count;
}

static datum load_length_of(call *c) {
    return datum_integer((int64_t)length_of(c));
}

static datum load_range_of(call *c) {
    size_t count = length_of(c);
    datum *items = NULL;
    datum list = datum_integer(0);
    if (!builder_check(c->b, datum_items(c->r, count, &items))) {
        return list;
    }
    for (size_t i = 0; i < count; i++) {
        items[i] = datum_integer((int64_t)i);
    }
    return give_checked(c, datum_list(items, count, &list), &list);
}

/* A size that is not fixed is a tensor. */
static datum load_shape_of(call *c) {
    value *x = tensor_argument(c, "x");
    int rank = rank_of(c, x);
    datum *sizes = call_new(c, datum, rank);
    datum list = datum_integer(0);
    for (int axis = 0; sizes && axis < rank; axis++) {
        sizes[axis] = dim_is_fixed(x->fact.shape[axis])
                          ? datum_integer(x->fact.shape[axis].value)
                          : give(c, emit_squeeze(c->b, emit_size_of_axis(c->b, x, axis), 0));
    }
    return sizes ? give_checked(c, datum_list(sizes, (size_t)rank, &list), &list) : list;
}

static double number_of(call *c) {
    const datum *x = argument(c, "x");
    double number = 0;
    if (x->kind != DATUM_STRING) {
        return scalar_argument(c, "x");
    }
    builder_check(c->b,
                  cast_from_text(SPRAT_F64, &number, &(sprat_string){x->string, strlen(x->string)},
                                 1, (cast_options){0}, &c->r->arena));
    return number;
}

static datum load_scalar(call *c) {
    return datum_scalar(number_of(c));
}

static datum load_integer(call *c) {
    int64_t whole = 0;
    if (!datum_whole(argument(c, "x"), &whole) &&
        !datum_whole(&(datum){DATUM_SCALAR, .scalar = trunc(number_of(c))}, &whole)) {
        refuse_argument(c, "x", "within the range of integers");
    }
    return datum_integer(whole);
}

static datum load_logical(call *c) {
    const datum *x = argument(c, "x");
    return datum_logical(x->kind == DATUM_STRING ? x->string[0] != '\0' : number_of(c) != 0);
}

static datum load_string(call *c) {
    const datum *x = argument(c, "x");
    sprat_string digits = {.data = ""};
    if (x->kind == DATUM_STRING || x->kind == DATUM_LOGICAL) {
        return x->kind == DATUM_STRING ? *x : datum_string(logical_text(x->integer));
    }
    double number = scalar_argument(c, "x");
    bool whole = x->kind == DATUM_INTEGER;
    builder_check(c->b, cast_to_text(&digits, whole ? SPRAT_I64 : SPRAT_F64,
                                     whole ? (const void *)&x->integer : &number, 1, &c->r->arena));
    return datum_string(digits.data);
}

static datum load_is_given(call *c) {
    return datum_logical(has_argument(c, "x"));
}

static datum load_is_logical(call *c) {
    return datum_logical(datum_type(argument(c, "x")) == SPRAT_BOOL);
}

static datum load_cast_like(call *c) {
    return give(c, typed_argument(c, "x", datum_type(argument(c, "like"))));
}

static datum load_widen(call *c) {
    return give(c, emit_widen(c->b, tensor_argument(c, "x")));
}

static datum load_refuse(call *c) {
    return give(c, builder_fail(c->b, SPRAT_ERROR_UNSUPPORTED, "%s", string_argument(c, "reason")));
}

const operation attribute_operations[] = {
    {"length_of(x)", .load = load_length_of},
    {"range_of(x)", .load = load_range_of},
    {"shape_of(x)", .load = load_shape_of},
    {"scalar(x)", .load = load_scalar},
    {"integer(x)", .load = load_integer},
    {"logical(x)", .load = load_logical},
    {"string(x)", .load = load_string},
    {"sprat_is_given(x)", .load = load_is_given},
    {"sprat_is_logical(x)", .load = load_is_logical},
    {"sprat_cast_like(x, like)", .load = load_cast_like},
    {"sprat_widen(x)", .load = load_widen},
    {"sprat_refuse(reason)", .load = load_refuse},
    {0},
};
