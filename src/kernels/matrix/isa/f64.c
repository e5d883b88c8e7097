/* The format "f64": plain doubles. */
#include "kernels/copy.h"
#include "kernels/isa/unary_f64.h"
#include "kernels/matrix/isa/f32.h"

#define SUM_VECTOR vd
#define MOST_VECTORS F32_VECTORS
#define MOST_ROWS(vectors, variant) F32_ROWS(vectors)
#include "kernels/matrix/isa/tile.h"

ALWAYS_INLINE vd multiply_add(const char *a, vf b, vd sum) {
    return vd_fma(vd_splat(*(const double *)a), (vd)b, sum);
}

ALWAYS_INLINE vf add(vf a, vf b) {
    return (vf)((vd)a + (vd)b);
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant) {
    (void)variant;
    vd sums[TILE_ROWS][TILE_VECTORS];
    input_sizes size = {.element = sizeof(double), .step = sizeof(double)};
    accumulate(t, t->a.starts, t->prefetch, sums, rows, vectors, size, load_vector, multiply_add);
    store_sums(t, sums, rows, vectors, add);
}

static void multiply(const tile *t, int rows, int vectors) {
    multiply_any(t, rows, vectors, 0);
}

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel plain = {
        .most_rows = F32_MOST_ROWS, .block_depth = TILE_DEPTH / 2, .multiply = multiply};
    (void)g, (void)column;
    return &plain;
}

/* sums * gain + bias + residual. */
static void finish_linear(const gemm_epilogue *e, const gemm_sums *sums, bool adds_residual) {
    const gemm_sums s = *sums;
    const double *gains = e->gains, *residual = adds_residual ? e->residual : NULL;
    vd scale = vd_splat(e->scale == 0 ? 1 : e->scale);
    for (int64_t c = 0; c < s.columns; c += DOUBLES) {
        int64_t n = min_i64(DOUBLES, s.columns - c);
        vd gain = !gains ? scale : e->one_gain ? *gains * scale : vd_load_n(gains + c, n) * scale;
        vd bias = e->bias ? vd_load_n((const double *)e->bias + c, n) : vd_splat(-0.0);
        for (int64_t r = 0; r < s.rows; r++) {
            vd x = vd_load_n((const double *)s.data + r * s.pitch + c, n) * gain + bias;
            x = residual ? x + vd_load_n(residual + r * e->residual_pitch + c, n) : x;
            vd_store_n((double *)s.out + r * s.out_pitch + c, x, n);
        }
    }
}

void ISA_NAME(f64_finish)(const gemm_epilogue *e, const gemm_sums *sums) {
    if (e->activation.kind == UNARY_IDENTITY) {
        finish_linear(e, sums, true);
        return;
    }
    gemm_sums in_place = *sums;
    in_place.out = sums->data;
    in_place.out_pitch = sums->pitch;
    finish_linear(e, &in_place, !e->residual_last);
    for (int64_t r = 0; r < sums->rows; r++) {
        double *row = (double *)sums->data + r * sums->pitch;
        ISA_NAME(unary_f64)(&e->activation, row, row, sums->columns);
    }
    gemm_epilogue rest = {.residual = e->residual, .residual_pitch = e->residual_pitch};
    finish_linear(&rest, sums, e->residual_last);
}

static void fill(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part) {
    int64_t pitch = round_up(part->columns, DOUBLES);
    double *to = (double *)panel_data(b, column) + row * pitch;
    if (part->column_stride == 1) { /* each double is two words, which are only moved */
        gemm_weights words =
            gemm_floats(part->data, part->depth, 2 * part->columns, 2 * part->row_stride, 1);
        ISA_NAME(f32_pack_rows)((float *)to, &words);
        return;
    }
    for (int64_t k = 0; k < part->depth && part->columns < pitch; k++) {
        vf_store(to + (k + 1) * pitch - DOUBLES, vf_zero());
    }
    copy_strided(sizeof(double), 2, (int64_t[]){part->depth, part->columns}, to,
                 (int64_t[]){pitch, 1}, part->data,
                 (int64_t[]){part->row_stride, part->column_stride}, NULL);
}

static bool suits(const gemm_request *r) {
    return r->weights.type == SPRAT_F64;
}

const weight_format ISA_NAME(f64_format) = {
    .name = "f64",
    .input_size = sizeof(double),
    .sum_size = sizeof(double),
    .lanes = DOUBLES,
    .vectors = MOST_VECTORS,
    .step_depth = 1,
    .step_bytes = sizeof(double),
    .suits = suits,
    .fill = fill,
    .kernel = kernel,
    .finish = ISA_NAME(f64_finish),
};
