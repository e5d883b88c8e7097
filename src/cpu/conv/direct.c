/* Convolution as a matrix product whose rows are the windows, for every type of weights. */
#include "cpu/conv/matrices.h"
#include "cpu/conv/windows.h"

enum { MOST_LISTED_ROWS = 96 };

typedef struct direct_plan {
    /* If x needs no staging, and is pointwise or small, it is not cut into blocks. */
    bool whole, shared; /* between threads */
    /* If it is whole. Each run only binds its operands; A starts at `whole_start` in x. */
    gemm product;
    int64_t whole_start, rows, input_size;
    window_blocks blocks;
    int64_t column_parts, panel;
} direct_plan;

bool conv_suits_direct(const conv_layer *l) {
    const window_geometry *g = &l->window;
    return windows_padded_pixels(l) <=
           64.0 * (double)(window_input_count(g) + window_output_count(g));
}

/* ---- Planning ---- */

static bool is_pointwise(const conv_layer *l) {
    for (int i = 0; i < l->window.rank; i++) {
        const window_axis *a = &l->window.axes[i];
        if (a->size != 1 || a->pad_before != 0 || a->output != a->input || a->stride != 1) {
            return false;
        }
    }
    return l->x_pitch != 0 && l->groups == 1 && !conv_changes_input(l);
}

static int64_t panel_count(const conv_layer *l) {
    return l->groups * ceil_div(l->outputs, ((const direct_plan *)l->plan)->panel);
}

static void plan_blocks(conv_layer *l, direct_plan *p, const gemm_b *b) {
    gemm_b all_groups = conv_choose_format(l, b->depth, l->groups * l->outputs, false);
    gemm_split split = gemm_choose_split(&all_groups, p->rows, l->threads);
    int64_t rows = windows_plan(l, split.row_parts, &p->blocks);
    int64_t missing = ceil_div(split.row_parts, p->blocks.image_parts * p->blocks.bands);
    p->column_parts = min_i64(split.column_parts * missing, panel_count(l));
    windows_plan_scratch(l, gemm_scratch_bytes(b, rows), &p->blocks);
}

static status plan_whole(conv_layer *l, direct_plan *p, const gemm_b *b, arena *memory) {
    p->product = (gemm){.rows = p->rows, .a.pitch = l->x_pitch, .out_pitch = l->y_pitch};
    if (!is_pointwise(l)) {
        int64_t *lists = arena_new(memory, int64_t, p->rows + window_tap_count(&l->window));
        if (!lists) {
            return fail_memory();
        }
        p->product.a = windows_of_all(l, lists, &p->whole_start);
    }
    p->shared = gemm_task_count(gemm_choose_split(b, p->rows, l->threads)) > 1;
    l->worker_bytes = gemm_scratch_bytes(b, p->rows);
    return SPRAT_OK;
}

/* A byte is in many windows. So it is staged once, in segments that products read in place. */
static void plan_padding(conv_layer *l) {
    const window_axis *last = &l->window.axes[l->window.rank - 1];
    l->segment_taps = l->groups == 1 && last->dilation == 1 ? last->size : 1;
    int64_t length = l->segment_taps * l->inputs;
    l->padding = round_up(length, QUAD) - length;
}

static status plan(conv_layer *l, arena *memory) {
    direct_plan *p = l->plan = arena_new(memory, direct_plan, 1);
    if (!p) {
        return fail_memory();
    }
    p->rows = l->batch * window_output_count(&l->window);
    p->input_size = (int64_t)dtype_size(l->type);
    if (dtype_is_int8(l->type) && l->inputs % QUAD != 0) {
        plan_padding(l);
    }
    /* Fast formats work on a copy of the windows, which is slow to make from short pixels. */
    l->packed_variant = l->constant && (p->rows >= 8 || l->accuracy == GEMM_ROUNDED) &&
                        (l->inputs >= 64 || l->outputs >= CONV_WIDE);
    l->packed_bytes = conv_matrices_bytes(l);
    gemm_b b = conv_matrices_format(l);
    p->panel = b.panel;
    p->whole = is_pointwise(l) || (p->rows <= MOST_LISTED_ROWS && l->groups == 1 && !l->most_rows &&
                                   !windows_need_staging(l));
    if (p->whole) {
        return plan_whole(l, p, &b, memory);
    }
    plan_blocks(l, p, &b);
    return SPRAT_OK;
}

/* ---- Running ---- */

/* One group's product, for the outputs from `pixel` on. */
static inline gemm product_at(const conv_job *job, const gemm_a *windows, int64_t group,
                              int64_t pixel, int64_t rows) {
    const conv_layer *l = job->layer;
    int64_t channel = group * l->outputs;
    gemm g = {.rows = rows,
              .a = *windows,
              .b = ((const conv_matrices *)job->packed)->groups[group],
              .zeros = job->zeros,
              .rotation = job->rotation,
              .out = conv_output_at(job, pixel, channel),
              .out_pitch = l->y_pitch,
              .epilogue = gemm_epilogue_at(&job->epilogue, conv_float_size(l), pixel, channel)};
    g.a.data =
        (const char *)g.a.data + group * l->inputs * ((const direct_plan *)l->plan)->input_size;
    g.zeros.flip = 0; /* staging has done that */
    g.zeros.b = g.zeros.b ? g.zeros.b + channel : NULL;
    return g;
}

static gemm_a whole_windows(const conv_job *job, int64_t start) {
    const direct_plan *p = job->layer->plan;
    gemm_a windows = p->product.a;
    windows.data = (const char *)job->x + start * p->input_size;
    return windows;
}

/* Computes a block's outputs in some panels, which are numbered through the groups. */
static void compute_block(const conv_job *job, window_block block, interval mine, char *scratch) {
    const conv_layer *l = job->layer;
    const direct_plan *p = l->plan;
    int64_t pixel = windows_first_pixel(l, block), rows = windows_pixels(l, block);
    int64_t panels = ceil_div(l->outputs, p->panel);
    gemm_a windows = p->whole ? whole_windows(job, (pixel - job->x_first) * l->x_pitch)
                              : windows_of(job, &p->blocks, block, scratch);
    for (int64_t group = mine.begin / panels; group * panels < mine.end; group++) {
        gemm g = product_at(job, &windows, group, pixel, rows);
        g.upcoming = pixel + rows == p->rows ? job->upcoming.data : NULL;
        gemm_block(&g, 0, rows, max_i64(mine.begin - group * panels, 0) * p->panel,
                   min_i64((mine.end - group * panels) * p->panel, l->outputs), scratch);
    }
}

static void run_task(void *context, int64_t task, int worker) {
    const conv_job *job = context;
    const conv_layer *l = job->layer;
    const direct_plan *p = l->plan;
    int64_t blocks = p->blocks.image_parts * p->blocks.bands;
    compute_block(job, windows_block_at(l, &p->blocks, task % blocks),
                  share_of(panel_count(l), p->column_parts, task / blocks),
                  conv_worker_scratch(job, worker));
}

static void run_rows(const conv_job *job, int64_t image, interval rows, char *scratch) {
    compute_block(job, (window_block){.images = {image, image + 1}, .band = rows},
                  (interval){0, panel_count(job->layer)}, scratch);
}

static void run(const conv_job *job, thread_pool *pool) {
    direct_plan *p = job->layer->plan;
    if (!p->whole) {
        int64_t blocks = p->blocks.image_parts * p->blocks.bands;
        pool_run(pool, blocks * p->column_parts, run_task, (void *)job);
        return;
    }
    gemm *g = &p->product;
    g->a.data = (const char *)job->x + p->whole_start * p->input_size;
    g->a.source = job->source;
    g->b = *((const conv_matrices *)job->packed)->groups;
    g->zeros = job->zeros;
    g->rotation = job->rotation;
    g->out = job->y;
    g->epilogue = job->epilogue;
    g->upcoming = job->upcoming.data;
    g->upcoming_bytes = job->upcoming.bytes;
    if (p->shared) {
        gemm_run(g, job->scratch, pool);
    } else {
        gemm_block(g, 0, g->rows, 0, g->b.columns, job->scratch);
    }
}

const conv_method conv_direct = {.name = "direct",
                                 .plan = plan,
                                 .pack = conv_matrices_pack,
                                 .relink = conv_matrices_relink,
                                 .run = run,
                                 .run_rows = run_rows,
                                 .packing = &conv_matrices_packing};
