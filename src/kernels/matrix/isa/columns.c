/* The formats "columns" and "columns_f64": weights whose columns are contiguous, read where they
 * lie. With a row or two, packing them would take longer than the product. */
#include "kernels/isa/streaming.h"
#include "kernels/isa/vec_f64.h"
#include "kernels/matrix/isa/f32.h"

enum { PANEL = 256, LEAST_DEPTH = 8 };

static bool suits(const gemm_request *r) {
    enum { CACHED_DEPTH = 32 };
    /* Rounding halves the bytes that a constant takes to read. */
    int64_t most_rows = !r->constant ? 2 : r->accuracy == GEMM_ROUNDED ? 0 : 1;
    return r->weights.row_stride == 1 && r->rows > 0 && r->rows <= most_rows &&
           r->weights.depth >= (r->constant ? CACHED_DEPTH : LEAST_DEPTH);
}

static bool suits_f32(const gemm_request *r) {
    return r->weights.type == SPRAT_F32 && suits(r);
}

static bool suits_f64(const gemm_request *r) {
    return r->weights.type == SPRAT_F64 && suits(r);
}

static void lay_out(gemm_b *b, const gemm_weights *weights) {
    b->bytes = 0;
    b->column_bytes = weights->column_stride * b->format->input_size;
}

/* The sums of four vectors of floats, in the first four lanes. */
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

ALWAYS_INLINE vf multiply_add(bool wide, vf a, vf b, vf sum) {
    return wide ? (vf)vd_fma((vd)a, (vd)b, (vd)sum) : vf_fma(a, b, sum);
}

/* `pitch` and `depth` count words of four bytes. */
ALWAYS_INLINE void dots(bool wide, void *sums, const float *x, const float *rows, int64_t pitch,
                        int64_t count, int64_t depth) {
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
                sum[r] = multiply_add(wide, vf_load(x + k), vf_load(row[r] + k), sum[r]);
            }
        }
        if (whole < depth) {
            vf tail = vf_load_n(x + whole, depth - whole);
            UNROLL for (int r = 0; r < 4; r++) {
                sum[r] = multiply_add(wide, tail, vf_load_n(row[r] + whole, depth - whole), sum[r]);
            }
        }
        vf totals = wide ? vf_zero() : sum_each(sum);
        UNROLL for (int r = 0; r < 4; r++) {
            int64_t at = min_i64(i + r * quarter, count - 1);
            if (wide) {
                ((double *)sums)[at] = vd_spread((vd)sum[r], false)[0];
            } else {
                ((float *)sums)[at] = totals[r];
            }
        }
    }
}

void ISA_NAME(f32_dots)(float *sums, const float *x, const float *rows, int64_t pitch,
                        int64_t count, int64_t depth) {
    dots(false, sums, x, rows, pitch, count, depth);
}

static void multiply(const tile *t, int rows, int vectors) {
    (void)vectors;
    const gemm_b *b = &t->band->g->b;
    int64_t pitch = b->column_bytes / (int64_t)sizeof(float);
    for (int r = 0; r < rows; r++) {
        void *sums = t->sums + r * t->sums_pitch;
        if (b->format->input_size == sizeof(double)) {
            dots(true, sums, t->a.starts[r], (const float *)t->b, pitch, t->columns, 2 * t->steps);
        } else {
            ISA_NAME(f32_dots)
            (sums, t->a.starts[r], (const float *)t->b, pitch, t->columns, t->steps);
        }
    }
}

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel by_dots = {
        .most_rows = {0, 2}, .multiply = multiply, .stores_exactly = true};
    (void)g, (void)column;
    return &by_dots;
}

#define COLUMNS(type)                                                                   \
    .input_size = sizeof(type), .sum_size = sizeof(type), .lanes = PANEL, .vectors = 1, \
    .step_depth = 1, .lay_out = lay_out, .kernel = kernel

const weight_format ISA_NAME(columns_format) = {
    .name = "columns", COLUMNS(float), .suits = suits_f32, .finish = ISA_NAME(f32_finish)};
const weight_format ISA_NAME(columns_f64_format) = {
    .name = "columns_f64", COLUMNS(double), .suits = suits_f64, .finish = ISA_NAME(f64_finish)};
