/* The format "paired7": rotated weights of 7 bits, on the paired tile, for rows that are rounded to
 * 7 bits too. The first word of each triple is packed signed. The columns' corrections follow the
 * panels. */
#include "kernels/matrix/isa/rotated.h"

#if defined(SPRAT_AVX512)
#define PAIRED_ADD "vpaddb"
#define PAIRED_MULTIPLY_ADD "vpdpbusd"
#include "kernels/matrix/isa/paired_integers.h"

_Static_assert((int)ROUNDED_BLOCK_WORDS == (int)BALANCED_DEPTH, "rows lie in the tile's blocks");

enum { LARGEST_INPUT = 64 };
#define TOP_BITS 0x80808080U

/* ---- Packing ---- */

static float *column_corrections(const gemm_b *b) {
    return (float *)panel_data(b, (b->columns + LANES - 1) & -LANES);
}

static void lay_out(gemm_b *b, const gemm_weights *weights) {
    b->bytes += (size_t)round_up(weights->columns * (int64_t)sizeof(int32_t), CACHE_LINE);
}

static bool starts_triple(const gemm_b *b, int64_t step) {
    return step % 3 == 0 && step + 3 <= b->steps;
}

static void seal(gemm_b *b) {
    for (int64_t column = 0; column < b->columns; column += b->panel) {
        int64_t pitch = panel_pitch(b, column);
        for (int64_t step = 0; starts_triple(b, step); step += 3) {
            float *words = (float *)panel_data(b, column) + step * pitch;
            for (int64_t c = 0; c < pitch; c += LANES) {
                vf_store(words + c, (vf)((vu)vf_load(words + c) ^ TOP_BITS));
            }
        }
    }
    correct_columns(b, column_corrections(b));
}

static bool unpack(const gemm_b *b, int64_t row, int64_t column, float *to) {
    ISA_NAME(rotated_unpack)(b, row, column, to);
    for (int64_t n = 0; starts_triple(b, row / QUAD) && n < panel_columns(b, column); n++) {
        to[n] += to[n] < 0 ? 128.0F : -128.0F;
    }
    return true;
}

/* ---- Running ---- */

/* All but the first word of a triple meet weights with 128 added. */
ALWAYS_INLINE vf add_row_terms(vf sum, vf firsts, vf seconds, vf others) {
    return multiply_add((vf)((vu)firsts ^ TOP_BITS), (vf)((vu)seconds | (vu)others), sum);
}

static void round_rows(const band *d, int64_t first, int count, const row_list *from) {
    for (int r = 0; r < count; r++) {
        const float *row = (const float *)from->starts[r] + *from->offsets;
        row_terms terms =
            ISA_NAME(round_row)(paired_row(d, first + r), d->rows * BALANCED_PITCH, row,
                                &d->g->rotation, LARGEST_INPUT, (float *)d->block_room);
        ((float *)d->row_terms)[first + r] = terms.step;
    }
    correct_rows(d, first, count);
}

ALWAYS_INLINE vf true_sums(const void *context, vf raw, int64_t row, int64_t column) {
    const paired_terms *terms = context;
    return corrected(terms, raw, row, column) * terms->steps[row];
}

static void finish(const tile *t, int64_t first, const gemm_epilogue *e, const gemm_sums *sums) {
    paired_terms terms = paired_terms_at(t, first, column_corrections(&t->band->g->b));
    finish_with(e, sums, false, true_sums, &terms);
}

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel paired = {ON_ROWS_IN_BLOCKS, PAIRED_TILE,
                                       .block_depth = QUAD * BALANCED_DEPTH,
                                       .prepare_rows = round_rows, .finish = finish};
    (void)g, (void)column;
    return &paired;
}

static bool suits(const gemm_request *r) {
    return r->weights.rotated_bits == 7 && r->constant && pairs_integers();
}

const weight_format ISA_NAME(paired7_format) = {
    .name = "paired7",
    ROTATED_PANELS,
    .suits = suits,
    .lay_out = lay_out,
    .seal = seal,
    .unpack = unpack,
    .kernel = kernel,
};
#else
const weight_format ISA_NAME(paired7_format) = {.name = "paired7"};
#endif
