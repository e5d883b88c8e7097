/* The format "int8": unsigned bytes of A times signed bytes of B, four at a time. A step of a
 * column is one such quad. The sum of each column follows the panels. */
#include "kernels/matrix/isa/epilogue.h"
#include "kernels/matrix/isa/integers.h"

enum { NATIVE, EMULATED };
enum {
    MOST_VECTORS = VECTOR_REGISTERS / 8,
    NATIVE_ROWS = 6,
    EMULATED_ROWS = 4, /* widening the bytes takes registers */
};

#define SUM_VECTOR vi
#define MOST_ROWS(vectors, variant) ((variant) == NATIVE ? NATIVE_ROWS : EMULATED_ROWS)
#include "kernels/matrix/isa/tile.h"

#define QUAD_INPUT ((input_sizes){.element = 1, .step = QUAD})

/* ---- Packing ---- */

static int32_t *column_sums(const gemm_b *b) {
    return (int32_t *)panel_data(b, (b->columns + LANES - 1) & -LANES);
}

static void lay_out(gemm_b *b, const gemm_weights *weights) {
    b->bytes += (size_t)round_up(weights->columns * (int64_t)sizeof(int32_t), CACHE_LINE);
}

static void fill(const gemm_b *b, int64_t row, int64_t column, const gemm_weights *part) {
    ISA_NAME(fill_quads)(b, row, column, part, part->type == SPRAT_U8);
}

static void sum_columns(gemm_b *b) {
    vi ones = (vi)((vu){0} + (1U + DOT4_BIAS) * 0x01010101U);
    for (int64_t n = 0; n < b->columns; n += LANES) {
        int64_t column = n - n % b->panel, pitch = panel_pitch(b, column) * QUAD;
        const char *from = panel_data(b, column) + (n - column) * QUAD;
        vi sum = {0};
        for (int64_t step = 0; step < b->steps; step++) {
            sum = vi_dot4(false, sum, ones, vi_load(from + step * pitch));
        }
        vf_store(column_sums(b) + n, (vf)sum);
    }
}

/* ---- The rows of A ---- */

/* Short segments, as in a network's first layer, are not worth a call. */
ALWAYS_INLINE void copy_segment(uint8_t *to, const uint8_t *from, int64_t length) {
    enum { PIECE = 16 };
    if (length < PIECE || length > 2 * PIECE) {
        memcpy(to, from, (size_t)length);
        return;
    }
    memcpy(to, from, PIECE);
    memcpy(to + length - PIECE, from + length - PIECE, PIECE);
}

/* Flips the sign bits of a row in place if it must, and gives the sum of its bytes. */
static uint32_t flip_and_sum(uint8_t *row, int64_t depth, int flip) {
    vu sums = {0};
    for (int64_t k = 0; k < depth; k += sizeof(vf)) {
        vus bytes = (vus)vi_load(row + k) ^ (uint16_t)(flip * 0x0101);
        vf_store(row + k, (vf)bytes);
        sums += (vu)vi_dot2((vs)((bytes & 0xFF) + (bytes >> 8)), (vs){0} + 1);
    }
    return vu_sum(sums);
}

/* Makes each row one unsigned segment that may be read to the end of its last quad. */
static void copy_rows(const band *d, int64_t first, int count, const row_list *from) {
    const gemm *g = d->g;
    const row_list rows = *from; /* or each store of bytes would have it read again */
    int64_t depth = g->b.depth, length = depth / rows.segments, pitch = row_pitch_bytes(depth);
    for (int r = 0; r < count; r++) {
        uint8_t *row = (uint8_t *)d->room + (first + r) * pitch;
        d->a.starts[first + r] = row;
        /* The padding becomes 0 once it is flipped. */
        vf_store(row + (max_i64(depth - 1, 0) & -(int64_t)sizeof(vf)),
                 (vf)((vu){0} + (uint32_t)g->zeros.flip * 0x01010101U));
        const uint8_t *start = rows.starts[r];
        for (int64_t s = 0; s < rows.segments; s++) {
            copy_segment(row + s * length, start + rows.offsets[s], length);
        }
        if (g->zeros.flip || g->zeros.b) {
            ((uint32_t *)d->row_terms)[first + r] = flip_and_sum(row, depth, g->zeros.flip);
        }
    }
}

/* ---- Without an instruction for quads ----
 *
 * x86 multiplies bytes and adds them in pairs, but saturates at 16 bits. That cannot happen where
 * each pair of weights adds up to 128 or less, which is nearly everywhere. So a block's steps are
 * sorted into those safe ones, which come first, and the rest, whose bytes are widened. */

enum { MOST_SORTED_STEPS = 1152, LEAST_SORTED_ROWS = 16 };

typedef struct sorted_steps {
    int32_t safe, count; /* both 0 if the block is not sorted */
    int32_t steps[MOST_SORTED_STEPS];
} sorted_steps;

static size_t block_room(const gemm_b *b) {
    (void)b;
    return (size_t)round_up(sizeof(sorted_steps), CACHE_LINE);
}

static bool is_safe(const char *step) {
    vs saturates = {0};
    for (int v = 0; v < MOST_VECTORS; v++) {
        vs pairs = (vs)load_vector(step, v);
        vs sums = ((vs)((vus)pairs << 8) >> 8) + (pairs >> 8);
        saturates |= (sums > 128) | (sums < -128);
    }
    return !vi_any((vi)saturates != 0);
}

static void sort_steps(tile *t) {
    sorted_steps *sorted = (sorted_steps *)t->band->block_room;
    bool pays = HAS_SMALL_DOT4 && t->b_pitch == MOST_VECTORS * sizeof(vf) &&
                t->band->rows >= LEAST_SORTED_ROWS;
    int32_t count = pays ? (int32_t)t->steps : 0, safe = 0;
    const char *b = t->b;
    for (int32_t step = 0; step < count; step++, b += MOST_VECTORS * sizeof(vf)) {
        /* Both places are free, and writing to both spares a branch that cannot be predicted. */
        sorted->steps[safe] = sorted->steps[count - 1 - (step - safe)] = step;
        safe += is_safe(b);
    }
    sorted->safe = safe;
    sorted->count = count;
}

ALWAYS_INLINE void add_steps(const tile *t, vi sums[][TILE_VECTORS], int64_t begin, int64_t end,
                             bool safe) {
    const int32_t *steps = ((const sorted_steps *)t->band->block_room)->steps;
    const char *a[EMULATED_ROWS];
    UNROLL for (int r = 0; r < EMULATED_ROWS; r++) {
        a[r] = (const char *)t->a.starts[r] + t->first_step * QUAD;
    }
    uintptr_t prefetch = t->prefetch + (uintptr_t)begin * t->prefetch_step;
    for (int64_t i = begin; i < end; i++, prefetch += t->prefetch_step) {
        prefetch_to_l2(prefetch);
        UNROLL for (int r = 0; r < EMULATED_ROWS; r++) {
            vi quad = vi_splat_quad(a[r] + (int64_t)steps[i] * QUAD);
            UNROLL for (int v = 0; v < MOST_VECTORS; v++) {
                vi b = (vi)load_vector(t->b + steps[i] * sizeof(vf) * MOST_VECTORS, v);
                sums[r][v] = safe ? vi_dot4_small(false, sums[r][v], quad, b)
                                  : vi_dot4(false, sums[r][v], quad, b);
            }
        }
    }
}

/* ---- The tile ---- */

ALWAYS_INLINE vi multiply_add_native(const char *a, vf b, vi sum) {
    return vi_dot4(true, sum, vi_splat_quad(a), (vi)b);
}

ALWAYS_INLINE vi multiply_add_emulated(const char *a, vf b, vi sum) {
    return vi_dot4(false, sum, vi_splat_quad(a), (vi)b);
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant) {
    vi sums[TILE_ROWS][TILE_VECTORS];
    accumulate(t, t->a.starts, t->prefetch, sums, rows, vectors, QUAD_INPUT, load_vector,
               variant == NATIVE ? multiply_add_native : multiply_add_emulated);
    store_sums(t, sums, rows, vectors, add_integers);
}

static void multiply_native(const tile *t, int rows, int vectors) {
    if (HAS_NATIVE_DOT4) {
        multiply_any(t, rows, vectors, NATIVE);
    }
}

static void multiply_emulated(const tile *t, int rows, int vectors) {
    const sorted_steps *sorted = (const sorted_steps *)t->band->block_room;
    if (!HAS_SMALL_DOT4 || sorted->count == 0 || rows < EMULATED_ROWS) {
        multiply_any(t, rows, vectors, EMULATED);
        return;
    }
    vi sums[TILE_ROWS][TILE_VECTORS];
    clear_sums(sums, EMULATED_ROWS, MOST_VECTORS);
    add_steps(t, sums, 0, sorted->safe, true);
    add_steps(t, sums, sorted->safe, sorted->count, false);
    store_sums(t, sums, EMULATED_ROWS, MOST_VECTORS, add_integers);
}

/* ---- The results ---- */

static void finish(const tile *t, int64_t first, const gemm_epilogue *e, const gemm_sums *sums) {
    const gemm *g = t->band->g;
    const uint32_t *row_sums = (const uint32_t *)t->band->row_terms + first;
    vu offsets[MOST_VECTORS] = {0};
    for (int64_t c = 0; c < sums->columns; c += LANES) {
        vu totals = (vu)vi_load(column_sums(&g->b) + t->column + c);
        offsets[c / LANES] = totals * (uint32_t)(DOT4_BIAS - g->zeros.a);
        if (!g->zeros.b) {
            continue;
        }
        vu zeros = (vu)vf_load_n(g->zeros.b + t->column + c, min_i64(LANES, sums->columns - c));
        offsets[c / LANES] += zeros * ((uint32_t)g->b.depth * (uint32_t)g->zeros.a);
        int32_t *sum = (int32_t *)sums->data + c;
        for (int64_t r = 0; r < sums->rows; r++, sum += sums->pitch) {
            vf_store(sum, (vf)((vu)vi_load(sum) - zeros * row_sums[r]));
        }
    }
    ISA_NAME(finish_integers)(e, sums, offsets);
}

/* ---- The format ---- */

static const tile_kernel *kernel(const gemm *g, int64_t column) {
#define ROWS_OF_ANY_WIDTH(rows) \
    { 0, rows, rows, rows, rows }
    static const tile_kernel in_place = {
        .most_rows = ROWS_OF_ANY_WIDTH(NATIVE_ROWS), .multiply = multiply_native, .finish = finish};
    static const tile_kernel on_copies = {.most_rows = ROWS_OF_ANY_WIDTH(NATIVE_ROWS),
                                          .prepare_rows = copy_rows,
                                          .multiply = multiply_native,
                                          .finish = finish};
    static const tile_kernel emulated = {.most_rows = ROWS_OF_ANY_WIDTH(EMULATED_ROWS),
                                         .block_depth = MOST_SORTED_STEPS * QUAD,
                                         .prepare_rows = copy_rows,
                                         .start_block = sort_steps,
                                         .multiply = multiply_emulated,
                                         .finish = finish};
    (void)column;
    if (!has_native_dot4()) {
        return &emulated;
    }
    bool whole_quads = g->b.depth % (QUAD * max_i64(g->a.segments, 1)) == 0;
    return whole_quads && !g->zeros.flip && !g->zeros.b ? &in_place : &on_copies;
}

static bool suits(const gemm_request *r) {
    return (r->weights.type == SPRAT_I8 || r->weights.type == SPRAT_U8) &&
           !r->weights.blocks.size && !r->weights.rotated_bits;
}

const weight_format ISA_NAME(int8_format) = {
    .name = "int8",
    .input_size = 1,
    .sum_size = sizeof(int32_t),
    .lanes = LANES,
    .vectors = MOST_VECTORS,
    .step_depth = QUAD,
    .step_bytes = QUAD,
    .suits = suits,
    .lay_out = lay_out,
    .block_room = block_room,
    .starts_as_zeros = true,
    .fill = fill,
    .seal = sum_columns,
    .kernel = kernel,
};
