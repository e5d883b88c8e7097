#include "ops/shape/range.h"

#include <math.h>

#include "kernels/cast.h"
#include "kernels/index.h"
#include "ops/math/arithmetic.h"
#include "ops/math/elementwise.h"
#include "ops/shape/shape.h"

static status check_operands(const inference *c) {
    dtype type = c->in[0]->type;
    if (type != SPRAT_I16 && type != SPRAT_I32 && type != SPRAT_I64 && type != SPRAT_F32 &&
        type != SPRAT_F64) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "there is no range of %s", dtype_label(type).text);
    }
    for (int i = 0; i < 3; i++) {
        if (c->in[i]->type != type) {
            return fail(SPRAT_ERROR_MODEL, "start, limit and step must have one type");
        }
        if (dim_differ(fact_count(c->in[i]), dim_of(1))) {
            return fail(SPRAT_ERROR_SHAPE, "start, limit and step must be scalars");
        }
    }
    double stride = 0;
    if (fact_scalar(c->in[2], &stride) && stride == 0) {
        return fail(SPRAT_ERROR_SHAPE, "the step is zero");
    }
    return SPRAT_OK;
}

static status too_long(void) {
    return fail(SPRAT_ERROR_LIMIT, "the range has more than 2^40 elements");
}

static status float_length(const inference *c, dim *length) {
    double start = 0;
    double limit = 0;
    double stride = 0;
    if (fact_scalar(c->in[0], &start) && fact_scalar(c->in[1], &limit) &&
        fact_scalar(c->in[2], &stride)) {
        double count = ceil((limit - start) / stride);
        if (isnan(count)) {
            return fail(SPRAT_ERROR_SHAPE, "the length of the range is not a number");
        }
        if (count > (double)MAX_ELEMENTS) {
            return too_long();
        }
        *length = dim_of(count > 0 ? (int64_t)count : 0);
    }
    return SPRAT_OK;
}

static status integer_length(dim start, dim limit, dim stride, dim *length) {
    if (!dim_is_fixed(stride) || stride.value == 0) {
        return SPRAT_OK;
    }
    bool rising = stride.value > 0;
    dim low = rising ? start : limit;
    dim high = rising ? limit : start;
    if (!dim_is_fixed(low) || !dim_is_fixed(high)) {
        dim magnitude = rising ? stride : dim_sub(dim_of(0), stride);
        *length = dim_max(dim_ceil_div(dim_sub(high, low), magnitude), dim_of(0));
        return SPRAT_OK;
    }
    /* Unsigned, since the distance need not fit in an int64. */
    uint64_t magnitude = rising ? (uint64_t)stride.value : 0 - (uint64_t)stride.value;
    uint64_t distance = (uint64_t)high.value - (uint64_t)low.value;
    uint64_t count = high.value > low.value ? (distance - 1) / magnitude + 1 : 0;
    if (count > (uint64_t)MAX_ELEMENTS) {
        return too_long();
    }
    *length = dim_of((int64_t)count);
    return SPRAT_OK;
}

static status range_infer(inference *c) {
    TRY(check_operands(c));
    fact *y = &c->out[0];
    TRY(fact_set_rank(y, 1));
    if (dtype_is_float(y->type)) {
        return float_length(c, &y->shape[0]);
    }
    dim start = fact_item(c->in[0], 0);
    dim stride = fact_item(c->in[2], 0);
    TRY(integer_length(start, fact_item(c->in[1], 0), stride, &y->shape[0]));
    dim *items = inference_items(c, 0);
    for (int64_t i = 0; items && i < y->shape[0].value; i++) {
        items[i] = dim_add(start, dim_mul(dim_of(i), stride));
    }
    return SPRAT_OK;
}

static status range_run(const step *s, const run_context *c) {
    (void)c;
    const index_kernels *k = KERNELS(index_kernels);
    const view *y = &s->out[0];
    const void *start = s->in[0].data, *stride = s->in[2].data;
    dtype wide = dtype_is_float(y->type) ? SPRAT_F64 : SPRAT_I64;
    for (int64_t first = 0; first < y->shape[0]; first += STAGE_ELEMENTS) {
        int count = (int)min_i64(STAGE_ELEMENTS, y->shape[0] - first);
        stage room;
        void *to = element_at(y->type, y->data, first), *numbers = y->type == wide ? to : &room;
        if (wide == SPRAT_F64) {
            k->count_doubles(numbers, element_f64(y->type, start, 0),
                             element_f64(y->type, stride, 0), first, count);
        } else {
            k->count_integers(numbers, (uint64_t)element_i64(y->type, start, 0),
                              (uint64_t)element_i64(y->type, stride, 0), first, count);
        }
        cast_row(y->type, to, wide, numbers, y->type == wide ? 0 : count);
    }
    return SPRAT_OK;
}

const op op_range = {
    .name = "range",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .value_inputs = 1 << 0 | 1 << 1 | 1 << 2,
    .infer = range_infer,
    .run = range_run,
};

value *emit_range(builder *b, value *start, value *limit, value *stride) {
    return emit(b, &op_range, NULL, INPUTS(start, limit, stride));
}

value *emit_positions(builder *b, value *x, int axis) {
    return emit_range(b, emit_i64(b, 0), emit_size_of_axis(b, x, axis), emit_i64(b, 1));
}

value *emit_axes(builder *b, value *x, int first, int spared) {
    value *rank = x->fact.rank != RANK_UNKNOWN
                      ? emit_i64(b, x->fact.rank)
                      : emit_squeeze(b, emit_shape(b, emit_shape(b, x)), 0);
    return emit_range(b, emit_i64(b, first), emit_binary_scalar(b, BINARY_SUB, rank, spared),
                      emit_i64(b, 1));
}
