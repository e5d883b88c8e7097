/* The driver: the loops around the tiles of every weight format.
 *
 * A band of A's rows stays in the second-level cache while all of B streams past it once, a block
 * of one panel at a time. The tiles that work on a block fetch the next one between them. */
#include <string.h>

#include "base/watch.h"
#include "kernels/copy.h"
#include "kernels/matrix/format.h"

enum {
    LEAST_BAND_ROWS = 40,
    /* Fewer rows wait for B, which costs more than letting a deep band spill from the cache. */
    GOOD_BAND_ROWS = 128,
    MOST_BAND_ROWS = 240,
    BAND_BYTES = 512 << 10,
    ROOMY_L1_BYTES = 48 << 10,
    LEAST_SEGMENT = 3,   /* shorter segments are copied together */
    FINISH_ROWS = 64,    /* the epilogue waits for up to this many rows, to share its set-up */
    ROW_LIST_BYTES = 16, /* a row's start, and its terms */
};

static const int64_t one_segment[] = {0};

/* A band, and what only the driver knows of it. */
typedef struct band_state {
    band band;
    char *sums; /* [rows][the widest panel] */
    int64_t segment_steps;
    /* The stream of packed B: where this band's part ends, and what comes after it. */
    uintptr_t b_end, b_next;
    /* Once a small B is in the cache, the tiles fetch the next band of A instead: this much for
     * each panel, from `a_ahead` on. */
    uintptr_t a_ahead, a_panel_bytes;
} band_state;

/* ---- Scratch ---- */

static int64_t row_bytes(const gemm_b *b) {
    int64_t depth = b->blocks.size ? b->steps * b->blocks.size : b->depth;
    return depth * b->format->input_size;
}

/* For a row, whether it is copied or prepared. */
static int64_t row_room(const gemm_b *b) {
    return max_i64((row_bytes(b) + ROOM_BYTES - 1) / ROOM_BYTES, 1) * ROOM_PITCH;
}

static int64_t sums_room(const gemm_b *b) {
    return (int64_t)b->format->vectors * b->format->lanes * b->format->sum_size;
}

static int64_t whole_lines(int64_t bytes) {
    return (bytes + CACHE_LINE - 1) & -CACHE_LINE;
}

static int64_t nonzeros_room(const gemm_b *b, int64_t rows) {
    bool lists = b->format->input_size == sizeof(float) && b->depth >= SPARSE_LEAST_DEPTH;
    return lists ? CACHE_LINE + whole_lines(rows * nonzero_list_bytes(b)) : 0;
}

int64_t gemm_band_rows(const gemm_b *b) {
    int64_t room = row_room(b);
    int64_t least = clamp_i64((int64_t)4 * BAND_BYTES / room, LEAST_BAND_ROWS, GOOD_BAND_ROWS);
    return clamp_i64(BAND_BYTES / room, least, MOST_BAND_ROWS);
}

/* The sums, the list of rows, their room, a group of copies, the lists of nonzeros, and the
 * format's room for a block. */
size_t gemm_scratch_bytes(const gemm_b *b, int64_t rows) {
    rows = min_i64(rows, gemm_band_rows(b));
    int64_t bytes = whole_lines(rows * (sums_room(b) + ROW_LIST_BYTES)) + rows * row_room(b) +
                    min_i64(rows, ROW_GROUP) * row_pitch_bytes(row_bytes(b)) +
                    nonzeros_room(b, rows);
    return (size_t)bytes + (b->format->block_room ? b->format->block_room(b) : 0);
}

/* ---- The left operand ---- */

static int64_t true_row(const band *d, int64_t row_in_band) {
    const int64_t *chosen = d->g->chosen_rows;
    return chosen ? chosen[d->row + row_in_band] : d->row + row_in_band;
}

static const char *row_start(const band *d, int64_t row_in_band) {
    const gemm_a *a = &d->g->a;
    int64_t row = true_row(d, row_in_band), size = d->g->b.format->input_size;
    return (const char *)a->data + (a->row_offsets ? a->row_offsets[row] : row * a->pitch) * size;
}

static bool is_strided(const gemm_a *a) {
    return a->step != 0 && a->step != 1;
}

static bool needs_copy(const gemm *g) {
    /* Tiles of bytes are so fast that a copy never repays its time. */
    bool scattered = g->a.segments > 1 && g->b.depth < LEAST_SEGMENT * g->a.segments &&
                     g->b.format->input_size > 1;
    return scattered || g->a.source || is_strided(&g->a);
}

static void copy_row(const gemm *g, const char *from, char *to) {
    int64_t size = g->b.format->input_size, depth = g->b.depth / max_i64(g->a.segments, 1);
    const int64_t *offset = g->a.segment_offsets ? g->a.segment_offsets : one_segment;
    for (int64_t done = 0; done < g->b.depth; done += depth, offset++) {
        if (is_strided(&g->a)) {
            copy_strided((size_t)size, 1, &depth, to + done * size, (int64_t[]){1},
                         from + *offset * size, &g->a.step, NULL);
        } else {
            memcpy(to + done * size, from + *offset * size, (size_t)(depth * size));
        }
    }
}

static void copy_rows(const band *d, int64_t first, int64_t count, const void **starts,
                      char *room) {
    const gemm *g = d->g;
    int64_t size = g->b.format->input_size, pitch = row_pitch_bytes(g->b.depth * size);
    bool one_matrix = !g->a.segment_offsets && !g->a.row_offsets && !g->chosen_rows;
    if (g->a.source) {
        g->a.source->make_rows(g->a.source->context, d->row + first, count, (float *)room,
                               pitch / size);
    } else if (one_matrix) {
        copy_strided((size_t)size, 2, (int64_t[]){count, g->b.depth}, room,
                     (int64_t[]){pitch / size, 1}, row_start(d, first),
                     (int64_t[]){g->a.pitch, g->a.step}, NULL);
    }
    for (int64_t r = 0; r < count; r++) {
        starts[r] = room + r * pitch;
        if (!g->a.source && !one_matrix) {
            copy_row(g, row_start(d, first + r), room + r * pitch);
        }
    }
}

static row_list list_rows(const gemm *g, const void **starts) {
    bool in_segments = g->a.segment_offsets && !needs_copy(g);
    return (row_list){.starts = starts,
                      .offsets = in_segments ? g->a.segment_offsets : one_segment,
                      .segments = in_segments ? max_i64(g->a.segments, 1) : 1};
}

/* Finds some of the band's rows, or copies them into `room`. */
static void locate_rows(const band *d, int64_t first, int64_t count, const void **starts,
                        char *room) {
    const gemm *g = d->g;
    if (needs_copy(g)) {
        copy_rows(d, first, count, starts, room);
    } else if (g->chosen_rows) {
        for (int64_t r = 0; r < count; r++) {
            starts[r] = row_start(d, first + r);
        }
    } else if (g->a.row_offsets) {
        const char *data = g->a.data;
        const int64_t *offsets = g->a.row_offsets + d->row + first;
        for (int64_t r = 0, size = g->b.format->input_size; r < count; r++) {
            starts[r] = data + offsets[r] * size;
        }
    } else {
        const char *start = row_start(d, first);
        for (int64_t r = 0, pitch = g->a.pitch * g->b.format->input_size; r < count; r++) {
            starts[r] = start + r * pitch;
        }
    }
}

static void start_band(band_state *w, const tile_kernel *kernel, char *scratch, bool done_before) {
    band *d = &w->band;
    const gemm_b *b = &d->g->b;
    w->sums = scratch;
    const void **starts = (const void **)(scratch + d->rows * sums_room(b));
    d->row_terms = (void *)(starts + d->rows);
    d->room = scratch + whole_lines(d->rows * (sums_room(b) + ROW_LIST_BYTES));
    char *copies = d->room + d->rows * row_room(b);
    d->nonzeros = copies + min_i64(d->rows, ROW_GROUP) * row_pitch_bytes(row_bytes(b));
    d->block_room = d->nonzeros + nonzeros_room(b, d->rows);
    d->a = kernel->prepare_rows
               ? (row_list){.starts = starts, .offsets = one_segment, .segments = 1}
               : list_rows(d->g, starts);
    w->segment_steps = d->a.segments == 1 ? b->steps : b->steps / d->a.segments;
    if (!kernel->prepare_rows && !done_before) {
        locate_rows(d, 0, d->rows, starts, d->room);
    }
    for (int64_t first = 0; kernel->prepare_rows && !done_before && first < d->rows;
         first += ROW_GROUP) {
        const void *group[ROW_GROUP];
        row_list from = list_rows(d->g, group);
        int count = (int)min_i64(d->rows - first, ROW_GROUP);
        locate_rows(d, first, count, group, copies);
        kernel->prepare_rows(d, first, count, &from);
    }
    if (kernel->start_band && !done_before) {
        kernel->start_band(d);
    }
}

static int64_t block_steps(const gemm *g, const tile_kernel *kernel) {
    int64_t depth = kernel->block_depth;
    if (kernel->needs_l1 &&
        (g->planned_rows < GEMM_MANY_ROWS || cpu()->l1_bytes < ROOMY_L1_BYTES)) {
        depth /= 2; /* which leaves room for the B that streams in from memory */
    }
    if (depth == 0 || depth >= g->b.depth) {
        return max_i64(depth, g->b.steps);
    }
    return g->b.steps == g->b.depth ? depth : max_i64(depth * g->b.steps / g->b.depth, 1);
}

/* ---- One panel ---- */

typedef struct panel {
    const tile_kernel *kernel;
    int64_t columns;
    int vectors, pitch; /* the last counts the columns with their padding */
    bool direct;        /* the sums are the output */
    /* The band's first rows go into `tall_tiles` of multiply_tall. The rest, from `first_row` on,
     * go into `tiles` tiles, the first `taller` of them with one row more. */
    int tall_tiles, first_row, tiles, tile_rows, taller;
    int64_t step_bytes;
    uintptr_t prefetch_step; /* with which the tiles on a block fetch the next between them */
} panel;

static bool finishes_in_registers(const band *d, const panel *p) {
    const gemm *g = d->g;
    return p->kernel->multiply_tall && !g->chosen_rows && g->b.steps <= d->block_steps &&
           !adds_residual_last(&g->epilogue) && (p->pitch == p->columns || p->kernel->tall_tails);
}

/* Tiny products are common, and a division is a fair part of one. */
static int quotient(int dividend, int divisor) {
    return divisor == 1 ? dividend : dividend < divisor ? 0 : dividend / divisor;
}

static void divide_rows(const band *d, panel *p) {
    int most = p->kernel->most_rows[p->vectors];
    int rows = (int)d->rows, whole = quotient(rows, most), rest = rows - whole * most;
    bool short_rest = whole > 0 && rest > 0 && rest < most / 2;
    p->tall_tiles = finishes_in_registers(d, p) ? whole - short_rest : 0;
    p->first_row = p->tall_tiles * most;
    rows -= p->first_row;
    p->tiles = whole - p->tall_tiles + (rest > 0);
    p->tile_rows = rest == 0 ? most : quotient(rows, p->tiles);
    p->taller = rows - p->tile_rows * p->tiles;
}

static uintptr_t prefetch_step(const band_state *w, const panel *p) {
    if (w->band.rows <= 2) {
        return 0; /* the CPU's own prefetcher keeps up with so light a loop */
    }
    int tiles = p->tall_tiles + p->tiles;
    int bytes =
        (int)(w->a_panel_bytes ? (int64_t)w->a_panel_bytes / w->band.g->b.steps : p->step_bytes);
    int step = quotient(bytes + tiles - 1, tiles);
    return (uintptr_t)(p->kernel->needs_l1 ? step : min_i64(step, CACHE_LINE));
}

/* Updates `p`, which has no columns yet or describes the band's previous panel. */
static void describe_panel(const band_state *w, int64_t column, panel *p) {
    const gemm *g = w->band.g;
    const weight_format *format = g->b.format;
    const tile_kernel *kernel = format->kernel(g, column);
    int64_t columns = panel_columns(&g->b, column), lanes = format->lanes;
    if (columns == p->columns && kernel == p->kernel) {
        return;
    }
    p->kernel = kernel;
    p->columns = columns;
    p->vectors = 1 + (columns > lanes) + (columns > 2 * lanes) + (columns > 3 * lanes);
    p->pitch = p->vectors * format->lanes;
    p->direct = !kernel->finish && (p->pitch == columns || kernel->stores_exactly) &&
                gemm_epilogue_is_empty(&g->epilogue) && !g->chosen_rows;
    int64_t column_step = g->b.blocks.size ? g->b.column_bytes / g->b.steps : format->step_bytes;
    p->step_bytes = (g->b.pitch ? g->b.pitch : p->pitch) * column_step;
    divide_rows(&w->band, p);
    p->prefetch_step = prefetch_step(w, p);
}

static char *output_at(const gemm *g, int64_t row, int64_t column) {
    int64_t size = g->epilogue.output == GEMM_TO_CODES ? 1 : g->b.format->sum_size;
    return (char *)g->out + (row * g->out_pitch + column) * size;
}

/* Takes the sums of each run of rows that are neighbours in the output through the epilogue. */
static void finish_rows(const tile *t, const panel *p, char *sums, int64_t first, int64_t rows) {
    const band *d = t->band;
    const gemm *g = d->g;
    for (int64_t r = first, run = 0; r < first + rows; r += run, sums += run * t->sums_pitch) {
        int64_t row = true_row(d, r);
        run = g->chosen_rows ? 1 : rows;
        while (r + run < first + rows && true_row(d, r + run) == row + run) {
            run++;
        }
        gemm_epilogue e =
            gemm_epilogue_at(&g->epilogue, (size_t)g->b.format->sum_size, row, t->column);
        gemm_sums part = {.data = sums,
                          .out = output_at(g, row, t->column),
                          .rows = run,
                          .columns = p->columns,
                          .pitch = p->pitch,
                          .out_pitch = g->out_pitch};
        if (p->kernel->finish) {
            p->kernel->finish(t, r, &e, &part);
        } else {
            g->b.format->finish(&e, &part);
        }
    }
}

/* Asks for the lines that finishing some rows will touch, while their tile is at work. */
static void prefetch_rows(const tile *t, int first, int rows, const char *data, int64_t pitch,
                          int64_t size) {
    for (int r = first; r < first + rows; r++) {
        const char *start = data + (true_row(t->band, r) * pitch + t->column) * size;
        __builtin_prefetch(start);
        __builtin_prefetch(start + t->columns / 2 * size);
        __builtin_prefetch(start + (t->columns - 1) * size);
    }
}

static void prefetch_output(const tile *t, int first, int rows) {
    const gemm *g = t->band->g;
    const gemm_epilogue *e = &g->epilogue;
    int64_t size = g->b.format->sum_size;
    prefetch_rows(t, first, rows, g->out, g->out_pitch, e->output == GEMM_TO_CODES ? 1 : size);
    if (e->residual && e->residual != g->out) {
        prefetch_rows(t, first, rows, e->residual, e->residual_pitch, size);
    }
}

/* For the block of B that `t` names, which starts at step `k`. */
static void aim_prefetch(const band_state *w, const panel *p, tile *t, int64_t k) {
    const gemm_b *b = &w->band.g->b;
    t->prefetch_step = p->prefetch_step;
    if (w->a_panel_bytes) {
        t->prefetch = w->a_ahead + p->prefetch_step * (uintptr_t)(k * (p->tall_tiles + p->tiles));
        return;
    }
    t->prefetch =
        (uintptr_t)t->b + (uintptr_t)(min_i64(b->steps, w->band.block_steps) * p->step_bytes);
    if (b->pitch || (t->prefetch >= w->b_end && !w->b_next)) {
        t->prefetch = (uintptr_t)t;
        t->prefetch_step = 0;
    } else if (t->prefetch >= w->b_end) {
        t->prefetch += w->b_next - w->b_end;
    }
}

/* Runs every tile of the band over the block of B that `t` names. */
static void multiply_block(const band_state *w, const panel *p, tile *t, bool last) {
    const gemm *g = w->band.g;
    int64_t size = g->b.format->sum_size;
    uintptr_t tile_prefetch = t->prefetch_step * (uintptr_t)(t->a.segments * t->steps);
    t->sums = output_at(g, w->band.row, t->column);
    t->sums_pitch = g->out_pitch * size;
    if (p->tall_tiles > 0) {
        gemm_epilogue e = gemm_epilogue_at(&g->epilogue, (size_t)size, w->band.row, t->column);
        p->kernel->multiply_tall(t, &e, p->tall_tiles);
        t->prefetch += tile_prefetch * (uintptr_t)p->tall_tiles;
        t->a.starts += p->first_row;
    }
    t->sums = p->direct ? t->sums + p->first_row * t->sums_pitch : w->sums;
    t->sums_pitch = p->direct ? t->sums_pitch : p->pitch * size;
    bool finishes = last && !p->direct, prefetches = finishes && g->b.steps > TILE_DEPTH / 2;
    char *unfinished = t->sums;
    int most_unfinished = p->kernel->needs_l1 ? FINISH_ROWS / 2 : FINISH_ROWS;
    for (int i = 0, first = p->first_row, finished = first; i < p->tiles; i++) {
        int rows = p->tile_rows + (i < p->taller);
        if (prefetches) {
            prefetch_output(t, first, rows);
        }
        p->kernel->multiply(t, rows, p->vectors);
        t->prefetch += tile_prefetch;
        t->a.starts += rows;
        t->sums += rows * t->sums_pitch;
        first += rows;
        if (finishes && (first + rows - finished > most_unfinished || i + 1 == p->tiles)) {
            finish_rows(t, p, unfinished, finished, first - finished);
            finished = first;
            /* Without earlier blocks, the next rows can have the same, cached, sums. */
            t->sums = t->add ? t->sums : unfinished;
            unfinished = t->sums;
        }
    }
}

static void multiply_panel(const band_state *w, const panel *p, int64_t column) {
    const band *d = &w->band;
    const gemm_b *b = &d->g->b;
    tile t; /* filled as it goes, since clearing it would show in tiny products */
    t.band = d;
    t.column = column;
    t.columns = p->columns;
    if (b->depth == 0) {
        t.sums_pitch = (int64_t)p->pitch * b->format->sum_size;
        finish_rows(&t, p, memset(w->sums, 0, (size_t)(d->rows * t.sums_pitch)), 0, d->rows);
        return;
    }
    /* A block is several whole segments, or a part of one. */
    int64_t together = d->a.segments == 1 ? 1 : max_i64(d->block_steps / w->segment_steps, 1);
    for (int64_t s = 0; s < d->a.segments; s += together) {
        for (int64_t done = 0; done < w->segment_steps; done += d->block_steps) {
            int64_t k = s * w->segment_steps + done;
            t.a = (row_list){.starts = d->a.starts,
                             .offsets = d->a.offsets + s,
                             .segments = min_i64(together, d->a.segments - s)};
            t.first_step = done;
            t.steps = min_i64(d->block_steps, w->segment_steps - done);
            t.b_pitch = p->step_bytes;
            t.b = panel_data(b, column) + k * t.b_pitch;
            t.add = k > 0;
            bool last = k + t.a.segments * t.steps == b->steps;
            aim_prefetch(w, p, &t, k);
            if (p->kernel->start_block) {
                p->kernel->start_block(&t);
            }
            multiply_block(w, p, &t, last);
        }
    }
}

static void aim_at_next_band(band_state *w, int64_t columns) {
    const band *d = &w->band;
    const gemm *g = d->g;
    w->a_panel_bytes = 0;
    if (d->row == 0 || d->row + d->rows >= g->rows) {
        return;
    }
    bool in_order = !g->a.row_offsets && !g->chosen_rows && (g->a.source || !needs_copy(g)) &&
                    g->a.pitch > 0 && g->a.pitch <= 2 * g->b.depth;
    if (in_order && row_bytes(&g->b) * columns <= BAND_BYTES / 2) {
        w->a_ahead = (uintptr_t)row_start(d, d->rows);
        w->a_panel_bytes = (uintptr_t)(d->rows * g->a.pitch * g->b.format->input_size /
                                       ceil_div(columns, g->b.panel));
    }
}

static void multiply_bands(const gemm *g, const gemm_part *part, void *scratch, bool same_rows) {
    const gemm_b *b = &g->b;
    const tile_kernel *kernel = b->format->kernel(g, part->column_begin);
    band_state w;
    band *d = &w.band;
    d->g = g;
    d->block_steps = block_steps(g, kernel);
    w.a_ahead = 0;
    int64_t rows = part->row_end - part->row_begin, columns = part->column_end - part->column_begin;
    int64_t bands = rows <= LEAST_BAND_ROWS ? 1 : ceil_div(rows, gemm_band_rows(b));
    int64_t band_rows = bands == 1 ? rows : ceil_div(rows, bands);
    w.b_end = (uintptr_t)panel_data(b, part->column_end);
    int64_t band_work = (1 + band_rows / 8) * b->depth * columns;
    for (d->row = part->row_begin; d->row < part->row_end; d->row += band_rows) {
        if ((bands > 1 || band_work > SMALL_WORK) && watch_stops(band_work)) {
            return;
        }
        d->rows = min_i64(band_rows, part->row_end - d->row);
        bool more = d->row + d->rows < part->row_end;
        w.b_next = (uintptr_t)(more ? panel_data(b, part->column_begin) : g->upcoming);
        aim_at_next_band(&w, columns);
        start_band(&w, kernel, scratch, same_rows && bands == 1);
        panel p;
        p.columns = 0;
        p.kernel = NULL;
        for (int64_t column = part->column_begin; column < part->column_end; column += b->panel) {
            describe_panel(&w, column, &p);
            multiply_panel(&w, &p, column);
            w.a_ahead += w.a_panel_bytes;
        }
    }
}

/* One row of a panel is too little to repay the set-up of an epilogue. */
static bool finishes_afterwards(const gemm *g, const gemm_part *part) {
    const gemm_epilogue *e = &g->epilogue;
    return part->row_end - part->row_begin == 1 &&
           part->column_end - part->column_begin > g->b.panel && !gemm_epilogue_is_empty(e) &&
           e->residual != g->out && e->output == GEMM_TO_FLOATS && !g->chosen_rows &&
           g->b.format->finish;
}

void gemm_part_run(const gemm *g, const gemm_part *part, void *scratch, bool same_rows) {
    if (part->row_begin >= part->row_end || part->column_begin >= part->column_end) {
        return;
    }
    if (!finishes_afterwards(g, part)) {
        multiply_bands(g, part, scratch, same_rows);
        return;
    }
    gemm bare = *g;
    bare.epilogue = (gemm_epilogue){0};
    multiply_bands(&bare, part, scratch, same_rows);
    void *row = output_at(g, part->row_begin, part->column_begin);
    gemm_epilogue e = gemm_epilogue_at(&g->epilogue, (size_t)g->b.format->sum_size, part->row_begin,
                                       part->column_begin);
    gemm_sums sums = {
        .data = row, .out = row, .rows = 1, .columns = part->column_end - part->column_begin};
    g->b.format->finish(&e, &sums);
}

void gemm_block(const gemm *g, int64_t row_begin, int64_t row_end, int64_t column_begin,
                int64_t column_end, void *scratch) {
    ASSERT(0 <= row_begin && row_begin <= row_end && row_end <= g->rows);
    ASSERT(0 <= column_begin && column_begin <= column_end && column_end <= g->b.columns);
    gemm_part part = {.row_begin = row_begin,
                      .row_end = row_end,
                      .column_begin = column_begin,
                      .column_end = column_end};
    gemm_part_run(g, &part, scratch, false);
}
