/* The parts of the plain f32 format that other formats build on. */
#pragma once

#include "kernels/isa/vec.h"
#include "kernels/matrix/format.h"

enum { F32_VECTORS = 3 };

#if defined(__aarch64__)
/* A tile keeps its sums, a row of B and, as the compiler loads them together, a column of A. */
#define ROWS_THAT_FIT(vectors) ((VECTOR_REGISTERS - (vectors)) / ((vectors) + 1))
#else
/* A tile keeps its sums, a row of B and one element of A in registers. */
#define ROWS_THAT_FIT(vectors) ((VECTOR_REGISTERS - 1 - (vectors)) / (vectors))
#endif
#define F32_ROWS(vectors) (ROWS_THAT_FIT(vectors) < TILE_ROWS ? ROWS_THAT_FIT(vectors) : TILE_ROWS)
#define F32_MOST_ROWS \
    { 0, F32_ROWS(1), F32_ROWS(2), F32_ROWS(3) }

/* The members of a format whose panels are filled as plain ones are. */
#define F32_PANELS                                                          \
    .input_size = sizeof(float), .sum_size = sizeof(float), .lanes = LANES, \
    .vectors = F32_VECTORS, .step_depth = 1, .step_bytes = sizeof(float),   \
    .finish = ISA_NAME(f32_finish)

extern const weight_format ISA_NAME(f32_format);

/* Packs weights of one panel into rows of whole vectors, which are padded with zeros. */
void ISA_NAME(f32_pack_rows)(float *to, const gemm_weights *from);
void ISA_NAME(f32_fill)(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part);
void ISA_NAME(f32_multiply)(const tile *t, int rows, int vectors);
/* The same, once the band's nonzeros are listed. */
void ISA_NAME(f32_multiply_listed)(const tile *t, int rows, int vectors);
void ISA_NAME(f32_finish)(const gemm_epilogue *e, const gemm_sums *sums);
void ISA_NAME(f64_finish)(const gemm_epilogue *e, const gemm_sums *sums);
void ISA_NAME(f32_dots)(float *sums, const float *x, const float *rows, int64_t pitch,
                        int64_t count, int64_t depth);

/* The columns of a panel, padded to whole vectors. */
static inline int64_t panel_pitch(const gemm_b *b, int64_t column) {
    return (panel_columns(b, column) + LANES - 1) & -LANES;
}

static inline bool is_plain_f32(const gemm_request *request) {
    return request->weights.type == SPRAT_F32;
}
