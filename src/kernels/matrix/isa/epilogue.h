/* The epilogue on f32, which every format's results pass through. */
#pragma once

#include "kernels/isa/vec_bytes.h"
#include "kernels/matrix/format.h"

/* The linear part of the epilogue, for one vector of columns. */
typedef struct column_terms {
    vf gain, bias;
} column_terms;

ALWAYS_INLINE column_terms column_terms_at(const gemm_epilogue *e, int64_t column, int64_t lanes) {
    vf scale = vf_splat(e->scale == 0 ? 1.0F : e->scale);
    const float *gains = e->gains;
    return (column_terms){.gain = !gains        ? scale
                                  : e->one_gain ? *gains * scale
                                                : vf_load_n(gains + column, lanes) * scale,
                          .bias = e->bias ? vf_load_n((const float *)e->bias + column, lanes)
                                          : vf_splat(-0.0F)};
}

ALWAYS_INLINE vf clamp(vf x, float_range bounds) {
    return vf_min(vf_splat(bounds.high), vf_max(vf_splat(bounds.low), x));
}

/* Whether a kernel that has the sums in registers can finish them there. */
static inline bool finishes_in_one_pass(const gemm_epilogue *e) {
    return gemm_epilogue_only_clamps(e) && !adds_residual_last(e);
}

/* Gives a vector of true sums. `raw` is the tile's, and `column` counts from the first of them. */
typedef vf true_sums_fn(const void *context, vf raw, int64_t row, int64_t column);

/* clamp(sums * gain + bias + residual), as floats or as codes. */
typedef struct linear_pass {
    gemm_sums sums;
    const float *residual;
    int64_t residual_pitch;
    float_range bounds;
    float steps; /* of the codes, for each unit */
    int zero;
} linear_pass;

ALWAYS_INLINE void linear_column(const linear_pass *p, column_terms terms, int64_t c, int64_t lanes,
                                 bool encodes, true_sums_fn *true_sums, const void *context) {
    const float *from = (const float *)p->sums.data + c;
    for (int64_t r = 0; r < p->sums.rows; r++, from += p->sums.pitch) {
        vf x = true_sums(context, lanes == LANES ? vf_load(from) : vf_load_n(from, lanes), r, c);
        x = x * terms.gain + terms.bias; /* no FMA: the graph rounds after each of the two */
        if (p->residual) {
            const float *residual = p->residual + r * p->residual_pitch + c;
            x += lanes == LANES ? vf_load(residual) : vf_load_n(residual, lanes);
        }
        int64_t at = r * p->sums.out_pitch + c;
        if (encodes) { /* a NaN gets the lowest code */
            x = vf_min(vf_max(x, vf_splat(p->bounds.low)), vf_splat(p->bounds.high));
            vi codes = (vi)vf_fma(x, vf_splat(p->steps), vf_splat(LOW_BITS_BIAS)) + p->zero;
            vi_store_bytes((uint8_t *)p->sums.out + at, codes, lanes);
        } else if (lanes == LANES) {
            vf_store((float *)p->sums.out + at, clamp(x, p->bounds));
        } else {
            vf_store_n((float *)p->sums.out + at, clamp(x, p->bounds), lanes);
        }
    }
}

ALWAYS_INLINE void run_linear(linear_pass p, const gemm_epilogue *e, bool encodes,
                              true_sums_fn *true_sums, const void *context) {
    int64_t c = 0, tail = p.sums.columns % LANES;
    for (; c + LANES <= p.sums.columns; c += LANES) {
        linear_column(&p, column_terms_at(e, c, LANES), c, LANES, encodes, true_sums, context);
    }
    if (tail > 0) {
        linear_column(&p, column_terms_at(e, c, tail), c, tail, encodes, true_sums, context);
    }
}

/* What follows the linear part, on sums that have been through it. */
void ISA_NAME(finish_activation)(const gemm_epilogue *e, const gemm_sums *sums);

/* The whole epilogue on int32 sums, to each vector of whose columns an offset is added first. */
void ISA_NAME(finish_integers)(const gemm_epilogue *e, const gemm_sums *sums, const vu *offsets);

/* Narrows the bounds to what the codes can hold. */
static inline void aim_at_codes(linear_pass *p, byte_code code) {
    float lowest = (float)-code.zero * code.scale;
    float highest = (float)(code.highest - code.zero) * code.scale;
    p->bounds.low = fminf(fmaxf(p->bounds.low, lowest), highest);
    p->bounds.high = fmaxf(fminf(p->bounds.high, highest), lowest);
    p->steps = 1 / code.scale;
    p->zero = code.zero + code.flip; /* adding a byte's top bit flips it */
}

/* The whole epilogue. Only with `may_encode` does it have the code to give bytes in one pass. */
ALWAYS_INLINE void finish_with(const gemm_epilogue *e, const gemm_sums *sums, bool may_encode,
                               true_sums_fn *true_sums, const void *context) {
    linear_pass p = {.sums = *sums,
                     .residual = adds_residual_last(e) ? NULL : e->residual,
                     .residual_pitch = e->residual_pitch,
                     .bounds = gemm_epilogue_bounds(e)};
    bool one_pass = finishes_in_one_pass(e), encodes = may_encode && e->output == GEMM_TO_CODES;
    if (encodes && one_pass && e->code.scale > 0x1p-60F && e->code.scale < 0x1p60F) {
        aim_at_codes(&p, e->code);
        run_linear(p, e, true, true_sums, context);
        return;
    }
    if (!one_pass || encodes) {
        p.sums.out = sums->data;
        p.sums.out_pitch = sums->pitch;
    }
    run_linear(p, e, false, true_sums, context);
    if (!one_pass || encodes) {
        ISA_NAME(finish_activation)(e, sums);
    }
}
