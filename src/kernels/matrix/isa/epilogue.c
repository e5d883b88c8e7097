#include "kernels/matrix/isa/epilogue.h"

#include "kernels/matrix/isa/f32.h"
#include "kernels/unary.h"

ALWAYS_INLINE vf as_they_are(const void *context, vf raw, int64_t row, int64_t column) {
    (void)context, (void)row, (void)column;
    return raw;
}

void ISA_NAME(f32_finish)(const gemm_epilogue *e, const gemm_sums *sums) {
    bool is_linear = gemm_epilogue_scales(e) || e->bias || (e->residual && !adds_residual_last(e));
    if (is_linear || gemm_epilogue_only_clamps(e)) {
        finish_with(e, sums, false, as_they_are, NULL);
    } else {
        ISA_NAME(finish_activation)(e, sums);
    }
}

ALWAYS_INLINE vf integers_as_floats(const void *offsets, vf raw, int64_t row, int64_t column) {
    (void)row;
    return vf_from_int((vi)((vu)raw + (vu)vi_load((const int32_t *)offsets + column)));
}

void ISA_NAME(finish_integers)(const gemm_epilogue *e, const gemm_sums *sums, const vu *offsets) {
    if (e->output != GEMM_TO_SUMS) {
        finish_with(e, sums, true, integers_as_floats, offsets);
        return;
    }
    const gemm_sums s = *sums; /* or each store would have it read again */
    for (int64_t c = 0; c < s.columns; c += LANES) {
        vu offset = offsets[c / LANES];
        int64_t lanes = min_i64(LANES, s.columns - c);
        for (int64_t r = 0; r < s.rows; r++) {
            vu sum = (vu)vi_load((const int32_t *)s.data + r * s.pitch + c);
            vf_store_n((int32_t *)s.out + r * s.out_pitch + c, (vf)(sum + offset), lanes);
        }
    }
}

void ISA_NAME(finish_activation)(const gemm_epilogue *e, const gemm_sums *sums) {
    bool encodes = e->output == GEMM_TO_CODES, adds = adds_residual_last(e);
    gemm_sums in_place = *sums;
    in_place.out = sums->data;
    in_place.out_pitch = sums->pitch;
    if (!gemm_epilogue_only_clamps(e)) {
        const gemm_sums *to = adds || encodes ? &in_place : sums;
        ISA_NAME(unary_kernels)
            .apply(&e->activation, to->out, to->out_pitch, to->data, to->pitch, to->rows,
                   to->columns);
    }
    if (adds) {
        gemm_epilogue addition = {.residual = e->residual, .residual_pitch = e->residual_pitch};
        ISA_NAME(f32_finish)(&addition, encodes ? &in_place : sums);
    }
    for (int64_t r = 0; encodes && r < sums->rows; r++) {
        ISA_NAME(quantize_kernels)
            .encode(e->code, (uint8_t *)sums->out + r * sums->out_pitch,
                    (const float *)sums->data + r * sums->pitch, sums->columns);
    }
}
