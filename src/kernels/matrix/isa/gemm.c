#include <math.h>

#include "kernels/copy.h"
#include "kernels/matrix/gemm_tiles.h"
#include "kernels/matrix/isa/gemm_tall.h"
#include "kernels/unary.h"

ALWAYS_INLINE vf add_product(const float *a, vf b, vf sum) {
    return vf_fma(vf_splat(*a), b, sum);
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors) {
    if (rows > MOST_ROWS(vectors)) {
        return;
    }
    vf sums[TILE_ROWS][TILE_VECTORS];
    accumulate(t, t->a, t->prefetch, sums, rows, vectors, add_product);
    store_sums(t, sums, rows, vectors, false);
}

ALWAYS_INLINE void accumulate_tall(const tile *t, int64_t row, uintptr_t prefetch,
                                   vf sums[][TILE_VECTORS], int rows, int vectors) {
    accumulate(t, t->a + row * t->a_pitch, prefetch, sums, rows, vectors, add_product);
}

static void pack(float *to, const float *from, int64_t row_stride, int64_t column_stride,
                 int64_t depth, int64_t columns) {
    int64_t pitch = round_up(columns, LANES), last = pitch - LANES;
    if (column_stride == 1) {
        for (int64_t k = 0; k < depth; k++, to += pitch, from += row_stride) {
            prefetch_to_l2((uintptr_t)from + (uintptr_t)(pitch * 2 - 1) * sizeof(float));
            for (int64_t c = 0; c < last; c += LANES) {
                vf_store(to + c, vf_load(from + c));
            }
            vf_store(to + last, vf_load_n(from + last, columns - last));
        }
        return;
    }
    for (int64_t k = 0; k < depth && columns < pitch; k++) {
        vf_store(to + k * pitch + last, vf_zero());
    }
    if (row_stride == 1) {
        ISA_NAME(copy_kernels).transpose32(to, pitch, from, column_stride, columns, depth);
        return;
    }
    for (int64_t k = 0; k < depth; k++) {
        for (int64_t c = 0; c < columns; c++) {
            to[k * pitch + c] = from[k * row_stride + c * column_stride];
        }
    }
}

/* The sums of four vectors, in the first four lanes. */
ALWAYS_INLINE vf sum_each(const vf v[4]) {
#if defined(SPRAT_AVX512)
    vf low = _mm512_unpacklo_ps(v[0], v[1]) + _mm512_unpackhi_ps(v[0], v[1]);
    vf high = _mm512_unpacklo_ps(v[2], v[3]) + _mm512_unpackhi_ps(v[2], v[3]);
    vf sums = _mm512_shuffle_ps(low, high, 0x44) + _mm512_shuffle_ps(low, high, 0xEE);
    sums += _mm512_shuffle_f32x4(sums, sums, 0x4E);
    return sums + _mm512_shuffle_f32x4(sums, sums, 0xB1);
#else
    return (vf){vf_sum(v[0]), vf_sum(v[1]), vf_sum(v[2]), vf_sum(v[3])};
#endif
}

static void dots(float *sums, const float *x, const float *rows, int64_t pitch, int64_t count,
                 int64_t depth) {
    int64_t whole = depth / LANES * LANES;
    /* Four long streams, a quarter of the rows apart, draw more from memory than one does. */
    int64_t quarter = (count + 3) / 4;
    for (int64_t i = 0; i < quarter; i++) {
        const float *row[4];
        vf sum[4];
        UNROLL for (int r = 0; r < 4; r++) {
            row[r] = rows + min_i64(i + r * quarter, count - 1) * pitch;
            sum[r] = vf_zero();
        }
        for (int64_t k = 0; k < whole; k += LANES) {
            UNROLL for (int r = 0; r < 4; r++) {

                sum[r] = vf_fma(vf_load(x + k), vf_load(row[r] + k), sum[r]);
            }
        }
        if (whole < depth) {
            vf tail = vf_load_n(x + whole, depth - whole);
            UNROLL for (int r = 0; r < 4; r++) {
                sum[r] = vf_fma(tail, vf_load_n(row[r] + whole, depth - whole), sum[r]);
            }
        }
        vf totals = sum_each(sum);
        UNROLL for (int r = 0; r < 4; r++) {
            sums[min_i64(i + r * quarter, count - 1)] = totals[r];
        }
    }
}

/* to = clamp(from * scale + bias + residual), a column of vectors at a time. */
typedef struct linear_pass {
    float *to;
    const float *from, *bias, *residual;
    int64_t to_pitch, from_pitch, residual_pitch;
    float scale, low, high;
    const float *gains;
} linear_pass;

ALWAYS_INLINE void linear_column(const linear_pass *p, int64_t rows, int64_t c, int64_t lanes) {
    vf bias = p->bias ? vf_load_n(p->bias + c, lanes) : vf_splat(-0.0F);
    vf scale = vf_splat(p->scale), low = vf_splat(p->low), high = vf_splat(p->high);
    scale = p->gains ? vf_load_n(p->gains + c, lanes) * scale : scale;
    for (int64_t r = 0; r < rows; r++) {
        vf x = vf_fma(vf_load(p->from + r * p->from_pitch + c), scale, bias);
        if (p->residual) {
            x += vf_load_n(p->residual + r * p->residual_pitch + c, lanes);
        }
        vf_store_n(p->to + r * p->to_pitch + c, vf_min(high, vf_max(low, x)), lanes);
    }
}

ALWAYS_INLINE void run_linear(const linear_pass *p, int64_t rows, int64_t columns) {
    int64_t c = 0;
    for (; c + LANES <= columns; c += LANES) {
        linear_column(p, rows, c, LANES);
    }
    if (c < columns) {
        linear_column(p, rows, c, columns - c);
    }
}

static void finish(const gemm *g, float *sums, int64_t row, int64_t rows, int64_t column,
                   int64_t columns) {
    const gemm_epilogue *e = &g->epilogue;
    int64_t pitch = (columns + LANES - 1) / LANES * LANES;
    float *out = g->out + row * g->out_pitch + column;
    const float *residual = e->residual ? e->residual + row * e->residual_pitch + column : NULL;
    bool residual_last = adds_residual_last(e), clamps = only_clamps(e);
    bool one_pass = clamps && !residual_last;
    bounds limits = bounds_of(e->activation);
    linear_pass p = {
        .to = one_pass ? out : sums,
        .to_pitch = one_pass ? g->out_pitch : pitch,
        .from = sums,
        .from_pitch = pitch,
        .bias = e->bias ? e->bias + column : NULL,
        .residual = residual_last ? NULL : residual,
        .residual_pitch = e->residual_pitch,
        .scale = e->scale == 0 ? 1.0F : e->scale,
        .low = limits.low,
        .high = limits.high,
        .gains = e->gains ? e->gains + column : NULL,
    };
    run_linear(&p, rows, columns);
    if (!clamps) {
        float *to = residual_last ? sums : out;
        int64_t to_pitch = residual_last ? pitch : g->out_pitch;
        ISA_NAME(unary_kernels).apply(&e->activation, to, to_pitch, sums, pitch, rows, columns);
    }
    if (residual_last) {
        p = (linear_pass){
            out,  sums,      NULL,    residual, g->out_pitch, pitch, e->residual_pitch,
            1.0F, -INFINITY, INFINITY};
        run_linear(&p, rows, columns);
    }
}

const gemm_kernels ISA_NAME(gemm_kernels) = {
    .lanes = LANES,
    .most_rows = {0, MOST_ROWS(1), MOST_ROWS(2), MOST_ROWS(3)},
    .tall_tails = TALL_TAILS,
    .multiply = multiply,
    .multiply_tall = multiply_tall,
    .pack = pack,
    .dots = dots,
    .finish = finish,
};
