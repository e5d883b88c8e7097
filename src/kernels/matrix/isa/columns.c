/* The format "columns": f32 weights whose columns are contiguous, read where they lie. With a row
 * or two, packing them would take longer than the product. */
#include "kernels/isa/streaming.h"
#include "kernels/matrix/isa/f32.h"

enum { PANEL = 256, LEAST_DEPTH = 32 };

static bool suits(const gemm_request *r) {
    /* Rounding halves the bytes that a constant takes to read. */
    int64_t most_rows = !r->constant ? 2 : r->accuracy == GEMM_ROUNDED ? 0 : 1;
    return is_plain_f32(r) && r->weights.row_stride == 1 && r->weights.depth >= LEAST_DEPTH &&
           r->rows > 0 && r->rows <= most_rows;
}

static void lay_out(gemm_b *b, const gemm_weights *weights) {
    b->bytes = 0;
    b->column_bytes = weights->column_stride * (int64_t)sizeof(float);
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

void ISA_NAME(f32_dots)(float *sums, const float *x, const float *rows, int64_t pitch,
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

static void multiply(const tile *t, int rows, int vectors) {
    (void)vectors;
    int64_t pitch = t->band->g->b.column_bytes / (int64_t)sizeof(float);
    for (int r = 0; r < rows; r++) {
        ISA_NAME(f32_dots)
        ((float *)(t->sums + r * t->sums_pitch), t->a.starts[r], (const float *)t->b, pitch,
         t->columns, t->steps);
    }
}

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel dots = {.most_rows = {0, 2}, .multiply = multiply};
    (void)g, (void)column;
    return &dots;
}

const weight_format ISA_NAME(columns_format) = {
    .name = "columns",
    .input_size = sizeof(float),
    .sum_size = sizeof(float),
    .lanes = PANEL,
    .vectors = 1,
    .step_depth = 1,
    .suits = suits,
    .lay_out = lay_out,
    .kernel = kernel,
    .finish = ISA_NAME(f32_finish),
};
