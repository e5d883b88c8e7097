/* The format "f64": plain doubles. */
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

static void finish_row(const gemm_epilogue *e, double *restrict x, const double *residual,
                       int64_t columns) {
    const double *gains = e->gains, *bias = e->bias;
    double scale = e->scale == 0 ? 1 : e->scale;
    for (int64_t c = 0; gemm_epilogue_scales(e) && c < columns; c++) {
        x[c] *= gains ? gains[e->one_gain ? 0 : c] * scale : scale;
    }
    for (int64_t c = 0; bias && c < columns; c++) {
        x[c] += bias[c];
    }
    for (int64_t c = 0; residual && !e->residual_last && c < columns; c++) {
        x[c] += residual[c];
    }
    if (e->activation.kind != UNARY_IDENTITY) {
        ISA_NAME(unary_f64)(&e->activation, x, x, columns);
    }
    for (int64_t c = 0; residual && e->residual_last && c < columns; c++) {
        x[c] += residual[c];
    }
}

static void finish(const gemm_epilogue *e, const gemm_sums *sums) {
    for (int64_t r = 0; r < sums->rows; r++) {
        double *row = (double *)sums->data + r * sums->pitch;
        const double *residual = e->residual;
        finish_row(e, row, residual ? residual + r * e->residual_pitch : NULL, sums->columns);
        memmove((double *)sums->out + r * sums->out_pitch, row,
                (size_t)sums->columns * sizeof(double));
    }
}

static void fill(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part) {
    int64_t pitch = round_up(part->columns, DOUBLES);
    double *to = (double *)panel_data(b, column) + row * pitch;
    const double *from = part->data;
    for (int64_t k = 0; k < part->depth; k++, to += pitch, from += part->row_stride) {
        vf_store(to + pitch - DOUBLES, vf_zero());
        for (int64_t c = 0; c < part->columns; c++) {
            to[c] = from[c * part->column_stride];
        }
    }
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
    .finish = finish,
};
