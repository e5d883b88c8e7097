/* The format "int8": unsigned bytes of A times signed bytes of B, four at a time. A step of a
 * column is one such quad. The sum of each column follows the panels. */
#include <stdlib.h>

#include "kernels/matrix/isa/epilogue.h"
#include "kernels/matrix/isa/integers.h"

enum { NATIVE, EMULATED };
enum {
    MOST_VECTORS = VECTOR_REGISTERS / 8,
    EMULATED_ROWS = 4, /* widening the bytes takes registers */
};

#define SUM_VECTOR vi
/* A narrow tile needs more rows to hide the instruction's latency. */
#define NATIVE_ROWS(vectors) ((vectors) < MOST_VECTORS ? TILE_ROWS : 6)
#define MOST_ROWS(vectors, variant) ((variant) == NATIVE ? NATIVE_ROWS(vectors) : EMULATED_ROWS)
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

static void copy_unsigned(uint8_t *to, const uint8_t *from, int64_t length, bool flips) {
    if (flips) {
        ISA_NAME(quantize_kernels).flip(to, from, length);
    } else {
        memcpy(to, from, (size_t)length);
    }
    memset(to + length, 0, QUAD); /* the rest of the last quad is read */
}

/* Makes each row one unsigned segment that may be read to the end of its last quad. */
static void copy_rows(const band *d, int64_t first, int count, const row_list *from) {
    enum { SHORT_ROW = 256 };
    const gemm *g = d->g;
    ASSERT(g->a.padding == 0);
    const row_list rows = *from; /* or each store of bytes would have it read again */
    int64_t depth = g->b.depth, length = depth / rows.segments;
    int64_t pitch = row_pitch_bytes(depth + QUAD);
    uint8_t *copies = (uint8_t *)d->room + first * pitch;
    const uint8_t *start = rows.starts[0];
    bool together = rows.segments == 1 && depth <= SHORT_ROW;
    for (int r = 1; together && r < count; r++) {
        together = rows.starts[r] == start + r * depth;
    }
    if (together) {
        copy_unsigned(copies, start + *rows.offsets, count * depth, g->zeros.flip);
    }
    for (int r = 0; !together && r < count; r++) {
        for (int64_t s = 0; s < rows.segments; s++) {
            copy_unsigned(copies + r * pitch + s * length,
                          (const uint8_t *)rows.starts[r] + rows.offsets[s], length, g->zeros.flip);
        }
    }
    for (int r = 0; r < count; r++) {
        d->a.starts[first + r] = copies + r * (together ? depth : pitch);
    }
}

/* Of a row, the bytes that count. */
static int64_t true_depth(const gemm *g) {
    return g->b.depth - g->a.padding * max_i64(g->a.segments, 1);
}

ALWAYS_INLINE vu sum_quads(vu quads) {
    vus pairs = (vus)quads;
    return (vu)vi_dot2((vs)((pairs & 0xFF) + (pairs >> 8)), (vs){0} + 1);
}

/* The weights' zero points are made up for with the sum of each row. */
static void sum_rows(const band *d) {
    if (!d->g->zeros.b) {
        return;
    }
    int64_t length = true_depth(d->g) / d->a.segments;
    int64_t whole = length & -(int64_t)sizeof(vf), last_quads = ceil_div(length - whole, QUAD);
    uint8_t kept[sizeof(vf)] = {0};
    memset(kept, 0xFF, (size_t)(length - whole));
    vu mask = (vu)vi_load(kept);
    for (int64_t r = 0; r < d->rows; r++) {
        vu sums = {0};
        for (int64_t s = 0; s < d->a.segments; s++) {
            const uint8_t *segment = (const uint8_t *)d->a.starts[r] + d->a.offsets[s];
            for (int64_t k = 0; k < whole; k += sizeof(vf)) {
                sums += sum_quads((vu)vi_load(segment + k));
            }
            if (last_quads > 0) {
                sums += sum_quads((vu)vf_load_n(segment + whole, last_quads) & mask);
            }
        }
        ((uint32_t *)d->row_terms)[r] = vu_sum(sums);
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
    struct step_place {
        int32_t a, b; /* in bytes: in a row, and in the block */
    } steps[MOST_SORTED_STEPS];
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
    for (int64_t s = 0; pays && s < t->a.segments; s++) {
        pays = llabs(t->a.offsets[s]) + t->band->g->b.depth < INT32_MAX;
    }
    int32_t count = pays ? (int32_t)(t->a.segments * t->steps) : 0, safe = 0, done = 0;
    for (int64_t s = 0; done < count; s++) {
        int32_t a = (int32_t)(t->a.offsets[s] + t->first_step * QUAD);
        for (int32_t end = done + (int32_t)t->steps; done < end; done++, a += QUAD) {
            struct step_place place = {.a = a, .b = done * MOST_VECTORS * (int32_t)sizeof(vf)};
            /* Both are free, and writing to both spares a branch that cannot be predicted. */
            sorted->steps[safe] = place;
            sorted->steps[count - 1 - (done - safe)] = place;
            safe += is_safe(t->b + place.b);
        }
    }
    sorted->safe = safe;
    sorted->count = count;
}

ALWAYS_INLINE void add_steps(const tile *t, vi sums[][TILE_VECTORS], int64_t begin, int64_t end,
                             bool safe) {
    const struct step_place *steps = ((const sorted_steps *)t->band->block_room)->steps;
    const char *a[EMULATED_ROWS];
    UNROLL for (int r = 0; r < EMULATED_ROWS; r++) {
        a[r] = t->a.starts[r];
    }
    uintptr_t prefetch = t->prefetch + (uintptr_t)begin * t->prefetch_step;
    for (int64_t i = begin; i < end; i++, prefetch += t->prefetch_step) {
        prefetch_to_l2(prefetch);
        UNROLL for (int r = 0; r < EMULATED_ROWS; r++) {
            vi quad = vi_splat_quad(a[r] + steps[i].a);
            UNROLL for (int v = 0; v < MOST_VECTORS; v++) {
                vi b = (vi)load_vector(t->b + steps[i].b, v);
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
        offsets[c / LANES] += zeros * ((uint32_t)true_depth(g) * (uint32_t)g->zeros.a);
        int32_t *sum = (int32_t *)sums->data + c;
        for (int64_t r = 0; r < sums->rows; r++, sum += sums->pitch) {
            vf_store(sum, (vf)((vu)vi_load(sum) - zeros * row_sums[r]));
        }
    }
    ISA_NAME(finish_integers)(e, sums, offsets);
}

/* ---- The format ---- */

#define NATIVE_KERNEL                                                                 \
    .most_rows = {0, NATIVE_ROWS(1), NATIVE_ROWS(2), NATIVE_ROWS(3), NATIVE_ROWS(4)}, \
    .start_band = sum_rows, .multiply = multiply_native, .finish = finish
#define EMULATED_KERNEL                                                                         \
    .most_rows = {0, EMULATED_ROWS, EMULATED_ROWS, EMULATED_ROWS, EMULATED_ROWS},               \
    .block_depth = MOST_SORTED_STEPS * QUAD, .start_band = sum_rows, .start_block = sort_steps, \
    .multiply = multiply_emulated, .finish = finish

static const tile_kernel *kernel(const gemm *g, int64_t column) {
    static const tile_kernel in_place[] = {
        [NATIVE] = {NATIVE_KERNEL}, [EMULATED] = {EMULATED_KERNEL}};
    static const tile_kernel on_copies[] = {
        [NATIVE] = {NATIVE_KERNEL, .prepare_rows = copy_rows},
        [EMULATED] = {EMULATED_KERNEL, .prepare_rows = copy_rows}};
    (void)column;
    bool whole_quads = g->b.depth % (QUAD * max_i64(g->a.segments, 1)) == 0;
    const tile_kernel *kernels = whole_quads && !g->zeros.flip ? in_place : on_copies;
    return &kernels[has_native_dot4() ? NATIVE : EMULATED];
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
