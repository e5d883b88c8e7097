/* Convolution as a matrix product whose rows are the windows, read where they lie.
 *
 * The outputs are cut into blocks: whole images, or bands of the first spatial axis. A block whose
 * windows meet padding, or whose channels are not contiguous, first stages its inputs in the cache,
 * channels last and with the zeros around them. */
#include <string.h>

#include "cpu/conv/matrices.h"
#include "kernels/copy.h"

enum {
    BLOCK_FLOATS =
        48 * 1024,   /* of inputs and outputs, so that they stay in the second-level cache */
    LEAST_ROWS = 96, /* enough to hide the reading of the weights */
};

typedef struct direct_plan {
    /* If x needs no staging, and is pointwise or small, it is not cut into blocks. */
    bool whole, shared; /* between threads */
    gemm product;       /* all that does not change from run to run; `a` only if it is whole */
    int64_t whole_start;
    int64_t image_parts; /* of the batch */
    int64_t bands;       /* of each image; 1 unless each part is one image */
    int64_t column_parts, panel;
    /* Where each piece of a worker's scratch starts, after that of the product. */
    size_t rows_at, segments_at, staged_at;
} direct_plan;

/* A box of pixels: [images, spatial axes...]. */
typedef struct box {
    int rank;
    int64_t first[MAX_RANK], count[MAX_RANK];
} box;

static int64_t depth_of(const conv_layer *l) {
    return window_tap_count(&l->window) * l->inputs;
}

static int64_t box_count(const box *b) {
    int64_t count = 1;
    for (int i = 0; i < b->rank; i++) {
        count *= b->count[i];
    }
    return count;
}

static box output_box(const conv_layer *l, interval images, interval band) {
    box b = {l->window.rank + 1,
             {images.begin, band.begin},
             {images.end - images.begin, band.end - band.begin}};
    for (int i = 2; i < b.rank; i++) {
        b.count[i] = l->window.axes[i - 1].output;
    }
    return b;
}

/* All that the windows of some outputs cover, padding included. */
static box input_box(const conv_layer *l, const box *outputs) {
    box b = *outputs;
    for (int i = 1; i < b.rank; i++) {
        const window_axis *a = &l->window.axes[i - 1];
        b.first[i] = window_input_at(a, outputs->first[i], 0);
        b.count[i] = (outputs->count[i] - 1) * a->stride + (a->size - 1) * a->dilation + 1;
    }
    return b;
}

static bool needs_staging(const conv_layer *l, const box *inputs) {
    for (int i = 1; i < inputs->rank; i++) {
        if (inputs->first[i] < 0 ||
            inputs->first[i] + inputs->count[i] > l->window.axes[i - 1].input) {
            return true;
        }
    }
    /* Only adjoining pixels give a few channels runs that are worth the tiles' while. */
    return conv_activates_input(l) || l->x_strides[1] != 1 || (l->x_pitch == 0 && l->inputs < 8);
}

static box whole_input_box(const conv_layer *l) {
    box outputs = output_box(l, (interval){0, 1}, (interval){0, l->window.axes[0].output});
    return input_box(l, &outputs);
}

bool conv_suits_direct(const conv_layer *l) {
    box inputs = whole_input_box(l);
    double padded = 1;
    for (int i = 1; i < inputs.rank; i++) {
        padded *= (double)inputs.count[i];
    }
    const window_geometry *g = &l->window;
    return padded <= 64.0 * (double)(window_input_count(g) + window_output_count(g));
}

/* The offset in x of the part of a box that is not padding, and the strides of its axes and its
 * channels. */
static int64_t locate_box(const conv_layer *l, const box *b, int64_t *strides) {
    int64_t start = 0;
    for (int i = 0; i < b->rank; i++) {
        strides[i] = l->x_strides[i > 0 ? i + 1 : 0];
        start +=
            clamp_i64(b->first[i], 0, i > 0 ? l->window.axes[i - 1].input : l->batch) * strides[i];
    }
    strides[b->rank] = l->x_strides[1];
    return start;
}

/* The left operand, but for its data, on pixels with the given strides. */
static gemm_a list_windows(const conv_layer *l, const box *outputs, const int64_t *strides,
                           int64_t *rows, int64_t *segments) {
    int rank = l->window.rank;
    int64_t row_steps[MAX_RANK] = {strides[0]}, sizes[MAX_SPATIAL] = {0};
    int64_t tap_steps[MAX_SPATIAL] = {0};
    for (int i = 0; i < rank; i++) {
        const window_axis *a = &l->window.axes[i];
        row_steps[i + 1] = outputs->count[i + 1] > 1 ? a->stride * strides[i + 1] : 0;
        sizes[i] = a->size;
        tap_steps[i] = a->size > 1 ? a->dilation * strides[i + 1] : 0;
    }
    bool taps_adjoin = tap_steps[rank - 1] == l->inputs;
    gemm_a a = {.segments = grid_offsets(rank - taps_adjoin, sizes, tap_steps, segments),
                .segment_offsets = segments};
    if (box_count(outputs) == outputs->count[rank]) {
        a.pitch = row_steps[rank];
    } else {
        grid_offsets(rank + 1, outputs->count, row_steps, rows);
        a.row_offsets = rows;
    }
    return a;
}

/* ---- Planning ---- */

static bool is_pointwise(const conv_layer *l) {
    for (int i = 0; i < l->window.rank; i++) {
        const window_axis *a = &l->window.axes[i];
        if (a->size != 1 || a->pad_before != 0 || a->output != a->input || a->stride != 1) {
            return false;
        }
    }
    return l->x_pitch != 0 && l->groups == 1 && !conv_activates_input(l);
}

static int64_t panel_count(const conv_layer *l) {
    return l->groups * ceil_div(l->outputs, ((const direct_plan *)l->plan)->panel);
}

static void choose_blocks(const conv_layer *l, direct_plan *p) {
    int64_t pixels = window_output_count(&l->window);
    int64_t floats = l->groups * (l->outputs + l->inputs * window_input_count(&l->window) / pixels);
    int64_t rows = max_i64(BLOCK_FLOATS / floats, LEAST_ROWS);
    gemm whole = {.rows = l->batch * pixels,
                  .b = gemm_b_init(NULL, depth_of(l), l->groups * l->outputs)};
    gemm_split split = gemm_choose_split(&whole, l->threads);
    int64_t blocks = round_up(max_i64(whole.rows / rows, 1), split.row_parts);
    p->image_parts = min_i64(blocks, l->batch);
    p->bands = min_i64(ceil_div(blocks, l->batch), l->window.axes[0].output);
    int64_t missing = ceil_div(split.row_parts, p->image_parts * p->bands);
    p->column_parts = min_i64(split.column_parts * missing, panel_count(l));
}

static void plan_scratch(conv_layer *l, direct_plan *p, int64_t images, int64_t rows) {
    box outputs = output_box(l, (interval){0, images}, (interval){0, rows});
    box inputs = input_box(l, &outputs), whole = whole_input_box(l);
    int64_t staged = needs_staging(l, &whole) ? box_count(&inputs) * l->groups * l->inputs : 0;
    p->rows_at = gemm_scratch_bytes(box_count(&outputs), depth_of(l));
    p->segments_at = p->rows_at + (size_t)box_count(&outputs) * sizeof(int64_t);
    p->staged_at =
        whole_lines(p->segments_at + (size_t)window_tap_count(&l->window) * sizeof(int64_t));
    l->worker_bytes = p->staged_at + whole_lines((size_t)staged * sizeof(float));
}

static status plan_whole(conv_layer *l, direct_plan *p, arena *memory) {
    box outputs = output_box(l, (interval){0, l->batch}, (interval){0, l->window.axes[0].output});
    gemm *g = &p->product;
    g->rows = box_count(&outputs);
    g->b = gemm_b_init(NULL, depth_of(l), l->outputs);
    g->a.pitch = l->x_pitch;
    if (!is_pointwise(l)) {
        int64_t *lists = arena_new(memory, int64_t, g->rows + window_tap_count(&l->window));
        if (!lists) {
            return fail_memory();
        }
        int64_t strides[MAX_RANK];
        box inputs = input_box(l, &outputs);
        p->whole_start = locate_box(l, &inputs, strides);
        g->a = list_windows(l, &outputs, strides, lists, lists + g->rows);
    }
    gemm_split split = gemm_choose_split(g, l->threads);
    p->shared = split.row_parts * split.column_parts > 1;
    l->worker_bytes = gemm_scratch_bytes(g->rows, g->b.depth);
    return SPRAT_OK;
}

static status plan(conv_layer *l, arena *memory) {
    direct_plan *p = arena_new(memory, direct_plan, 1);
    if (!p) {
        return fail_memory();
    }
    int64_t rows = l->batch * window_output_count(&l->window);
    l->plan = p;
    l->packed_bytes = conv_matrices_bytes(l);
    /* Tuned products work on a copy of the windows, which is slow to make from short pixels. */
    l->packed_variant = l->constant && (rows >= 8 || l->tuning == GEMM_ROUNDED) &&
                        (l->inputs >= 64 || l->outputs >= CONV_WIDE);
    p->panel = gemm_b_init(NULL, depth_of(l), l->outputs).panel;
    p->product.out_pitch = l->y_pitch;
    p->product.epilogue = (gemm_epilogue){.residual_pitch = l->residual_pitch,
                                          .residual_last = l->fusion.residual_last,
                                          .activation = l->fusion.activation};
    box inputs = whole_input_box(l);
    p->whole = is_pointwise(l) || (rows <= LEAST_ROWS && l->groups == 1 && !l->most_rows &&
                                   !needs_staging(l, &inputs));
    if (p->whole) {
        return plan_whole(l, p, memory);
    }
    if (l->most_rows > 0) {
        plan_scratch(l, p, 1, l->most_rows);
    } else {
        choose_blocks(l, p);
        plan_scratch(l, p, ceil_div(l->batch, p->image_parts),
                     ceil_div(l->window.axes[0].output, p->bands));
    }
    return SPRAT_OK;
}

/* ---- Running ---- */

/* Zeroes all of a dense box but the part `inside`. */
static void zero_margins(float *to, int rank, const int64_t *counts, const int64_t *strides,
                         const interval *inside) {
    size_t step_bytes = (size_t)strides[0] * sizeof(float);
    memset(to, 0, (size_t)inside->begin * step_bytes);
    memset(to + inside->end * strides[0], 0, (size_t)(counts[0] - inside->end) * step_bytes);
    for (int64_t i = inside->begin; rank > 1 && i < inside->end; i++) {
        zero_margins(to + i * strides[0], rank - 1, counts + 1, strides + 1, inside + 1);
    }
}

/* Copies a box of x, whose strides are `strides`, and sets those to the copy's. */
static void stage(const conv_job *job, const box *b, int64_t x_at, float *staged,
                  int64_t *strides) {
    const conv_layer *l = job->layer;
    int64_t shape[MAX_RANK], to[MAX_RANK] = {0}, staged_at = 0;
    interval inside[MAX_RANK] = {0};
    bool empty = false;
    shape[b->rank] = l->groups * l->inputs;
    to[b->rank] = 1;
    for (int i = b->rank - 1; i >= 0; i--) {
        int64_t size = i == 0 ? l->batch : l->window.axes[i - 1].input;
        inside[i].begin = clamp_i64(-b->first[i], 0, b->count[i]);
        inside[i].end = clamp_i64(size - b->first[i], inside[i].begin, b->count[i]);
        shape[i] = inside[i].end - inside[i].begin;
        to[i] = i == b->rank - 1 ? shape[b->rank] : to[i + 1] * b->count[i + 1];
        staged_at += inside[i].begin * to[i];
        empty |= shape[i] == 0;
    }
    zero_margins(staged, b->rank, b->count, to, inside);
    if (!empty) {
        copy_strided(sizeof(float), b->rank + 1, shape, staged + staged_at, to, job->x + x_at,
                     strides, NULL);
    }
    conv_activate_input(l, staged, b->count[0] * to[0]);
    memcpy(strides, to, (size_t)b->rank * sizeof *to);
}

static gemm_a find_windows(const conv_job *job, const box *outputs, char *scratch) {
    const conv_layer *l = job->layer;
    const direct_plan *p = l->plan;
    box inputs = input_box(l, outputs);
    int64_t strides[MAX_RANK], start = locate_box(l, &inputs, strides);
    float *staged = needs_staging(l, &inputs) ? (float *)(scratch + p->staged_at) : NULL;
    if (staged) {
        stage(job, &inputs, start, staged, strides);
    }
    gemm_a a = list_windows(l, outputs, strides, (int64_t *)(scratch + p->rows_at),
                            (int64_t *)(scratch + p->segments_at));
    a.data = staged ? staged : job->x + start;
    return a;
}

/* Points a copy of the plan's product at one group's channels of the outputs from `pixel` on. */
static void aim(gemm *g, const conv_job *job, const float *windows, int64_t group, int64_t pixel) {
    const conv_layer *l = job->layer;
    int64_t channel = group * l->outputs;
    g->a.data = windows + group * l->inputs;
    g->b = ((const conv_matrices *)job->packed)->groups[group];
    g->out = conv_output_at(job, pixel) + channel;
    g->epilogue.bias = job->bias ? job->bias + channel : NULL;
    g->epilogue.residual =
        job->residual ? job->residual + pixel * l->residual_pitch + channel : NULL;
}

/* Computes a block's outputs in some panels, which are numbered through the groups. */
static void compute_block(const conv_job *job, interval images, interval band, interval mine,
                          char *scratch) {
    const conv_layer *l = job->layer;
    const direct_plan *p = l->plan;
    int64_t height = l->window.axes[0].output, panels = ceil_div(l->outputs, p->panel);
    int64_t pixel =
        (images.begin * height + band.begin) * (window_output_count(&l->window) / height);
    box outputs = output_box(l, images, band);
    gemm g = p->product;
    g.rows = box_count(&outputs);
    g.upcoming = band.end == height && images.end == l->batch ? job->upcoming.data : NULL;
    if (!p->whole) {
        g.a = find_windows(job, &outputs, scratch);
    }
    const float *windows = p->whole ? job->x + (pixel - job->x_first) * l->x_pitch : g.a.data;
    for (int64_t group = mine.begin / panels; group * panels < mine.end; group++) {
        aim(&g, job, windows, group, pixel);
        gemm_block(&g, 0, g.rows, max_i64(mine.begin - group * panels, 0) * p->panel,
                   min_i64((mine.end - group * panels) * p->panel, l->outputs), scratch);
    }
}

static void run_task(void *context, int64_t task, int worker) {
    const conv_job *job = context;
    const conv_layer *l = job->layer;
    const direct_plan *p = l->plan;
    int64_t blocks = p->image_parts * p->bands, block = task % blocks;
    compute_block(job, share_of(l->batch, p->image_parts, block / p->bands),
                  share_of(l->window.axes[0].output, p->bands, block % p->bands),
                  share_of(panel_count(l), p->column_parts, task / blocks),
                  conv_worker_scratch(job, worker));
}

static void run_rows(const conv_job *job, int64_t image, interval rows, char *scratch) {
    compute_block(job, (interval){image, image + 1}, rows, (interval){0, panel_count(job->layer)},
                  scratch);
}

static void run(const conv_job *job, thread_pool *pool) {
    const direct_plan *p = job->layer->plan;
    if (!p->whole) {
        pool_run(pool, p->image_parts * p->bands * p->column_parts, run_task, (void *)job);
        return;
    }
    gemm g = p->product;
    aim(&g, job, job->x + p->whole_start, 0, 0);
    g.a.source = job->source;
    g.upcoming = job->upcoming.data;
    g.upcoming_bytes = job->upcoming.bytes;
    if (p->shared) {
        gemm_run(&g, job->scratch, pool);
    } else {
        gemm_block(&g, 0, g.rows, 0, g.b.columns, job->scratch);
    }
}

const conv_method conv_direct = {.plan = plan,
                                 .pack = conv_matrices_pack,
                                 .run = run,
                                 .run_rows = run_rows,
                                 .packing = &conv_matrices_packing};
