#include <math.h>

#include "ops/quant/quantize.h"

static bool is_code_type(dtype type) {
    return type == SPRAT_F32 || type == SPRAT_I32 ||
           (dtype_is_integer(type) && dtype_bits(type) <= 16);
}

static status check_scale_shape(const quantize_attrs *attrs, const fact *x, const fact *scale) {
    bool may_be_single = !dim_differ(fact_count(scale), dim_of(1));
    if (x->rank == RANK_UNKNOWN || scale->rank == RANK_UNKNOWN || may_be_single) {
        return SPRAT_OK;
    }
    int axis;
    TRY(axis_resolve(attrs->axis, x->rank, &axis));
    fact wanted = {.type = SPRAT_F32, .rank = 1, .shape = {x->shape[axis]}};
    if (attrs->block != 0) {
        fact_copy_shape(&wanted, x);
        wanted.shape[axis] = dim_ceil_div(x->shape[axis], dim_of(attrs->block));
    }
    bool fits = scale->rank == wanted.rank;
    for (int i = 0; fits && i < wanted.rank; i++) {
        fits = !dim_differ(scale->shape[i], wanted.shape[i]);
    }
    return fits ? SPRAT_OK
                : fail(SPRAT_ERROR_SHAPE, "the scale must be one number or %s",
                       fact_label(&wanted).text);
}

static status infer_coding(inference *c, dtype numbers, dtype codes) {
    const quantize_attrs *attrs = c->attrs;
    const fact *scale = c->in[QUANTIZE_SCALE], *zero = c->in[QUANTIZE_ZERO];
    c->out->type = attrs->to;
    if (numbers != SPRAT_F32 || scale->type != SPRAT_F32 || !is_code_type(codes)) {
        return fail(SPRAT_ERROR_MODEL, "there is no quantisation between %s and %s",
                    dtype_label(numbers).text, dtype_label(codes).text);
    }
    if (attrs->block < 0 || attrs->block > MAX_ELEMENTS) {
        return fail(SPRAT_ERROR_MODEL, "the block size must be from 0 to 2^40");
    }
    if (fact_is_present(zero) && zero->type != codes) {
        return fail(SPRAT_ERROR_MODEL, "the zero point must be %s", dtype_name(codes));
    }
    if (fact_is_present(zero) && dim_differ(fact_count(zero), fact_count(scale))) {
        return fail(SPRAT_ERROR_SHAPE, "the zero point must have the scale's shape");
    }
    fact_copy_shape(c->out, c->in[0]);
    return check_scale_shape(attrs, c->in[0], scale);
}

static status infer_quantize(inference *c) {
    return infer_coding(c, c->in[0]->type, ((const quantize_attrs *)c->attrs)->to);
}

static status infer_dequantize(inference *c) {
    return infer_coding(c, ((const quantize_attrs *)c->attrs)->to, c->in[0]->type);
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    const quantize_attrs *attrs = c->attrs;
    bool uniform = fact_is_single(c->in[QUANTIZE_SCALE]) ||
                   (attrs->block == 0 && axis != axis_from_front(attrs->axis, c->in[0]->rank));
    return input == 0 && uniform ? axis : AXIS_NONE;
}

byte_code byte_code_of(dtype type, const view *scale, const view *zero, int64_t index) {
    int bits = dtype_bits(type), flip = dtype_is_signed(type) ? 1 << (bits - 1) : 0;
    int raw_zero = zero->type == SPRAT_NONE ? 0 : ((const uint8_t *)zero->data)[index];
    return (byte_code){.scale = scale->type == SPRAT_NONE ? 1 : ((const float *)scale->data)[index],
                       .zero = raw_zero ^ flip,
                       .highest = (1 << bits) - 1,
                       .flip = flip};
}

static void arrange(step *s) {
    int order[MAX_RANK];
    view_order(&s->in[0], order);
    bool any_order = view_count(&s->in[QUANTIZE_SCALE]) == 1;
    view_set_order(&s->in[0], any_order ? order : NULL);
    view_set_order(&s->out[0], any_order ? order : NULL);
    view_set_order(&s->in[QUANTIZE_SCALE], NULL);
    if (s->in[QUANTIZE_ZERO].type != SPRAT_NONE) {
        view_set_order(&s->in[QUANTIZE_ZERO], NULL);
    }
}

/* The tensor as [outer, size, inner] around the axis. */
typedef struct coding {
    const step *s;
    bool encodes;
    dtype type;
    int64_t size, inner, block;
    int64_t sign, highest; /* of an integer type */
} coding;

static double read_code(const coding *c, const void *data, int64_t index) {
    if (c->type == SPRAT_F32) {
        return ((const float *)data)[index];
    }
    int64_t bits = c->highest <= UINT8_MAX    ? ((const uint8_t *)data)[index]
                   : c->highest <= UINT16_MAX ? ((const uint16_t *)data)[index]
                                              : ((const uint32_t *)data)[index];
    return (double)((bits ^ c->sign) - c->sign);
}

static void write_code(const coding *c, void *data, int64_t index, float steps, double zero) {
    if (c->type == SPRAT_F32) {
        ((float *)data)[index] = zero == 0 ? steps : steps + (float)zero; /* keeps -0 */
        return;
    }
    double low = (double)-c->sign, high = (double)(c->highest - c->sign);
    double code = rintf(steps) + zero;
    int64_t bits = (int64_t)(code > high ? high : code > low ? code : low) & c->highest;
    if (c->highest <= UINT8_MAX) {
        ((uint8_t *)data)[index] = (uint8_t)bits;
    } else if (c->highest <= UINT16_MAX) {
        ((uint16_t *)data)[index] = (uint16_t)bits;
    } else {
        ((uint32_t *)data)[index] = (uint32_t)bits;
    }
}

/* Elements [begin, end), whose scales start at `scale` and move on by `scale_step`, 0 or 1. */
static void convert_run(const coding *c, int64_t begin, int64_t end, int64_t scale,
                        int64_t scale_step) {
    const view *scales = &c->s->in[QUANTIZE_SCALE], *zeros = &c->s->in[QUANTIZE_ZERO];
    const void *in = c->s->in[0].data;
    void *out = c->s->out[0].data;
    if (scale_step == 0 && c->highest <= UINT8_MAX) {
        const quantize_kernels *kernels = KERNELS(quantize_kernels);
        byte_code code = byte_code_of(c->type, scales, zeros, scale);
        if (c->encodes) {
            kernels->encode(code, (uint8_t *)out + begin, (const float *)in + begin, end - begin);
        } else {
            kernels->decode(code, (float *)out + begin, (const uint8_t *)in + begin, end - begin);
        }
        return;
    }
    for (int64_t i = begin; i < end; i++, scale += scale_step) {
        float factor = ((const float *)scales->data)[scale];
        double zero = zeros->type == SPRAT_NONE ? 0 : read_code(c, zeros->data, scale);
        if (c->encodes) {
            write_code(c, out, i, ((const float *)in)[i] / factor, zero);
        } else {
            ((float *)out)[i] = (float)(read_code(c, in, i) - zero) * factor;
        }
    }
}

/* Bytes whose scales run along the last axis, again and again. */
static void decode_columns(const coding *c, int64_t begin, int64_t end) {
    const view *zeros = &c->s->in[QUANTIZE_ZERO];
    const float *scales = c->s->in[QUANTIZE_SCALE].data;
    const uint8_t *codes = c->s->in[0].data, *zero = zeros->type == SPRAT_NONE ? NULL : zeros->data;
    float *out = c->s->out[0].data;
    const int sign = (int)c->sign;
    for (int64_t i = begin, size = c->size, at = begin % size; i < end;
         i++, at = at + 1 < size ? at + 1 : 0) {
        out[i] = (float)((codes[i] ^ sign) - ((zero ? zero[at] : 0) ^ sign)) * scales[at];
    }
}

static void convert_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const coding *c = context;
    if (!c->encodes && c->highest <= UINT8_MAX && c->inner == 1 && c->block == 0) {
        decode_columns(c, begin, end);
        return;
    }
    while (begin < end) {
        int64_t within = begin % c->inner, row = begin / c->inner, position = row % c->size;
        int64_t count = c->inner - within, scale = position, scale_step = 0;
        if (c->block != 0) {
            int64_t block = row / c->size * ceil_div(c->size, c->block) + position / c->block;
            scale = block * c->inner + within;
            scale_step = c->inner > 1;
        }
        if (c->inner == 1) {
            count = c->size - position;
            count = c->block ? min_i64(count, c->block - position % c->block) : count;
            scale_step = c->block == 0;
        }
        int64_t stop = min_i64(begin + count, end);
        convert_run(c, begin, stop, scale, scale_step);
        begin = stop;
    }
}

static status convert(const step *s, const run_context *context, bool encodes) {
    const quantize_attrs *attrs = s->attrs;
    const view *x = &s->in[0];
    dtype type = encodes ? s->out[0].type : x->type;
    int64_t count = view_count(x), codes = (int64_t)1 << dtype_bits(type);
    coding c = {.s = s,
                .encodes = encodes,
                .type = type,
                .size = 1,
                .inner = count,
                .block = 0,
                .sign = dtype_is_signed(type) ? codes / 2 : 0,
                .highest = codes - 1};
    if (view_count(&s->in[QUANTIZE_SCALE]) != 1) {
        int axis = axis_from_front(attrs->axis, x->rank);
        c.size = x->shape[axis];
        c.inner = view_span(x, axis + 1, x->rank);
        c.block = attrs->block;
    }
    pool_ranges(context->pool, count, 2, convert_range, &c);
    return SPRAT_OK;
}

static status run_quantize(const step *s, const run_context *c) {
    return convert(s, c, true);
}

static status run_dequantize(const step *s, const run_context *c) {
    return convert(s, c, false);
}

static const field fields[] = {FIELD(quantize_attrs, axis),
                               FIELD(quantize_attrs, block),
                               DTYPE_FIELD(quantize_attrs, to),
                               {0}};

const op op_quantize = {
    .name = "quantize",
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(quantize_attrs),
    .fields = fields,
    .infer = infer_quantize,
    .arrange = arrange,
    .run = run_quantize,
    .map_axis = map_axis,
};

const op op_dequantize = {
    .name = "dequantize",
    .flags = OP_FOLD_LATE,
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(quantize_attrs),
    .fields = fields,
    .infer = infer_dequantize,
    .arrange = arrange,
    .run = run_dequantize,
    .map_axis = map_axis,
};

value *emit_quantize(builder *b, value *x, value *scale, value *zero) {
    quantize_attrs attrs = {.to = zero ? zero->fact.type : SPRAT_U8};
    return emit(b, &op_quantize, &attrs, INPUTS(x, scale, zero));
}

value *emit_dequantize(builder *b, value *codes, value *scale, value *zero) {
    return emit(b, &op_dequantize, &(quantize_attrs){.to = SPRAT_F32}, INPUTS(codes, scale, zero));
}
