#include <math.h>

#include "ops/quant/quantize.h"

byte_code byte_code_covering(float_range range) {
    float scale = range.high == range.low ? 1 : (range.high - range.low) / UINT8_MAX;
    return (byte_code){.scale = scale,
                       .zero = (int)rintf(fminf(fmaxf(-range.low / scale, 0), UINT8_MAX)),
                       .highest = UINT8_MAX};
}

static status infer_range(inference *c) {
    c->out[0] = (fact){.type = SPRAT_F32};
    c->out[1] = (fact){.type = SPRAT_U8};
    return c->in[0]->type == SPRAT_F32 ? SPRAT_OK
                                       : fail(SPRAT_ERROR_MODEL, "the input must be float32");
}

static void arrange_range(step *s) {
    int order[MAX_RANK];
    view_order(&s->in[0], order);
    view_set_order(&s->in[0], order);
}

typedef struct worker_range {
    _Alignas(CACHE_LINE) float_range range;
} worker_range;

static status prepare_range(step *s, arena *plan) {
    (void)plan;
    s->scratch_bytes = (size_t)s->threads * sizeof(worker_range);
    return SPRAT_OK;
}

static void widen_range(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    worker_range *found = s->scratch;
    KERNELS(quantize_kernels)
        ->widen(&found[worker].range, (const float *)s->in[0].data + begin, end - begin);
}

static status run_range(const step *s, const run_context *c) {
    worker_range *found = s->scratch;
    for (int i = 0; i < s->threads; i++) {
        found[i].range = (float_range){0, 0};
    }
    pool_ranges(c->pool, view_count(&s->in[0]), 1, widen_range, (void *)s);
    float low = 0, high = 0;
    for (int i = 0; i < s->threads; i++) {
        low = fminf(low, found[i].range.low);
        high = fmaxf(high, found[i].range.high);
    }
    byte_code code = byte_code_covering((float_range){low, high});
    *(float *)s->out[0].data = code.scale;
    *(uint8_t *)s->out[1].data = (uint8_t)code.zero;
    return SPRAT_OK;
}

const op op_quantization_range = {
    .name = "quantization_range",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 2,
    .infer = infer_range,
    .arrange = arrange_range,
    .prepare = prepare_range,
    .run = run_range,
};
