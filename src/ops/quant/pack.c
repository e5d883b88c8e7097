#include "ops/quant/pack.h"

#include <inttypes.h>
#include <string.h>

/* The bits of one group, or 0 if the attributes are out of range. */
static int group_bits(const pack_attrs *attrs) {
    if (attrs->radix < 2 || attrs->radix > 256 || attrs->group_size < 1) {
        return 0;
    }
    int64_t combinations = 1;
    for (int64_t i = 0; i < attrs->group_size; i++) {
        if (__builtin_mul_overflow(combinations, attrs->radix, &combinations)) {
            return 0;
        }
    }
    return 64 - __builtin_clzll((uint64_t)combinations - 1);
}

static dim words_for(const pack_attrs *attrs, dim codes) {
    dim bits = dim_mul(dim_ceil_div(codes, dim_of(attrs->group_size)), dim_of(group_bits(attrs)));
    return dim_ceil_div(bits, dim_of(dtype_bits(attrs->word)));
}

static status infer_common(inference *c, dtype from, dtype to) {
    const pack_attrs *attrs = c->attrs;
    if (group_bits(attrs) == 0) {
        return fail(SPRAT_ERROR_MODEL, "groups of %" PRId64 " in base %" PRId64 " are out of range",
                    attrs->group_size, attrs->radix);
    }
    if ((attrs->word != SPRAT_U8 && attrs->word != SPRAT_U32) || c->in[0]->type != from) {
        return fail(SPRAT_ERROR_MODEL, "codes must be uint8, and words uint8 or uint32");
    }
    c->out[0].type = to;
    fact_copy_shape(&c->out[0], c->in[0]);
    return c->in[0]->rank == 0 ? fail(SPRAT_ERROR_SHAPE, "it needs an axis") : SPRAT_OK;
}

static status infer_pack(inference *c) {
    const pack_attrs *attrs = c->attrs;
    fact *words = &c->out[0];
    TRY(infer_common(c, SPRAT_U8, attrs->word));
    if (words->rank != RANK_UNKNOWN) {
        words->shape[words->rank - 1] = words_for(attrs, fact_dim(c->in[0], -1));
    }
    return SPRAT_OK;
}

static status infer_unpack(inference *c) {
    const pack_attrs *attrs = c->attrs;
    fact *codes = &c->out[0];
    TRY(infer_common(c, attrs->word, SPRAT_U8));
    if (c->in[1]->type != SPRAT_I64 || c->in[1]->rank > 0) {
        return fail(SPRAT_ERROR_MODEL, "the count must be an int64 scalar");
    }
    dim count = fact_item(c->in[1], 0);
    if (dim_less(count, dim_of(0)) || dim_less(dim_of(MAX_ELEMENTS), count) ||
        dim_differ(words_for(attrs, count), fact_dim(c->in[0], -1))) {
        return fail(SPRAT_ERROR_SHAPE, "a row of %s words does not hold %s codes",
                    dim_label(fact_dim(c->in[0], -1)).text, dim_label(count).text);
    }
    if (codes->rank != RANK_UNKNOWN) {
        codes->shape[codes->rank - 1] = count;
    }
    return SPRAT_OK;
}

static void put_bits(uint8_t *row, int64_t position, int count, uint64_t bits) {
    for (int done = 0; done < count;) {
        int shift = (int)((position + done) % 8);
        row[(position + done) / 8] |= (uint8_t)(bits >> done << shift);
        done += 8 - shift;
    }
}

static uint64_t get_bits(const uint8_t *row, int64_t position, int count) {
    uint64_t bits = 0;
    for (int done = 0; done < count;) {
        int shift = (int)((position + done) % 8);
        bits |= (uint64_t)(row[(position + done) / 8] >> shift) << done;
        done += 8 - shift;
    }
    return bits & (((uint64_t)1 << count) - 1);
}

static int64_t row_bytes(const view *v) {
    return v->shape[v->rank - 1] * (int64_t)dtype_size(v->type);
}

static status run_pack(const step *s, const run_context *c) {
    (void)c;
    const pack_attrs *attrs = s->attrs;
    int bits = group_bits(attrs);
    int64_t count = row_bytes(&s->in[0]);
    memset(s->out[0].data, 0, view_bytes(&s->out[0]));
    for (int64_t row = 0; row < view_span(&s->in[0], 0, s->in[0].rank - 1); row++) {
        const uint8_t *codes = (const uint8_t *)s->in[0].data + row * count;
        uint8_t *words = (uint8_t *)s->out[0].data + row * row_bytes(&s->out[0]);
        for (int64_t first = 0, position = 0; first < count; first += attrs->group_size) {
            uint64_t number = 0;
            for (int64_t i = min_i64(first + attrs->group_size, count) - 1; i >= first; i--) {
                if (codes[i] >= attrs->radix) {
                    return fail(SPRAT_ERROR_SHAPE, "the code %d is not below %" PRId64, codes[i],
                                attrs->radix);
                }
                number = number * attrs->radix + codes[i];
            }
            put_bits(words, position, bits, number);
            position += bits;
        }
    }
    return SPRAT_OK;
}

static status run_unpack(const step *s, const run_context *c) {
    (void)c;
    const pack_attrs *attrs = s->attrs;
    int bits = group_bits(attrs);
    int64_t count = row_bytes(&s->out[0]);
    for (int64_t row = 0; row < view_span(&s->in[0], 0, s->in[0].rank - 1); row++) {
        const uint8_t *words = (const uint8_t *)s->in[0].data + row * row_bytes(&s->in[0]);
        uint8_t *codes = (uint8_t *)s->out[0].data + row * count;
        for (int64_t first = 0, position = 0; first < count; first += attrs->group_size) {
            uint64_t number = get_bits(words, position, bits);
            for (int64_t i = first; i < min_i64(first + attrs->group_size, count); i++) {
                codes[i] = (uint8_t)(number % attrs->radix);
                number /= attrs->radix;
            }
            position += bits;
        }
    }
    return SPRAT_OK;
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    return input == 0 && axis < c->in[0]->rank - 1 ? axis : AXIS_NONE;
}

static const field fields[] = {
    FIELD(pack_attrs, radix),
    FIELD(pack_attrs, group_size),
    DTYPE_FIELD(pack_attrs, word),
    {0},
};

const op op_pack = {
    .name = "pack",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(pack_attrs),
    .fields = fields,
    .infer = infer_pack,
    .run = run_pack,
    .map_axis = map_axis,
};

const op op_unpack = {
    .name = "unpack",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(pack_attrs),
    .fields = fields,
    .value_inputs = 1U << 1,
    .infer = infer_unpack,
    .run = run_unpack,
    .map_axis = map_axis,
};
