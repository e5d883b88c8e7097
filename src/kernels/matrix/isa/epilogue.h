/* The epilogue on f32, which every format's results pass through. */
#pragma once

#include "kernels/isa/streaming.h"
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
    int zero, flip;
} linear_pass;

enum { PASS_VECTORS = VECTOR_REGISTERS / 8 }; /* the columns whose terms registers can hold */

/* A NaN gets the lowest code. */
ALWAYS_INLINE void store_codes(const linear_pass *p, uint8_t *to, const vf *x, int vectors,
                               int64_t lanes) {
    const int bias_bits = ((vi)vf_splat(LOW_BITS_BIAS))[0];
    vi codes[4];
    UNROLL for (int v = 0; v < vectors; v++) {
        vf bounded = vf_min(vf_max(x[v], vf_splat(p->bounds.low)), vf_splat(p->bounds.high));
        codes[v] = (vi)vf_fma(bounded, vf_splat(p->steps), vf_splat(LOW_BITS_BIAS));
        if (vectors == 4) {
            codes[v] += p->zero - 128 - bias_bits; /* signed bytes, which pack fastest */
        } else {                                   /* adding a byte's top bit flips it */
            vi_store_bytes(to + (ptrdiff_t)v * LANES, codes[v] + (p->zero + p->flip), lanes);
        }
    }
    if (vectors == 4) {
        vf_store(to, (vf)((vu)vi_pack_bytes(codes) ^ (uint32_t)(p->flip ^ 128) * 0x01010101U));
    }
}

/* Every row of some vectors of columns from `c` on, each with `lanes` of them. */
ALWAYS_INLINE void linear_columns(const linear_pass *p, const gemm_epilogue *e, int64_t c,
                                  int vectors, int64_t lanes, bool encodes, true_sums_fn *true_sums,
                                  const void *context) {
    column_terms terms[PASS_VECTORS];
    UNROLL for (int64_t v = 0; v < vectors; v++) {
        terms[v] = column_terms_at(e, c + v * LANES, lanes);
    }
    const float *from = (const float *)p->sums.data + c;
    for (int64_t r = 0; r < p->sums.rows; r++, from += p->sums.pitch) {
        vf x[PASS_VECTORS];
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            x[v] = true_sums(context, vf_load_n(from + v * LANES, lanes), r, c + v * LANES);
            x[v] = x[v] * terms[v].gain + terms[v].bias; /* no FMA: the graph rounds after each */
        }
        if (p->residual) {
            UNROLL for (int64_t v = 0; v < vectors; v++) {
                x[v] += vf_load_n(p->residual + r * p->residual_pitch + c + v * LANES, lanes);
            }
        }
        int64_t at = r * p->sums.out_pitch + c;
        if (encodes) {
            store_codes(p, (uint8_t *)p->sums.out + at, x, vectors, lanes);
            continue;
        }
        UNROLL for (int64_t v = 0; v < vectors; v++) {
            vf_store_n((float *)p->sums.out + at + v * LANES, clamp(x[v], p->bounds), lanes);
        }
    }
}

ALWAYS_INLINE void run_linear(linear_pass p, const gemm_epilogue *e, bool encodes,
                              true_sums_fn *true_sums, const void *context) {
    int64_t c = 0, width = (int64_t)PASS_VECTORS * LANES;
    for (; c + width <= p.sums.columns; c += width) {
        linear_columns(&p, e, c, PASS_VECTORS, LANES, encodes, true_sums, context);
    }
    /* First layers have half a panel of outputs, and so little depth that this pass shows. */
    if (encodes && PASS_VECTORS > 2 && c + width / 2 <= p.sums.columns) {
        linear_columns(&p, e, c, PASS_VECTORS / 2, LANES, encodes, true_sums, context);
        c += width / 2;
    }
    for (; c < p.sums.columns; c += LANES) {
        linear_columns(&p, e, c, 1, min_i64(LANES, p.sums.columns - c), encodes, true_sums,
                       context);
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
    float low = p->bounds.low, high = p->bounds.high; /* fminf() would be a call */
    p->bounds.low = low > lowest ? (low < highest ? low : highest) : lowest;
    p->bounds.high = high < highest ? (high > lowest ? high : lowest) : highest;
    p->steps = 1 / code.scale;
    p->zero = code.zero;
    p->flip = code.flip;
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
