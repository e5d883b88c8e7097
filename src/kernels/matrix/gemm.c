/* The loops around the matrix tiles.
 *
 * A band of A's rows stays in the second-level cache while all of B streams past it once, a block
 * of one panel at a time. The tiles that work on a block fetch the next one between them. */
#include <string.h>

#include "base/watch.h"
#include "kernels/copy.h"
#include "kernels/matrix/gemm_paired.h"
#include "kernels/tally.h"
#include "kernels/unary.h"

enum {
    LEAST_BAND_ROWS = 40,
    /* Fewer rows wait for B, which costs more than letting a deep band spill from the cache. */
    GOOD_BAND_ROWS = 128,
    MOST_BAND_ROWS = 240,
    BAND_FLOATS = 128 * 1024,
    ROUNDED_BLOCK_DEPTH = 4 * TILE_DEPTH, /* sums of integers need no fresh start */
    ROOMY_L1_BYTES = 48 << 10,
    LEAST_SEGMENT = 8, /* shorter segments are copied together */
    FINISH_ROWS = 32,  /* the epilogue waits for up to this many rows, to share its set-up */
};

typedef struct band {
    const gemm *g;
    const gemm_kernels *kernels;
    int64_t row, rows;
    const float *const *a; /* [rows][segments] */
    int64_t segments, segment_depth;
    int64_t block_depth;    /* a long segment is cut into blocks */
    balanced_rows balanced; /* if B is */
    float *sums;            /* [rows][TILE_COLUMNS] */
    /* The stream of packed B: where this band's part ends, and what comes after it. */
    uintptr_t b_end, b_next;
    /* Once a small B is in the cache, the tiles fetch the next band of A instead: this much for
     * each panel, from `a_ahead` on. */
    uintptr_t a_ahead, a_panel_bytes;
} band;

/* ---- Scratch ---- */

/* An odd number of cache lines, so that rows do not compete for cache sets. */
static int64_t copy_pitch(int64_t depth) {
    return (ceil_div(depth, 16) | 1) * 16;
}

/* Room for a row, whether it is copied or balanced. */
static int64_t row_floats(int64_t depth) {
    return max_i64(ceil_div(depth, BALANCED_DEPTH), 1) * BALANCED_PITCH;
}

int64_t gemm_band_rows(int64_t depth) {
    int64_t row = row_floats(depth);
    int64_t least = clamp_i64((int64_t)4 * BAND_FLOATS / row, LEAST_BAND_ROWS, GOOD_BAND_ROWS);
    return clamp_i64(BAND_FLOATS / row, least, MOST_BAND_ROWS);
}

size_t gemm_scratch_bytes(int64_t rows, int64_t depth) {
    /* This bound grows with the depth, although deeper bands have fewer rows. */
    int64_t most_rows = min_i64(rows, MOST_BAND_ROWS), row = row_floats(depth);
    int64_t floats =
        min_i64(most_rows * row, max_i64((int64_t)4 * BAND_FLOATS, LEAST_BAND_ROWS * row));
    int64_t group = min_i64(rows, BALANCED_GROUP) * (copy_pitch(depth) + 2);
    floats += most_rows * (TILE_COLUMNS + 4) + group;
    return (size_t)round_up(floats * (int64_t)sizeof(float), CACHE_LINE);
}

/* ---- The left operand ---- */

static int64_t true_row(const band *d, int64_t row_in_band) {
    const int64_t *chosen = d->g->chosen_rows;
    return chosen ? chosen[d->row + row_in_band] : d->row + row_in_band;
}

static void copy_row(const gemm *g, int64_t row, float *to) {
    int64_t segments = max_i64(g->a.segments, 1), depth = g->b.depth / segments;
    for (int64_t s = 0; s < segments; s++, to += depth) {
        const float *from = segment_start(&g->a, row, s);
        if (g->a.step == 0 || g->a.step == 1) {
            memcpy(to, from, (size_t)depth * sizeof(float));
            continue;
        }
        for (int64_t k = 0; k < depth; k++) {
            to[k] = from[k * g->a.step];
        }
    }
}

static bool needs_copy(const gemm *g) {
    bool scattered = g->a.segments > 1 && g->b.depth < LEAST_SEGMENT * g->a.segments;
    return scattered || g->a.source || (g->a.step != 0 && g->a.step != 1);
}

static const float *const *copy_rows(const band *d, int64_t first, int64_t count, float *room) {
    const gemm *g = d->g;
    int64_t pitch = copy_pitch(g->b.depth);
    const float **pointers = (const float **)(room + count * pitch);
    bool transposed = g->a.segments <= 1 && g->a.pitch == 1 && !g->a.pointers &&
                      !g->a.row_offsets && !g->chosen_rows;
    if (g->a.source) {
        g->a.source->make_rows(g->a.source->context, d->row + first, count, room, pitch);
    } else if (transposed) {
        KERNELS_FOR(copy_kernels, g->b.isa)
            ->transpose32(room, pitch, segment_start(&g->a, d->row + first, 0), g->a.step,
                          g->b.depth, count);
    }
    for (int64_t r = 0; r < count; r++) {
        pointers[r] = room + r * pitch;
        if (!transposed && !g->a.source) {
            copy_row(g, true_row(d, first + r), room + r * pitch);
        }
    }
    return pointers;
}

/* Gives [count][d->segments] pointers to some of the band's rows, or to copies of them. */
static const float *const *locate_rows(const band *d, int64_t first, int64_t count, float *room) {
    const gemm *g = d->g;
    if (needs_copy(g)) {
        return copy_rows(d, first, count, room);
    }
    if (g->a.pointers && !g->chosen_rows) {
        return g->a.pointers + (d->row + first) * d->segments;
    }
    const float **pointers = (const float **)room;
    if (!g->a.row_offsets && !g->a.segment_offsets && !g->chosen_rows) {
        const float *start = g->a.data + (d->row + first) * g->a.pitch;
        for (int64_t r = 0, pitch = g->a.pitch; r < count; r++) {
            pointers[r] = start + r * pitch;
        }
        return pointers;
    }
    const int64_t segments = d->segments, *offsets = g->a.pointers ? NULL : g->a.segment_offsets;
    for (int64_t r = 0; r < count; r++) {
        int64_t row = true_row(d, first + r);
        const float *start = segment_start(&g->a, row, 0);
        for (int64_t s = 0; s < segments; s++) {
            pointers[r * segments + s] =
                offsets ? start + (offsets[s] - offsets[0]) : segment_start(&g->a, row, s);
        }
    }
    return pointers;
}

static void balance_band(band *d, float *room, bool done_before) {
    const gemm_b *b = &d->g->b;
    d->balanced.data = room;
    bool roomy = d->g->many_rows && cpu()->l1_bytes >= ROOMY_L1_BYTES;
    d->block_depth = roomy ? BALANCED_DEPTH : BALANCED_DEPTH / 2;
    d->balanced.block_pitch = d->rows * BALANCED_PITCH;
    const float **pointers = (const float **)(room + d->rows * row_floats(b->depth));
    d->balanced.scales = (float *)(pointers + d->rows);
    d->balanced.corrections = d->balanced.scales + d->rows;
    for (int64_t first = 0; first < d->rows && !done_before; first += BALANCED_GROUP) {
        int count = (int)min_i64(d->rows - first, BALANCED_GROUP);
        const float *const *from = locate_rows(d, first, count, d->balanced.corrections + d->rows);
        PAIRED_KERNELS->balance_a(b, &d->balanced, first, count, from, d->segments);
    }
    for (int64_t r = 0; r < d->rows; r++) {
        pointers[r] = room + r * BALANCED_PITCH;
    }
    d->a = pointers;
    d->segments = 1;
}

/* Each row is rounded in place, through the room of the rows after it. */
static void round_band(band *d, float *room, bool done_before) {
    const gemm_b *b = &d->g->b;
    const float **pointers = (const float **)(room + d->rows * row_floats(b->depth));
    int64_t pitch = copy_pitch(b->packed_depth);
    d->block_depth = ROUNDED_BLOCK_DEPTH;
    d->balanced.scales = (float *)(pointers + d->rows);
    for (int64_t first = 0; first < d->rows && !done_before; first += BALANCED_GROUP) {
        int64_t count = min_i64(d->rows - first, BALANCED_GROUP);
        const float *const *from = locate_rows(d, first, count, d->balanced.scales + 2 * d->rows);
        for (int64_t r = first; r < first + count; r++, from += d->segments) {
            pointers[r] = room + r * pitch;
            d->balanced.scales[r] =
                ROUNDED_KERNELS->round_row(b, room + r * pitch, from, d->segments);
        }
    }
    d->a = pointers;
    d->segments = 1;
}

static void locate_band(band *d, void *scratch, bool done_before) {
    d->sums = scratch;
    d->segments = needs_copy(d->g) ? 1 : max_i64(d->g->a.segments, 1);
    d->block_depth = TILE_DEPTH;
    d->balanced.block_pitch = BALANCED_DEPTH;
    float *room = d->sums + d->rows * TILE_COLUMNS;
    if (is_rounded(&d->g->b)) {
        round_band(d, room, done_before);
    } else if (d->g->b.balance) {
        balance_band(d, room, done_before);
    } else {
        d->a = locate_rows(d, 0, d->rows, room);
    }
    int64_t depth = d->g->b.packed_depth;
    d->segment_depth = d->segments == 1 ? depth : depth / d->segments;
}

/* ---- One panel ---- */

typedef struct panel {
    int64_t column, columns;
    int vectors, pitch;
    bool paired;
    bool direct; /* the true sums are the output */
    bool fused;  /* correcting paired sums takes them through the epilogue too */
    /* The band's first rows go into `tall_tiles` of multiply_tall. The rest, from `first_row` on,
     * go into `tiles` tiles, the first `taller` of them with one row more. */
    int tall_tiles, first_row, tiles, tile_rows, taller;
    uintptr_t prefetch_step; /* with which the tiles on a block fetch the next between them */
} panel;

static bool has_epilogue(const gemm_epilogue *e) {
    return (e->scale != 0 && e->scale != 1) || e->gains || e->bias || e->residual ||
           e->activation.kind != UNARY_IDENTITY;
}

static bool finishes_in_registers(const band *d, const panel *p) {
    const gemm *g = d->g;
    return (!g->b.balance || is_rounded(&g->b)) && !g->chosen_rows &&
           g->b.packed_depth <= d->block_depth && !adds_residual_last(&g->epilogue) &&
           (p->pitch == p->columns || d->kernels->tall_tails);
}

/* Tiny products are common, and a division is a fair part of one. */
static int quotient(int dividend, int divisor) {
    return divisor == 1 ? dividend : dividend < divisor ? 0 : dividend / divisor;
}

static void divide_rows(const band *d, panel *p) {
    int most = (p->paired ? PAIRED_KERNELS->most_rows : d->kernels->most_rows)[p->vectors];
    int rows = (int)d->rows, whole = quotient(rows, most), rest = rows - whole * most;
    bool short_rest = whole > 0 && rest > 0 && rest < most / 2;
    p->tall_tiles = finishes_in_registers(d, p) ? whole - short_rest : 0;
    p->first_row = p->tall_tiles * most;
    rows -= p->first_row;
    p->tiles = whole - p->tall_tiles + (rest > 0);
    p->tile_rows = rest == 0 ? most : quotient(rows, p->tiles);
    p->taller = rows - p->tile_rows * p->tiles;
}

static uintptr_t prefetch_step(const band *d, const panel *p) {
    if (d->rows <= 2) {
        return 0; /* the CPU's own prefetcher keeps up with so light a loop */
    }
    int tiles = p->tall_tiles + p->tiles, bytes_per_k = p->pitch * (int)sizeof(float);
    if (d->a_panel_bytes) {
        bytes_per_k = (int)(d->a_panel_bytes / (uintptr_t)d->g->b.packed_depth);
    }
    int step = quotient(bytes_per_k + tiles - 1, tiles);
    return (uintptr_t)(p->paired ? step : min_i64(step, CACHE_LINE));
}

/* Updates `p`, which has no columns yet or describes the band's previous panel. */
static void describe_panel(const band *d, int64_t column, panel *p) {
    const gemm_b *b = &d->g->b;
    int64_t columns = panel_columns(b, column);
    bool paired =
        b->balance && !is_rounded(b) && b->balance->least_energies[column / b->panel] >= 0;
    p->column = column;
    if (columns == p->columns && paired == p->paired) {
        return;
    }
    int lanes = d->kernels->lanes;
    p->columns = columns;
    p->paired = paired;
    p->vectors = 1 + (columns > lanes) + (columns > (int64_t)2 * lanes);
    p->pitch = p->vectors * lanes;
    p->direct = p->pitch == columns && !has_epilogue(&d->g->epilogue) && !d->g->chosen_rows;
    p->fused =
        paired && p->pitch == columns && !d->g->chosen_rows && !adds_residual_last(&d->g->epilogue);
    divide_rows(d, p);
    p->prefetch_step = prefetch_step(d, p);
}

/* Balanced rows are stored in blocks; for others the blocks follow one another. */
static int64_t offset_in_row(const band *d, int64_t k) {
    return k / BALANCED_DEPTH * d->balanced.block_pitch + k % BALANCED_DEPTH;
}

static raw_sums raw_sums_at(const band *d, const panel *p, int64_t row_in_band) {
    float *sums = d->sums + row_in_band * p->pitch;
    const gemm *g = d->g;
    return p->direct ? (raw_sums){p->column, sums,
                                  g->out + (d->row + row_in_band) * g->out_pitch + p->column,
                                  g->out_pitch}
                     : (raw_sums){p->column, sums, sums, p->pitch};
}

/* Computes again, with the plain tile, up to a tile of the rows that pairing did not suit. Gives
 * the bits of those that are left. */
static uint32_t redo_rows(const band *d, const panel *p, int64_t first, uint32_t rejected) {
    const gemm_b *b = &d->g->b;
    _Alignas(CACHE_LINE) float sums[TILE_ROWS * TILE_COLUMNS];
    const float *a[TILE_ROWS];
    int64_t rows[TILE_ROWS];
    int count = 0;
    for (; rejected && count < TILE_ROWS; rejected &= rejected - 1, count++) {
        rows[count] = first + __builtin_ctz(rejected);
        a[count] = d->a[rows[count]];
    }
    tally_fallback(count * b->depth * p->columns);
    tile t = {.a = a, .a_pitch = 1, .segments = 1, .b_pitch = p->pitch, .sums = sums};
    t.sums_pitch = p->pitch;
    t.prefetch = (uintptr_t)sums;
    for (int64_t k = 0; k < b->depth; k += d->block_depth, t.add = true) {
        t.a_offset = offset_in_row(d, k);
        t.depth = min_i64(d->block_depth, b->depth - k);
        t.b = panel_data(b, p->column) + k * p->pitch;
        d->kernels->multiply(&t, count, p->vectors);
    }
    for (int64_t i = 0; i < count; i++) {
        raw_sums row = raw_sums_at(d, p, rows[i]);
        row.from = sums + i * p->pitch;
        PAIRED_KERNELS->rescale(b, &row, d->balanced.scales[rows[i]]);
        if (p->fused && !p->direct) {
            gemm linear = *d->g;
            if (!only_clamps(&linear.epilogue)) {
                linear.epilogue.activation.kind = UNARY_IDENTITY;
            }
            d->kernels->finish(&linear, row.to, d->row + rows[i], 1, p->column, p->columns);
        }
    }
    return rejected;
}

/* Applies the epilogue to each run of rows that are neighbours in the output. */
static void store_rows(const band *d, const panel *p, float *sums, int64_t first, int64_t rows) {
    for (int64_t r = 0, run = 0; r < rows; r += run) {
        int64_t row = true_row(d, first + r);
        run = d->g->chosen_rows ? 1 : rows;
        while (r + run < rows && true_row(d, first + r + run) == row + run) {
            run++;
        }
        d->kernels->finish(d->g, sums + r * p->pitch, row, run, p->column, p->columns);
    }
}

/* The epilogue of the part of the output that starts at a row of the band, in that panel. */
static gemm_epilogue epilogue_at(const band *d, const panel *p, int64_t row_in_band) {
    gemm_epilogue e = d->g->epilogue;
    e.gains = e.gains ? e.gains + p->column : NULL;
    e.bias = e.bias ? e.bias + p->column : NULL;
    if (e.residual) {
        e.residual += (d->row + row_in_band) * e.residual_pitch + p->column;
    }
    return e;
}

static void correct_rows(const band *d, const panel *p, int64_t first, int rows) {
    const gemm *g = d->g;
    raw_sums sums = raw_sums_at(d, p, first);
    gemm_epilogue e = p->fused ? epilogue_at(d, p, first) : (gemm_epilogue){0};
    if (p->fused) {
        sums.to = g->out + (d->row + first) * g->out_pitch + p->column;
        sums.to_pitch = g->out_pitch;
    }
    uint32_t rejected = PAIRED_KERNELS->correct(&g->b, &sums, &e, &d->balanced, first, rows);
    while (rejected) {
        rejected = redo_rows(d, p, first, rejected);
    }
    if (!only_clamps(&e)) {
        KERNELS_FOR(unary_kernels, g->b.isa)
            ->apply(&e.activation, sums.to, g->out_pitch, sums.to, g->out_pitch, rows, p->columns);
    }
}

static void finish_rows(const band *d, const panel *p, int64_t first, int rows) {
    const gemm_b *b = &d->g->b;
    if (p->paired) {
        correct_rows(d, p, first, rows);
    } else if (is_rounded(b)) {
        raw_sums sums = raw_sums_at(d, p, first);
        ROUNDED_KERNELS->widen(b, &sums, d->balanced.scales + first, rows);
    } else if (b->balance) {
        for (int64_t r = first; r < first + rows; r++) {
            raw_sums row = raw_sums_at(d, p, r);
            PAIRED_KERNELS->rescale(b, &row, d->balanced.scales[r]);
        }
    }
    if (!p->direct && !p->fused) {
        store_rows(d, p, d->sums + first * p->pitch, first, rows);
    }
}

/* Asks for the lines that finishing some rows will touch, while their tile is at work. */
static void prefetch_rows(const band *d, const panel *p, int first, int rows, const float *data,
                          int64_t pitch) {
    int64_t middle = p->columns / 2, last = p->columns - 1;
    for (int r = first; r < first + rows; r++) {
        const float *start = data + true_row(d, r) * pitch + p->column;
        __builtin_prefetch(start);
        __builtin_prefetch(start + middle);
        __builtin_prefetch(start + last);
    }
}

/* For the block of B that `t` names, which starts at row `k`. */
static void aim_prefetch(const band *d, const panel *p, tile *t, int64_t k) {
    const gemm_b *b = &d->g->b;
    t->prefetch_step = p->prefetch_step;
    if (d->a_panel_bytes) {
        t->prefetch = d->a_ahead + p->prefetch_step * (uintptr_t)(k * (p->tall_tiles + p->tiles));
        return;
    }
    t->prefetch = (uintptr_t)t->b +
                  (uintptr_t)(min_i64(b->packed_depth, d->block_depth) * p->pitch) * sizeof(float);
    if (b->pitch || (t->prefetch >= d->b_end && !d->b_next)) {
        t->prefetch = (uintptr_t)t;
        t->prefetch_step = 0;
    } else if (t->prefetch >= d->b_end) {
        t->prefetch += d->b_next - d->b_end;
    }
}

static void multiply_tall(const band *d, const panel *p, tile *t) {
    const gemm *g = d->g;
    gemm_epilogue e = epilogue_at(d, p, 0);
    t->a = d->a;
    t->sums = g->out + d->row * g->out_pitch + p->column;
    t->sums_pitch = g->out_pitch;
    t->cold_output = g->rows * g->out_pitch > BAND_FLOATS;
    if (is_rounded(&g->b)) {
        t->row_scales = d->balanced.scales;
        t->column_scales = g->b.balance->column_scales + p->column;
    }
    (is_rounded(&g->b) ? ROUNDED_KERNELS->multiply_tall
                       : d->kernels->multiply_tall)(t, &e, p->tall_tiles, p->columns);
}

/* Runs every tile of the band over the block of B that `t` names. */
static void multiply_block(const band *d, const panel *p, tile *t, int64_t segment, bool last) {
    const gemm *g = d->g;
    tile_fn *multiply = p->paired           ? PAIRED_KERNELS->multiply
                        : is_rounded(&g->b) ? ROUNDED_KERNELS->multiply
                                            : d->kernels->multiply;
    if (p->tall_tiles > 0) {
        multiply_tall(d, p, t);
    }
    uintptr_t tile_prefetch = t->prefetch_step * (uintptr_t)(t->segments * t->depth);
    t->prefetch += tile_prefetch * (uintptr_t)p->tall_tiles;
    bool in_output = p->direct && !g->b.balance;
    t->sums_pitch = in_output ? g->out_pitch : p->pitch;
    t->sums = (in_output ? g->out + d->row * g->out_pitch + p->column : d->sums) +
              p->first_row * t->sums_pitch;
    t->a = d->a + p->first_row * d->segments + segment;
    bool prefetches_output = last && !in_output && g->b.depth > TILE_DEPTH / 2;
    for (int i = 0, first = p->first_row, finished = first; i < p->tiles; i++) {
        int rows = p->tile_rows + (i < p->taller);
        if (prefetches_output) {
            prefetch_rows(d, p, first, rows, g->out, g->out_pitch);
        }
        if (prefetches_output && g->epilogue.residual && g->epilogue.residual != g->out) {
            prefetch_rows(d, p, first, rows, g->epilogue.residual, g->epilogue.residual_pitch);
        }
        multiply(t, rows, p->vectors);
        t->prefetch += tile_prefetch;
        t->a += rows * t->a_pitch;
        t->sums += rows * t->sums_pitch;
        first += rows;
        if (last && (first + rows - finished > FINISH_ROWS || i + 1 == p->tiles)) {
            finish_rows(d, p, finished, first - finished);
            finished = first;
        }
    }
}

static void multiply_panel(const band *d, const panel *p) {
    const gemm_b *b = &d->g->b;
    if (b->depth == 0) {
        memset(d->sums, 0, (size_t)(d->rows * p->pitch) * sizeof(float));
        store_rows(d, p, d->sums, 0, d->rows);
        return;
    }
    tile t; /* filled as it goes, since clearing it would show in tiny products */
    t.a_pitch = d->segments;
    t.weights_pass_once = !d->g->many_rows && d->rows == d->g->rows;
    t.b_pitch = b->pitch ? b->pitch : p->pitch;
    const float *start = panel_data(b, p->column);
    /* A block is several whole segments, or a part of one. */
    int64_t together = d->segments == 1 ? 1 : max_i64(d->block_depth / d->segment_depth, 1);
    for (int64_t s = 0; s < d->segments; s += together) {
        t.segments = min_i64(together, d->segments - s);

        for (int64_t done = 0; done < d->segment_depth; done += d->block_depth) {
            t.a_offset = offset_in_row(d, done);
            int64_t k = s * d->segment_depth + done;
            t.depth = min_i64(d->block_depth, d->segment_depth - done);
            t.b = start + k * t.b_pitch;
            t.add = k > 0;
            aim_prefetch(d, p, &t, k);
            multiply_block(d, p, &t, s, k + t.segments * t.depth == b->packed_depth);
        }
    }
}

static void aim_at_next_band(band *d, int64_t columns) {
    const gemm *g = d->g;
    int64_t next = d->row + d->rows;
    bool plain = !g->a.pointers && !g->a.row_offsets && !g->chosen_rows &&
                 (g->a.source || !needs_copy(g)) && g->a.pitch > 0 && g->a.pitch <= 2 * g->b.depth;
    d->a_panel_bytes = 0;
    if (plain && d->row > 0 && next < g->rows && g->b.depth * columns <= BAND_FLOATS / 2) {
        d->a_ahead = (uintptr_t)(g->a.data + next * g->a.pitch);
        d->a_panel_bytes =
            (uintptr_t)(d->rows * g->a.pitch / ceil_div(columns, g->b.panel)) * sizeof(float);
    }
}

void gemm_part_run(const gemm *g, gemm_part part, void *scratch, bool same_rows) {
    if (part.row_begin >= part.row_end || part.column_begin >= part.column_end) {
        return;
    }
    const gemm_b *b = &g->b;
    band d;
    d.g = g;
    d.kernels = KERNELS_FOR(gemm_kernels, b->isa);
    d.a_ahead = 0;
    int64_t rows = part.row_end - part.row_begin, lanes = b->pitch ? 1 : d.kernels->lanes;
    int64_t bands = rows <= LEAST_BAND_ROWS ? 1 : ceil_div(rows, gemm_band_rows(b->depth));
    int64_t band_rows = bands == 1 ? rows : ceil_div(rows, bands);
    d.b_end = (uintptr_t)panel_data(b, (part.column_end + lanes - 1) & -lanes);
    int64_t band_work = (1 + band_rows / 8) * b->depth * (part.column_end - part.column_begin);
    for (d.row = part.row_begin; d.row < part.row_end; d.row += band_rows) {
        if ((bands > 1 || band_work > SMALL_WORK) && watch_stops(band_work)) {
            return;
        }
        d.rows = min_i64(band_rows, part.row_end - d.row);
        d.b_next = (uintptr_t)(d.row + d.rows < part.row_end ? panel_data(b, part.column_begin)
                                                             : g->upcoming);
        aim_at_next_band(&d, part.column_end - part.column_begin);
        locate_band(&d, scratch, same_rows && bands == 1);
        panel p;
        p.columns = 0;
        p.paired = false;
        for (int64_t column = part.column_begin; column < part.column_end; column += b->panel) {
            describe_panel(&d, column, &p);
            multiply_panel(&d, &p);
            d.a_ahead += d.a_panel_bytes;
        }
    }
}

void gemm_block(const gemm *g, int64_t row_begin, int64_t row_end, int64_t column_begin,
                int64_t column_end, void *scratch) {
    gemm_part_run(g, (gemm_part){row_begin, row_end, column_begin, column_end}, scratch, false);
}
