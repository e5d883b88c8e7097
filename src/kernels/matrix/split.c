/* Sharing a matrix product between threads. */
#include <math.h>

#include "kernels/matrix/format.h"

enum {
    HANDOVER_CYCLES = 3000,
    LEAST_SLICE_CYCLES = 20000,
    TASKS_PER_THREAD = 8,
};

/* Cycles, roughly, for one part. B arrives while the tiles work, but A has to be waited for. */
static double part_cycles(const gemm_b *b, int64_t all_rows, gemm_split split) {
    double lanes = KERNELS(matrix_kernels)->lanes;
    bool has_steps = b->format->step_depth > 1 || b->steps < b->depth;
    double words =
        (double)(has_steps && !b->blocks.size ? b->steps : b->depth * b->format->input_size / 4) +
        16;
    int64_t panels = ceil_div(ceil_div(b->columns, b->panel), split.column_parts);
    double rows = (double)ceil_div(all_rows, split.row_parts);
    double columns = (double)min_i64(panels * b->panel, b->columns);
    double arithmetic = rows * columns / (2 * lanes), streaming = columns / 2;
    return words * (fmax(arithmetic, streaming) + streaming / 4 + rows / 2);
}

gemm_split gemm_choose_split(const gemm_b *b, int64_t rows, int threads) {
    gemm_split best = {.row_parts = 1, .column_parts = 1, .slices = 1};
    if (threads == 1 || rows == 0 || b->columns == 0) {
        return best;
    }
    double least = part_cycles(b, rows, best) - HANDOVER_CYCLES;
    int64_t panels = ceil_div(b->columns, b->panel);
    for (int64_t parts = 1; parts <= min_i64(threads, panels); parts++) {
        gemm_split split = {
            .row_parts = min_i64(threads / parts, rows), .column_parts = parts, .slices = 1};
        double cycles = part_cycles(b, rows, split);
        if (cycles < least) {
            least = cycles;
            best = split;
        }
    }
    if (gemm_task_count(best) > 1) {
        /* A thread would take its bands one by one anyway. */
        int64_t bands = ceil_div(ceil_div(rows, best.row_parts), gemm_band_rows(b));
        best.row_parts *= bands;
        double slices = fmin((double)TASKS_PER_THREAD, least / LEAST_SLICE_CYCLES) / (double)bands;
        best.slices = clamp_i64((int64_t)slices, 1, panels / best.column_parts);
    }
    return best;
}

gemm_part gemm_part_of(const gemm *g, gemm_split split, int64_t task) {
    int64_t panels = ceil_div(g->b.columns, g->b.panel), slices = split.column_parts * split.slices;
    int64_t row_part = task / slices, slice = task % slices;
    interval rows = share_of(g->rows, split.row_parts, row_part);
    int64_t column_end = (slice + 1) * panels / slices * g->b.panel;
    return (gemm_part){.row_begin = rows.begin,
                       .row_end = rows.end,
                       .column_begin = slice * panels / slices * g->b.panel,
                       .column_end = min_i64(column_end, g->b.columns)};
}

/* The B that the thread will most likely read after this task. */
static const void *upcoming_after(const gemm *g, gemm_split split, int64_t task, gemm_part part) {
    int64_t column_part = task / split.slices % split.column_parts;
    if ((task + 1) % split.slices != 0) {
        return panel_data(&g->b, part.column_end);
    }
    if (part.row_end < g->rows && split.row_parts > 2) {
        return panel_data(&g->b, part.column_end < g->b.columns ? part.column_end : 0);
    }
    size_t share = g->upcoming_bytes / (size_t)split.column_parts;
    return g->upcoming ? (const char *)g->upcoming + share * (size_t)column_part : NULL;
}

void gemm_task(const gemm *g, gemm_split split, int64_t task, void *scratch, int64_t previous) {
    if (gemm_task_count(split) == 1) {
        gemm_block(g, 0, g->rows, 0, g->b.columns, scratch);
        return;
    }
    gemm_part part = gemm_part_of(g, split, task);
    gemm mine = *g;
    mine.upcoming = upcoming_after(g, split, task, part);
    int64_t slices = split.column_parts * split.slices;
    gemm_part_run(&mine, &part, scratch, previous >= 0 && previous / slices == task / slices);
}

typedef struct shared_product {
    const gemm *g;
    gemm_split split;
    char *scratch;
    size_t scratch_bytes;
    int64_t *previous; /* by worker */
} shared_product;

static void run_task(void *context, int64_t task, int worker) {
    const shared_product *p = context;
    gemm_task(p->g, p->split, task, p->scratch + (size_t)worker * p->scratch_bytes,
              p->previous[worker]);
    p->previous[worker] = task;
}

void gemm_run(const gemm *g, void *scratch, thread_pool *pool) {
    int64_t previous[POOL_MAX_THREADS];
    for (int worker = 0; worker < pool_threads(pool); worker++) {
        previous[worker] = -1;
    }
    shared_product p = {.g = g,
                        .split = gemm_choose_split(&g->b, g->rows, pool_threads(pool)),
                        .scratch = scratch,
                        .scratch_bytes = gemm_scratch_bytes(&g->b, g->rows),
                        .previous = previous};
    pool_run(pool, gemm_task_count(p.split), run_task, &p);
}
