/* Windows three columns wide on a few channels, as in a network's first layer or in small groups.
 * A matrix tile would load an input for each product. This slides along a row instead, so that each
 * input meets all its taps at once, and it reads x in any order without staging it. */
#include <string.h>

#include "cpu/conv/layer.h"
#include "kernels/conv/conv.h"

enum {
    FEW_INPUTS = 4,
    MOST_DEPTH = 1024,
    CACHED_WEIGHTS = 4096, /* more are taken through MOST_ROWS at a time */
    MOST_ROWS = 8,
    CACHE_WAY_FLOATS = 1024, /* pixels that far apart share one set of the first-level cache */
};

static int64_t lanes(void) {
    return KERNELS(matrix_kernels)->lanes;
}

/* Of one vector of outputs. */
static int64_t vector_weights(const conv_layer *l) {
    return window_tap_count(&l->window) * l->inputs * lanes();
}

static int64_t weight_count(const conv_layer *l) {
    return l->groups * ceil_div(l->outputs, lanes()) * vector_weights(l);
}

bool conv_suits_thin(const conv_layer *l) {
    if (l->window.rank != 2 || conv_activates_input(l) || !thin_fits(&l->window.axes[1]) ||
        window_tap_count(&l->window) * l->inputs > MOST_DEPTH ||
        l->groups * l->inputs % CACHE_WAY_FLOATS == 0) {
        return false;
    }
    return l->inputs <= FEW_INPUTS || l->outputs <= lanes();
}

static status plan(conv_layer *l, arena *memory) {
    (void)memory;
    l->packed_bytes = whole_lines((size_t)weight_count(l) * sizeof(float));
    return SPRAT_OK;
}

/* [groups, vectors, rows, inputs, columns, lanes] */
static size_t pack(const conv_layer *l, const void *source, void *packed) {
    const float *weights = source;
    int64_t taps = conv_full_taps(l), width = lanes(), vectors = ceil_div(l->outputs, width);
    memset(packed, 0, l->packed_bytes);
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t kept = conv_kept_tap(l, tap);
        int64_t place = (kept / THIN_TAPS * l->inputs * THIN_TAPS + kept % THIN_TAPS) * width;
        for (int64_t k = 0; kept >= 0 && k < l->groups * l->outputs; k++) {
            int64_t vector = k / l->outputs * vectors + k % l->outputs / width;
            float *to =
                (float *)packed + vector * vector_weights(l) + place + k % l->outputs % width;
            for (int64_t c = 0; c < l->inputs; c++) {
                to[c * THIN_TAPS * width] = weights[(k * l->inputs + c) * taps + tap];
            }
        }
    }
    return l->packed_bytes;
}

/* Takes each vector of outputs through some rows. */
static void compute_rows(const conv_job *job, int64_t image, interval rows) {
    const conv_layer *l = job->layer;
    thin_run r = {
        .weights = job->packed,
        .inputs = l->inputs,
        .y_pitch = l->y_pitch,
        .channel_step = l->x_strides[1],
        .row_step = l->x_strides[2],
        .column_step = l->x_strides[3],
        .down = l->window.axes[0],
        .across = l->window.axes[1],
        .rows = rows,
    };
    bool finished = conv_clamp_bounds(job, false, &r.low, &r.high);
    int64_t pixel = (image * r.down.output + rows.begin) * r.across.output;
    for (int64_t group = 0; group < l->groups; group++) {
        r.x = (const float *)job->x + image * l->x_strides[0] + group * l->inputs * r.channel_step;
        for (int64_t k = 0; k < l->outputs; k += r.outputs, r.weights += vector_weights(l)) {
            int64_t channel = group * l->outputs + k;
            r.outputs = min_i64(lanes(), l->outputs - k);
            r.y = conv_output_at(job, pixel, channel);
            r.bias = conv_early_bias(job, channel);
            KERNELS(conv_kernels)->thin(&r);
        }
    }
    if (!finished) {
        conv_finish(job, pixel, 1, (rows.end - rows.begin) * r.across.output,
                    (interval){0, l->groups * l->outputs});
    }
}

static void run_rows(const conv_job *job, int64_t image, interval rows, char *scratch) {
    (void)scratch;
    int64_t together = weight_count(job->layer) > CACHED_WEIGHTS ? MOST_ROWS : 1;
    for (int64_t row = rows.begin; row < rows.end; row += together) {
        compute_rows(job, image, (interval){row, min_i64(row + together, rows.end)});
    }
}

/* The rows are numbered through the batch. */
static void run_range(void *context, int64_t begin, int64_t end, int worker) {
    const conv_job *job = context;
    int64_t height = job->layer->window.axes[0].output;
    for (int64_t image = begin / height; image * height < end; image++) {
        interval rows = {max_i64(begin - image * height, 0), min_i64(end - image * height, height)};
        run_rows(job, image, rows, conv_worker_scratch(job, worker));
    }
}

static void run(const conv_job *job, thread_pool *pool) {
    const conv_layer *l = job->layer;
    pool_long_ranges(pool, l->batch * l->window.axes[0].output,
                     l->window.axes[1].output * weight_count(l) / 4, run_range, (void *)job);
}

const conv_method conv_thin = {
    .name = "thin", .plan = plan, .pack = pack, .run = run, .run_rows = run_rows};
