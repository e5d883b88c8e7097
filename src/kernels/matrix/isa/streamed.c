/* The formats "streamed" and "streamed_f64": row-major weights, read where they lie and along their
 * whole width. That suits a few rows of A, and weights so shallow that storing is all the work. */
#include "kernels/isa/vec_f64.h"
#include "kernels/matrix/isa/f32.h"
#include "kernels/mix.h"

enum { PANEL = 1024, SHALLOW = 4, FEW_ROWS = 8 };

static bool suits(const gemm_request *r) {
    const gemm_weights *w = &r->weights;
    bool shallow = w->depth <= SHALLOW && w->columns >= (int64_t)8 * LANES;
    return w->column_stride == 1 && r->rows > 0 && (w->row_stride != 0 || w->depth == 1) &&
           (shallow || (!r->constant && r->rows <= FEW_ROWS && w->columns >= LANES));
}

static bool suits_f32(const gemm_request *r) {
    return r->weights.type == SPRAT_F32 && suits(r);
}

static bool suits_f64(const gemm_request *r) {
    return r->weights.type == SPRAT_F64 && suits(r);
}

static void lay_out(gemm_b *b, const gemm_weights *weights) {
    b->bytes = 0;
    b->column_bytes = b->format->input_size;
    b->pitch = weights->row_stride ? weights->row_stride : 1;
}

static void multiply(const tile *t, int rows, int vectors) {
    (void)vectors;
    const gemm_b *b = &t->band->g->b;
    int64_t size = b->format->input_size;
    const char *const *starts = (const char *const *)t->a.starts;
    row_mix m = {.type = size == sizeof(float) ? SPRAT_F32 : SPRAT_F64,
                 .terms = t->steps,
                 .length = t->columns,
                 .y_pitch = t->sums_pitch / size,
                 .x = t->b,
                 .x_pitch = b->pitch,
                 .weight_step = 1};
    /* Rows go together while they are evenly spaced. */
    for (int64_t r = 0; r < rows; r += m.outputs) {
        int64_t spacing = r + 1 < rows ? starts[r + 1] - starts[r] : 0;
        for (m.outputs = 1;
             r + m.outputs < rows && starts[r + m.outputs] - starts[r] == m.outputs * spacing;) {
            m.outputs++;
        }
        m.y = t->sums + r * t->sums_pitch;
        m.weights = starts[r];
        m.weight_pitch = spacing / size;
        ISA_NAME(mix_kernels).rows(&m);
    }
}

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel mixes = {
        .most_rows = {0, 4}, .multiply = multiply, .stores_exactly = true};
    (void)g, (void)column;
    return &mixes;
}

#define STREAMED(type)                                                                       \
    .input_size = sizeof(type), .sum_size = sizeof(type), .lanes = PANEL * 4 / sizeof(type), \
    .vectors = 1, .step_depth = 1, .lay_out = lay_out, .kernel = kernel

const weight_format ISA_NAME(streamed_format) = {
    .name = "streamed", STREAMED(float), .suits = suits_f32, .finish = ISA_NAME(f32_finish)};
const weight_format ISA_NAME(streamed_f64_format) = {
    .name = "streamed_f64", STREAMED(double), .suits = suits_f64, .finish = ISA_NAME(f64_finish)};
