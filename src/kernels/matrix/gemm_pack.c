/* The layout of the right operand of a matrix product. */
#include "kernels/matrix/gemm_paired.h"
#include "kernels/survey.h"

enum {
    WIDEST_VECTOR = 16,
    PACK_DEPTH = 64, /* rows of a row-major source that are read side by side */
    /* Below these sizes, balancing the rows of A costs more than pairing saves. */
    LEAST_PAIRED_DEPTH = 96,
    LEAST_PAIRED_WEIGHTS = 24 * 1024,
    LEAST_TUNED_DEPTH = 64,
    MOST_TUNED_DEPTH = 1 << 24,
    LEAST_TUNED_COLUMNS = 64,
};

static bool may_tune(int64_t depth, int64_t columns) {
    return depth >= LEAST_TUNED_DEPTH && depth <= MOST_TUNED_DEPTH &&
           columns >= LEAST_TUNED_COLUMNS && columns <= UINT32_MAX;
}

size_t gemm_b_bytes(int64_t depth, int64_t columns) {
    int64_t width = round_up(columns, WIDEST_VECTOR), floats = depth * width;
    if (may_tune(depth, columns)) {
        floats += WIDEST_VECTOR + round_up(depth, WIDEST_VECTOR) + 2 * width +
                  round_up(width / WIDEST_VECTOR, WIDEST_VECTOR);
    }
    return (size_t)floats * sizeof(float);
}

gemm_b gemm_b_init_for(isa set, void *memory, int64_t depth, int64_t columns) {
    int64_t lanes = KERNELS_FOR(gemm_kernels, set)->lanes, vectors = ceil_div(columns, lanes);
    /* A last panel of one vector is slow, which shows unless there are many others. */
    bool narrow = vectors % TILE_VECTORS == 1 && vectors % 2 == 0 && vectors <= 16;
    int64_t panel = (narrow ? 2 : TILE_VECTORS) * lanes;
    return (gemm_b){.data = memory,
                    .depth = depth,
                    .columns = columns,
                    .panel = panel,
                    .isa = set,
                    .packed_depth = depth};
}

gemm_b gemm_b_init(void *memory, int64_t depth, int64_t columns) {
    return gemm_b_init_for(cpu()->isa, memory, depth, columns);
}

void gemm_b_fill(const gemm_b *b, int64_t first, int64_t count, const float *from,
                 int64_t row_stride, int64_t column_stride) {
    const gemm_kernels *kernels = KERNELS_FOR(gemm_kernels, b->isa);
    int64_t block = column_stride == 1 ? PACK_DEPTH : count;
    for (int64_t k = 0; k < count; k += block) {
        for (int64_t column = 0; column < b->columns; column += b->panel) {
            int64_t columns = panel_columns(b, column);
            kernels->pack(panel_data(b, column) + (first + k) * round_up(columns, kernels->lanes),
                          from + k * row_stride + column * column_stride, row_stride, column_stride,
                          min_i64(block, count - k), columns);
        }
    }
}

gemm_b gemm_b_pack(void *memory, int64_t depth, int64_t columns, const float *from,
                   int64_t row_stride, int64_t column_stride) {
    gemm_b b = gemm_b_init(memory, depth, columns);
    gemm_b_fill(&b, 0, depth, from, row_stride, column_stride);
    return b;
}

/* Marks the panels whose weights need the plain tile. Gives false if most do. Rounding keeps zeros
 * and signs, so only integers need it then. */
static bool find_plain_panels(const gemm_b *b, gemm_balance *balance, bool rounds) {
    int64_t panels = ceil_div(b->columns, b->panel), plain = 0;
    for (int64_t i = 0; i < panels; i++) {
        int64_t columns = panel_columns(b, i * b->panel);
        weight_survey survey = {0};
        KERNELS_FOR(survey_kernels, b->isa)
            ->add_columns(&survey, &(weight_columns){.data = panel_data(b, i * b->panel),
                                                     .depth = b->depth,
                                                     .columns = columns,
                                                     .row_stride = round_up(columns, WIDEST_VECTOR),
                                                     .column_stride = 1});
        bool masks =
            survey.finer_than_f16 ? survey.zeros > 0 : !has_few_zeros(&survey, b->depth * columns);
        bool is_plain = survey.integers || (!rounds && (survey.one_signed || masks));
        balance->least_energies[i] = is_plain ? -1.0F : 0.0F;
        plain += is_plain;
    }
    return 2 * plain <= panels;
}

void gemm_b_tune(gemm_b *b, gemm_tuning tuning) {
    bool rounds = tuning == GEMM_ROUNDED && cpu()->vnni;
    bool pairs = tuning != GEMM_PLAIN && cpu()->separate_add_pipes &&
                 b->depth >= LEAST_PAIRED_DEPTH && b->depth * b->columns >= LEAST_PAIRED_WEIGHTS;
    if (!(rounds || pairs) || b->isa != ISA_AVX512 || b->pitch || b->balance ||
        !may_tune(b->depth, b->columns)) {
        return;
    }
    _Static_assert(sizeof(gemm_balance) <= WIDEST_VECTOR * sizeof(float), "it takes one vector");
    int64_t width = round_up(b->columns, WIDEST_VECTOR);
    float *tables = b->data + b->depth * width;
    gemm_balance *balance = (gemm_balance *)tables;
    balance->depth_scales = tables + WIDEST_VECTOR;
    balance->column_scales = balance->depth_scales + round_up(b->depth, WIDEST_VECTOR);
    balance->column_corrections = balance->column_scales + width;
    balance->least_energies = balance->column_corrections + width;
    bool suits = find_plain_panels(b, balance, rounds) && PAIRED_KERNELS->balance_b(b, balance);
    b->balance = suits ? balance : NULL;
    if (rounds && b->balance) {
        ROUNDED_KERNELS->round_b(b);
    }
}

bool gemm_b_is_exact(const gemm_b *b) {
    return !b->balance || (b->balance->exact && !is_rounded(b));
}

void gemm_b_unpack(const gemm_b *b, float *to, int64_t row_stride, int64_t column_stride) {
    const gemm_balance *balance = b->balance;
    for (int64_t first = 0; first < b->columns; first += b->panel) {
        int64_t columns = panel_columns(b, first),
                pitch = round_up(columns, KERNELS_FOR(gemm_kernels, b->isa)->lanes);
        const float *from = panel_data(b, first);
        for (int64_t k = 0; k < b->depth; k++, from += pitch) {
            for (int64_t c = 0; c < columns; c++) {
                to[k * row_stride + (first + c) * column_stride] =
                    balance ? from[c] * balance->depth_scales[k] * balance->column_scales[first + c]
                            : from[c];
            }
        }
    }
}

bool gemm_b_in_place(gemm_b *b, int64_t depth, int64_t columns, const float *from, int64_t pitch) {
    if (pitch == 0 || columns % KERNELS(gemm_kernels)->lanes != 0) {
        return false;
    }
    *b = gemm_b_init((float *)from, depth, columns);
    b->pitch = pitch;
    return true;
}
