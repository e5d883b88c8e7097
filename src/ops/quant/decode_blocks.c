#include "ops/quant/decode_blocks.h"

#include "kernels/gguf.h"

static const gguf_format *format_of(const void *attrs) {
    return &gguf_formats[((const decode_blocks_attrs *)attrs)->format];
}

static status infer(inference *c) {
    const gguf_format *format = format_of(c->attrs);
    const fact *bytes = c->in[0];
    if (bytes->type != SPRAT_U8 || (bytes->rank != 1 && bytes->rank != RANK_UNKNOWN)) {
        return fail(SPRAT_ERROR_MODEL, "its input must be a vector of uint8");
    }
    dim size = fact_dim(bytes, 0);
    if (dim_is_fixed(size) && size.value % format->bytes != 0) {
        return fail(SPRAT_ERROR_SHAPE, "its input must be whole blocks of %d bytes", format->bytes);
    }
    c->out[0] = fact_of_shape(SPRAT_F32, 1, (int64_t[]){0});
    c->out[0].shape[0] = dim_mul(dim_div(size, dim_of(format->bytes)), dim_of(format->elements));
    return SPRAT_OK;
}

static void decode_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const gguf_format *format = format_of(s->attrs);
    for (int64_t block = begin; block < end; block++) {
        const uint8_t *from = (const uint8_t *)s->in[0].data + block * format->bytes;
        float *to = (float *)s->out[0].data + block * format->elements;
        for (int i = 0; i < format->elements; i++) {
            to[i] = format->element(from, i);
        }
    }
}

static status run(const step *s, const run_context *c) {
    const gguf_format *format = format_of(s->attrs);
    pool_ranges(c->pool, s->in[0].shape[0] / format->bytes, (int64_t)8 * format->elements,
                decode_range, (void *)s);
    return SPRAT_OK;
}

const op op_decode_blocks = {
    .name = "decode_blocks",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(decode_blocks_attrs),
    .fields = (const field[]){ENUM_FIELD(decode_blocks_attrs, format, gguf_format_names), {0}},
    .infer = infer,
    .run = run,
};
