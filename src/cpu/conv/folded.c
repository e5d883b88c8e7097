/* A large 2-D window, such as a network's first, as a 1-D one that Winograd's algorithm can take.
 * The rows under the window, and the columns within one stride, become the channels of one pixel of
 * a signal, which is made for a few output rows at a time. */
#include <string.h>

#include "cpu/conv/winograd.h"
#include "kernels/copy.h"

enum { MOST_ROWS = 4, MOST_FLOATS = 64 * 1024 }; /* of the signals at one time */

typedef struct folded_plan {
    conv_layer signals;
    size_t weights_bytes; /* the signals' weights come first, and then their packed form */
    size_t planar_at, signals_at;
} folded_plan;

/* Of a column of the window. */
static int64_t column_floats(const conv_layer *l) {
    return l->window.axes[0].size * l->inputs;
}

static conv_layer fold(const conv_layer *l) {
    const window_axis *down = &l->window.axes[0], *across = &l->window.axes[1];
    int64_t taps = ceil_div(across->size, across->stride);
    conv_layer signals = *l;
    signals.window = (window_geometry){1,
                                       {{.input = across->output + taps - 1,
                                         .output = across->output,
                                         .size = taps,
                                         .stride = 1,
                                         .dilation = 1}}};
    signals.full_size[0] = taps;
    signals.x_pitch = signals.inputs = across->stride * column_floats(l);
    signals.unread_inputs = (taps * across->stride - across->size) * column_floats(l);
    signals.batch = clamp_i64(MOST_FLOATS / signals.inputs / across->output, 1, MOST_ROWS);
    /* The last step may repeat rows, which must be a small part of the image. */
    signals.batch = min_i64(signals.batch, ceil_div(down->output, MOST_ROWS));
    signals.threads = 1;
    signals.method = &conv_winograd;
    return signals;
}

bool conv_suits_folded(const conv_layer *l) {
    const window_axis *down = &l->window.axes[0], *across = &l->window.axes[1];
    if (l->window.rank != 2 || l->groups != 1 || down->dilation != 1 || across->dilation != 1 ||
        down->stride > down->size || across->size < 3 * across->stride - 1 ||
        window_tap_count(&l->window) != conv_full_taps(l) || conv_activates_input(l) ||
        l->batch * down->output < 2 * MOST_ROWS) {
        return false;
    }
    conv_layer signals = fold(l), like_one_step = *l;
    like_one_step.batch = signals.batch;
    like_one_step.window.axes[0].output = 1;
    double folding = 0.5 * (double)(signals.batch * across->output * signals.inputs);
    return conv_winograd_cost(&signals) + folding < 0.8 * conv_direct_cost(&like_one_step);
}

/* The input rows under one step's windows. */
static int64_t rows_read(const conv_layer *l, const conv_layer *signals) {
    return (signals->batch - 1) * l->window.axes[0].stride + l->window.axes[0].size;
}

static int64_t padded_width(const conv_layer *l, const conv_layer *signals) {
    return signals->window.axes[0].input * l->window.axes[1].stride;
}

static status plan(conv_layer *l, arena *memory) {
    folded_plan *p = arena_new(memory, folded_plan, 1);
    if (!p) {
        return fail_memory();
    }
    l->plan = p;
    conv_layer *signals = &p->signals;
    *signals = fold(l);
    TRY(conv_winograd.plan(signals, memory));
    size_t row_bytes = (size_t)(padded_width(l, signals) * l->inputs) * sizeof(float);
    p->weights_bytes =
        whole_lines((size_t)(l->outputs * signals->inputs * signals->full_size[0]) * sizeof(float));
    p->planar_at = signals->worker_bytes;
    p->signals_at = p->planar_at + whole_lines((size_t)rows_read(l, signals) * row_bytes);
    l->worker_bytes =
        p->signals_at + whole_lines((size_t)(signals->batch * l->window.axes[0].size) * row_bytes);
    l->packed_bytes = p->weights_bytes + signals->packed_bytes;
    l->packed_variant = signals->packed_variant + 256 * l->window.axes[1].stride;
    return SPRAT_OK;
}

static size_t pack(const conv_layer *l, const void *source, void *packed) {
    const float *weights = source;
    const folded_plan *p = l->plan;
    const window_axis *down = &l->window.axes[0], *across = &l->window.axes[1];
    int64_t taps = p->signals.full_size[0], size = down->size * across->size;
    float *folded = memset(packed, 0, p->weights_bytes);
    for (int64_t column = 0; column < across->size; column++) {
        float *to =
            folded + column % across->stride * column_floats(l) * taps + column / across->stride;
        copy_strided(sizeof(float), 3, (int64_t[]){l->outputs, down->size, l->inputs}, to,
                     (int64_t[]){p->signals.inputs * taps, l->inputs * taps, taps},
                     weights + column, (int64_t[]){l->inputs * size, across->size, size}, NULL);
    }
    conv_winograd.pack(&p->signals, folded, (char *)packed + p->weights_bytes);
    return l->packed_bytes;
}

static void relink(const conv_layer *l, const void *weights, void *start, relinking r) {
    const folded_plan *p = l->plan;
    conv_winograd.relink(&p->signals, weights, (char *)start + p->weights_bytes, r);
}

/* Copies the rows from `top` on, with their padding, as [rows, channels, columns]. */
static void copy_rows(const conv_job *job, int64_t image, int64_t top, float *to) {
    const conv_layer *l = job->layer, *signals = &((const folded_plan *)l->plan)->signals;
    const window_axis *down = &l->window.axes[0], *across = &l->window.axes[1];
    int64_t rows = rows_read(l, signals), width = padded_width(l, signals);
    int64_t first = max_i64(top, 0);
    int64_t shape[] = {min_i64(top + rows, down->input) - first, l->inputs,
                       min_i64(across->input, width - across->pad_before)};
    memset(to, 0, (size_t)(rows * l->inputs * width) * sizeof(float));
    if (shape[0] > 0 && shape[2] > 0) {
        copy_strided(sizeof(float), 3, shape,
                     to + (first - top) * l->inputs * width + across->pad_before,
                     (int64_t[]){l->inputs * width, width, 1},
                     (const float *)job->x + image * l->x_strides[0] + first * l->x_strides[2],
                     (int64_t[]){l->x_strides[2], l->x_strides[1], l->x_strides[3]}, NULL);
    }
}

static void run_step(const conv_job *job, int64_t image, int64_t row, int worker) {
    const conv_layer *l = job->layer;
    const folded_plan *p = l->plan;
    const window_axis *down = &l->window.axes[0];
    int64_t rows = p->signals.batch, width = padded_width(l, &p->signals);
    conv_job inner = *job;
    inner.layer = &p->signals;
    inner.weights = job->packed;
    inner.packed = (const char *)job->packed + p->weights_bytes;
    inner.upcoming = (byte_range){0};
    inner.scratch = conv_worker_scratch(job, worker);
    float *planar = (float *)(inner.scratch + p->planar_at);
    float *signals = (float *)(inner.scratch + p->signals_at);
    inner.x = signals;
    copy_rows(job, image, window_input_at(down, row, 0), planar);
    for (int64_t i = 0; i < rows; i++) {
        KERNELS(copy_kernels)
            ->transpose32(signals + i * width * column_floats(l), column_floats(l),
                          planar + i * down->stride * l->inputs * width, width, column_floats(l),
                          width);
    }
    int64_t pixel = (image * down->output + row) * l->window.axes[1].output;
    inner.y = conv_output_at(job, pixel, 0);
    inner.epilogue = gemm_epilogue_at(&job->epilogue, sizeof(float), pixel, 0);
    conv_winograd.run(&inner, NULL);
}

/* The rows that an image has left over take a step that overlaps its last, on the same thread. */
static void run_steps(void *context, int64_t begin, int64_t end, int worker) {
    const conv_job *job = context;
    int64_t rows = ((const folded_plan *)job->layer->plan)->signals.batch;
    int64_t height = job->layer->window.axes[0].output, steps = height / rows;
    for (int64_t i = begin; i < end; i++) {
        run_step(job, i / steps, i % steps * rows, worker);
        if (i % steps == steps - 1 && height % rows != 0) {
            run_step(job, i / steps, height - rows, worker);
        }
    }
}

static void run(const conv_job *job, thread_pool *pool) {
    const conv_layer *l = job->layer, *signals = &((const folded_plan *)l->plan)->signals;
    int64_t step_cost =
        signals->batch * l->window.axes[1].output * signals->inputs * l->outputs / 4;
    pool_long_ranges(pool, l->batch * (l->window.axes[0].output / signals->batch), step_cost,
                     run_steps, (void *)job);
}

const conv_method conv_folded = {
    .name = "folded", .plan = plan, .pack = pack, .relink = relink, .run = run};
