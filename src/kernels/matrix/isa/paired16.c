/* The format "paired16": the numbers of "int16", on the paired tile. */
#include "kernels/matrix/isa/integers.h"

#if defined(SPRAT_AVX512)
#include "kernels/matrix/isa/int16.h"

#define PAIRED_ADD "vpaddw"
#define PAIRED_MULTIPLY_ADD "vpdpwssd"
#include "kernels/matrix/isa/paired_integers.h"

ALWAYS_INLINE vf add_row_terms(vf sum, vf firsts, vf seconds, vf others) {
    (void)others;
    return multiply_add(firsts, seconds, sum);
}

static void round_rows(const band *d, int64_t first, int count, const row_list *from) {
    ISA_NAME(int16_round_rows)(d, first, count, from, BALANCED_PITCH, d->rows * BALANCED_PITCH);
    correct_rows(d, first, count);
}

typedef struct sum_terms {
    paired_terms paired;
    sum_scales scales;
} sum_terms;

ALWAYS_INLINE vf true_sums(const void *context, vf raw, int64_t row, int64_t column) {
    const sum_terms *terms = context;
    return scaled_sums(&terms->scales, corrected(&terms->paired, raw, row, column), row, column);
}

static void finish(const tile *t, int64_t first, const gemm_epilogue *e, const gemm_sums *sums) {
    sum_terms terms = {paired_terms_at(t, first, tables_of(&t->band->g->b).column_corrections),
                       sum_scales_at(t, first)};
    finish_with(e, sums, false, true_sums, &terms);
}

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel paired = {ON_ROWS_IN_BLOCKS, PAIRED_TILE,
                                       .block_depth = 2 * BALANCED_DEPTH,
                                       .prepare_rows = round_rows, .finish = finish};
    (void)g, (void)column;
    return &paired;
}

static bool suits(const gemm_request *r) {
    enum { LEAST_DEPTH = 192 }; /* below this, finishing in registers saves more than pairing */
    return pairs_integers() && suits_int16(r) && r->weights.depth >= LEAST_DEPTH;
}

static void seal(gemm_b *b) {
    if (ISA_NAME(int16_round_weights)(b)) {
        correct_columns(b, tables_of(b).column_corrections);
    }
}

const weight_format ISA_NAME(paired16_format) = {
    .name = "paired16",
    F32_PANELS,
    .suits = suits,
    .lay_out = ISA_NAME(make_room_for_tables),
    .block_room = ISA_NAME(int16_block_room),
    .fill = ISA_NAME(f32_fill),
    .seal = seal,
    .kernel = kernel,
};
#else
const weight_format ISA_NAME(paired16_format) = {.name = "paired16"};
#endif
