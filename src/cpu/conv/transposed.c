/* Transposed convolution: a matrix product gives what each input adds under each tap, for a few
 * inputs at a time, and that is added to the output while both are in the cache. So no product is
 * wasted on the gaps between strides.
 *
 * The window slides over the output here: its `input` is y, and its `output` is x. A task owns a
 * band of y's first spatial axis. */

#include "base/watch.h"
#include "cpu/conv/layer.h"
#include "kernels/conv/conv.h"
#include "kernels/copy.h"

enum { PRODUCT_FLOATS = 32 * 1024, BAND_FLOATS = 64 * 1024, LEAST_ROWS = 48 };

static window_geometry resolve(const conv_transpose_attrs *a, const step *s) {
    window explicit = a->window;
    explicit.padding = WINDOW_EXPLICIT;
    window_geometry g = window_resolve(&explicit, &s->out[0], &s->in[1], &s->in[0]);
    for (int i = 0; i < g.rank; i++) {
        window_axis *axis = &g.axes[i];
        axis->pad_before =
            conv_transpose_crop(a, i, dim_of(axis->output), dim_of(axis->size), dim_of(axis->input))
                .value;
    }
    return g;
}

/* ---- Planning ---- */

typedef struct transpose_plan {
    int64_t bands;
    /* The taps are taken a slice at a time: those at one place on the first axis, or all in 1-D. */
    int64_t slices, slice_taps;
    int64_t chunk; /* inputs in one product */
    size_t products_at, lists_at;
} transpose_plan;

static bool is_depthwise(const conv_layer *l) {
    return l->inputs == 1 && l->outputs == 1 && l->groups > 1;
}

static int64_t columns_of(const conv_layer *l) {
    return ((const transpose_plan *)l->plan)->slice_taps * l->outputs;
}

static gemm_b slice_format(const conv_layer *l) {
    return conv_choose_format(l, l->inputs, columns_of(l), l->packed_variant);
}

static size_t header_bytes(const conv_layer *l) {
    const transpose_plan *p = l->plan;
    return whole_lines((size_t)(l->groups * p->slices) * sizeof(gemm_b));
}

static int64_t choose_bands(const conv_layer *l) {
    int64_t inputs = window_output_count(&l->window), height = l->window.axes[0].input;
    int64_t floats = window_input_count(&l->window) * l->groups * l->outputs;
    int64_t bands = clamp_i64(floats / BAND_FLOATS, 1, max_i64(inputs / (2 * LEAST_ROWS), 1));
    double work = (double)floats * (double)l->batch * (double)(l->inputs + 16);
    if (work > 1e6 && l->batch % l->threads != 0) {
        bands = round_up(bands, l->threads);
    }
    return min_i64(bands, height);
}

static status plan(conv_layer *l, arena *memory) {
    transpose_plan *p = arena_new(memory, transpose_plan, 1);
    if (!p) {
        return fail_memory();
    }
    l->plan = p;
    int64_t taps = window_tap_count(&l->window);
    p->bands = choose_bands(l);
    p->slices = l->window.rank > 1 ? l->window.axes[0].size : 1;
    p->slice_taps = taps / p->slices;
    p->chunk = min_i64(max_i64(PRODUCT_FLOATS / columns_of(l), 3 * LEAST_ROWS),
                       window_output_count(&l->window));
    l->packed_variant = l->constant && p->chunk >= 8; /* paired products */
    gemm_b format = slice_format(l);
    p->products_at = gemm_scratch_bytes(&format, p->chunk);
    p->lists_at = p->products_at + whole_lines((size_t)(p->chunk * columns_of(l)) * sizeof(float));
    l->worker_bytes = p->lists_at + whole_lines(2 * (size_t)taps * sizeof(int64_t));
    l->packed_bytes = is_depthwise(l)
                          ? whole_lines((size_t)(taps * l->groups) * sizeof(float))
                          : header_bytes(l) + (size_t)(l->groups * p->slices) * format.bytes;
    return SPRAT_OK;
}

/* Makes a slice's [inputs, outputs, taps] the matrix [inputs, taps * outputs], a panel at a time.
 */
static void fill_slice(const conv_layer *l, const float *weights, const gemm_b *b) {
    enum { WIDEST = 256 };
    int64_t taps = window_tap_count(&l->window);
    for (int64_t column = 0; column < b->columns; column += b->panel) {
        int64_t columns = min_i64(b->panel, b->columns - column);
        int64_t offsets[WIDEST];
        float row[WIDEST];
        gemm_weights part = gemm_floats(row, 1, columns, 0, 1);
        for (int64_t i = 0; i < columns; i++) {
            offsets[i] = (column + i) % l->outputs * taps + (column + i) / l->outputs;
        }
        for (int64_t c = 0; c < l->inputs; c++) {
            for (int64_t i = 0; i < columns; i++) {
                row[i] = weights[c * l->outputs * taps + offsets[i]];
            }
            gemm_b_fill(b, c, column, &part);
        }
    }
}

static size_t pack(const conv_layer *l, const void *source, void *packed) {
    const float *weights = source;
    const transpose_plan *p = l->plan;
    int64_t taps = window_tap_count(&l->window);
    if (is_depthwise(l)) {
        KERNELS(copy_kernels)->transpose32(packed, l->groups, weights, taps, l->groups, taps);
        return l->packed_bytes;
    }
    gemm_b *b = packed;
    char *memory = (char *)packed + header_bytes(l);
    for (int64_t group = 0; group < l->groups; group++) {
        for (int64_t slice = 0; slice < p->slices; slice++, b++) {
            *b = slice_format(l);
            b->data = memory;
            fill_slice(l, weights + group * l->inputs * l->outputs * taps + slice * p->slice_taps,
                       b);
            gemm_b_seal(b);
            memory += b->bytes;
        }
    }
    return l->packed_bytes;
}

static void relink(const conv_layer *l, const void *weights, void *start, relinking r) {
    (void)weights;
    int64_t count = is_depthwise(l) ? 0 : l->groups * ((const transpose_plan *)l->plan)->slices;
    for (int64_t i = 0; i < count; i++) {
        relink_matrix(r, (gemm_b *)start + i);
    }
}

/* ---- Running ---- */

/* One slice of the taps, on one band of one image. */
typedef struct tap_slice {
    const conv_job *job;
    char *scratch;
    window_geometry window; /* as if the band were all of y, and the slice all of the taps */
    const float *x;
    float *y;
    int64_t slice;
} tap_slice;

/* Adds the inputs in `pixels` to y. `r` says where the first one's terms are. */
static void scatter_pixels(const tap_slice *b, interval pixels, scatter_run r) {
    const conv_layer *l = b->job->layer;
    window_geometry rows = b->window;
    int64_t strides[MAX_SPATIAL], position[MAX_SPATIAL];
    window_input_strides(&rows, l->y_pitch, strides);
    r.axis = &b->window.axes[--rows.rank];
    r.y_pitch = l->y_pitch;
    int64_t *offsets = (int64_t *)(b->scratch + ((const transpose_plan *)l->plan)->lists_at);
    int64_t *taps = offsets + window_tap_count(&l->window);
    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += r.pixels) {
        window_position(&b->window, pixel, position);
        r.first = position[rows.rank];
        r.pixels = min_i64(r.axis->output - r.first, pixels.end - pixel);
        int64_t count = window_list(&rows, position, strides, offsets, taps);
        if (watch_stops(count * r.pixels * r.axis->size * (r.channels + 8))) {
            return;
        }
        for (int64_t i = 0; i < count; i++) {
            scatter_run row = r;
            row.y += offsets[i];
            row.x += (pixel - pixels.begin) * r.x_pitch + taps[i] * r.axis->size * r.tap_pitch;
            row.weights = r.weights ? r.weights + taps[i] * r.axis->size * r.channels : NULL;
            KERNELS(conv_kernels)->scatter(&row);
        }
    }
}

static void add_products(const tap_slice *b, interval pixels) {
    const conv_layer *l = b->job->layer;
    const transpose_plan *p = l->plan;
    for (int64_t group = 0; group < l->groups; group++) {
        gemm g = {
            .rows = pixels.end - pixels.begin,
            .a = {.data = b->x + pixels.begin * l->x_pitch + group * l->inputs,
                  .pitch = l->x_pitch},
            .b = ((const gemm_b *)b->job->packed)[group * p->slices + b->slice],
            .out = (float *)(b->scratch + p->products_at),
            .out_pitch = columns_of(l),
        };
        gemm_block(&g, 0, g.rows, 0, g.b.columns, b->scratch);
        scatter_run r = {.y = b->y + group * l->outputs,
                         .x = g.out,
                         .channels = l->outputs,
                         .x_pitch = g.out_pitch,
                         .tap_pitch = l->outputs};
        scatter_pixels(b, pixels, r);
    }
}

static void add_slice(const tap_slice *b) {
    const conv_layer *l = b->job->layer;
    const transpose_plan *p = l->plan;
    const window_axis *first = &b->window.axes[0];
    int64_t row_pixels = window_output_count(&b->window) / first->output;
    int64_t begin = window_outputs_of_tap(first, first->size - 1).begin * row_pixels;
    int64_t count = window_outputs_of_tap(first, 0).end * row_pixels - begin;
    if (is_depthwise(l)) {
        scatter_run r = {
            .y = b->y,
            .x = b->x + begin * l->x_pitch,
            .weights = (const float *)b->job->packed + b->slice * p->slice_taps * l->groups,
            .channels = l->groups,
            .x_pitch = l->x_pitch,
        };
        scatter_pixels(b, (interval){begin, begin + count}, r);
        return;
    }
    int64_t chunks = ceil_div(count, p->chunk);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        interval part = share_of(count, chunks, chunk);
        add_products(b, (interval){begin + part.begin, begin + part.end});
    }
}

static void run_band(void *context, int64_t task, int worker) {
    const conv_job *job = context;
    const conv_layer *l = job->layer;
    const transpose_plan *p = l->plan;
    const window_axis *first = &l->window.axes[0];
    int64_t image = task / p->bands, channels = l->groups * l->outputs;
    int64_t row_pixels = window_input_count(&l->window) / first->input;
    interval rows = share_of(first->input, p->bands, task % p->bands);
    int64_t pixel = (image * first->input + rows.begin) * row_pixels;
    int64_t pixels = (rows.end - rows.begin) * row_pixels;
    tap_slice b = {.job = job,
                   .scratch = conv_worker_scratch(job, worker),
                   .window = l->window,
                   .x =
                       (const float *)job->x + image * window_output_count(&l->window) * l->x_pitch,
                   .y = conv_output_at(job, pixel, 0)};
    KERNELS(conv_kernels)->fill_rows(b.y, l->y_pitch, conv_early_bias(job, 0), pixels, channels);
    b.window.axes[0].input = rows.end - rows.begin;
    b.window.axes[0].size = first->size / p->slices;
    for (; b.slice < p->slices && !watch_stops(pixels * channels); b.slice++) {
        b.window.axes[0].pad_before = first->pad_before + rows.begin - b.slice * first->dilation;
        add_slice(&b);
    }
    conv_finish(job, pixel, 1, pixels, (interval){0, channels});
}

static void run(const conv_job *job, thread_pool *pool) {
    const transpose_plan *p = job->layer->plan;
    pool_run(pool, job->layer->batch * p->bands, run_band, (void *)job);
}

/* ---- The plain loop, for f64 and empty inputs ---- */

static status plan_plain(conv_layer *l, arena *memory) {
    (void)memory;
    l->shared_bytes = whole_lines(2 * (size_t)window_most_taps(&l->window) * sizeof(int64_t));
    return SPRAT_OK;
}

static void add_pixel(const conv_job *job, int64_t pixel, int64_t *offsets, int64_t *taps) {
    const conv_layer *l = job->layer;
    const window_geometry *g = &l->window;
    int64_t strides[MAX_SPATIAL], position[MAX_SPATIAL], size = window_tap_count(g);
    window_input_strides(g, l->y_pitch, strides);
    window_position(g, pixel % window_output_count(g), position);
    int64_t count = window_list(g, position, strides, offsets, taps);
    const double *x = (const double *)job->x + pixel * l->x_pitch;
    double *y =
        (double *)job->y + pixel / window_output_count(g) * window_input_count(g) * l->y_pitch;
    for (int64_t c = 0; c < l->groups * l->inputs; c++) {
        for (int64_t k = 0; k < l->outputs; k++) {
            const double *weights = (const double *)job->weights + (c * l->outputs + k) * size;
            for (int64_t t = 0; t < count; t++) {
                y[offsets[t] + c / l->inputs * l->outputs + k] += x[c] * weights[taps[t]];
            }
        }
    }
}

static void run_plain(const conv_job *job, thread_pool *pool) {
    static const double zero = 0;
    const void *bias = conv_early_bias(job, 0);
    const conv_layer *l = job->layer;
    int64_t shape[] = {l->batch * window_input_count(&l->window), l->groups * l->outputs};
    copy_strided(dtype_size(l->type), 2, shape, job->y, (int64_t[]){l->y_pitch, 1},
                 bias ? bias : &zero, (int64_t[]){0, bias != NULL}, pool);
    int64_t *offsets = (int64_t *)job->scratch, *taps = offsets + window_most_taps(&l->window);
    int64_t pixels = l->inputs > 0 ? l->batch * window_output_count(&l->window) : 0;
    int64_t pixel_work = l->groups * l->inputs * l->outputs * window_tap_count(&l->window);
    for (int64_t pixel = 0; pixel < pixels && !watch_stops(pixel_work); pixel++) {
        add_pixel(job, pixel, offsets, taps);
    }
    conv_finish(job, 0, 1, shape[0], (interval){0, shape[1]});
}

/* ---- The layer ---- */

conv_layer conv_transposed_layer_of(const step *s, const conv_transpose_attrs *attrs,
                                    const fusion *f) {
    static const conv_method tuned = {.name = "transposed",
                                      .needs_pixels = true,
                                      .plan = plan,
                                      .pack = pack,
                                      .relink = relink,
                                      .run = run};
    static const conv_method plain = {
        .needs_pixels = true, .reads_weights = true, .plan = plan_plain, .run = run_plain};
    const view *x = &s->in[FUSED_X], *weights = &s->in[FUSED_WEIGHTS];
    return (conv_layer){
        .type = x->type,
        .weight_type = x->type,
        .y_type = x->type,
        .window = resolve(attrs, s),
        .batch = x->shape[0],
        .groups = attrs->groups,
        .inputs = weights->shape[0] / attrs->groups,
        .outputs = weights->shape[1],
        .constant = weights->constant != NULL,
        .x_pitch = view_pixel_pitch(x),
        .y_pitch = view_pixel_pitch(&s->out[0]),
        .threads = s->threads,
        .cache = s->target.cache,
        .accuracy = step_accuracy(s, f),
        .fusion = *f,
        .method = x->type == SPRAT_F32 && view_count(x) > 0 ? &tuned : &plain,
    };
}
