/* Groups of one input channel, or of a few, with a vector across the groups. */
#include "cpu/conv/layer.h"
#include "kernels/conv/conv.h"

/* The most pixels of a signal, and rows of an image, between one finishing pass and the next. */
enum { SPAN = 64, ROWS = 8 };

/* With many outputs for each input, a matrix product for each group fills its vectors too. */
bool conv_suits_depthwise(const conv_layer *l) {
    int64_t lanes = KERNELS(matrix_kernels)->lanes;
    bool fits_lanes = l->inputs == l->outputs && l->inputs < lanes && lanes % l->inputs == 0;
    return l->groups > 1 && (l->inputs == 1 ? l->outputs < 16 : fits_lanes);
}

static bool repeats_channels(const conv_layer *l) {
    return l->outputs > l->inputs;
}

static int64_t channels_of(const conv_layer *l) {
    return l->groups * l->outputs;
}

static int64_t list_size(const conv_layer *l) {
    return window_most_taps(&l->window);
}

static status plan(conv_layer *l, arena *memory) {
    (void)memory;
    size_t pixel_bytes = (size_t)channels_of(l) * sizeof(float);
    l->packed_bytes = whole_lines((size_t)(l->inputs * window_tap_count(&l->window)) * pixel_bytes);
    l->worker_bytes = whole_lines(2 * (size_t)list_size(l) * sizeof(int64_t));
    if (repeats_channels(l)) {
        l->shared_bytes =
            whole_lines((size_t)(l->batch * window_input_count(&l->window)) * pixel_bytes);
    }
    return SPRAT_OK;
}

static size_t pack(const conv_layer *l, const void *source, void *packed) {
    const float *weights = source;
    int64_t taps = conv_full_taps(l), channels = channels_of(l);
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t kept = conv_kept_tap(l, tap);
        for (int64_t turn = 0; kept >= 0 && turn < l->inputs; turn++) {
            float *to = (float *)packed + (turn * window_tap_count(&l->window) + kept) * channels;
            for (int64_t c = 0; c < channels; c++) {
                to[c] = weights[((c ^ turn) * l->inputs + (c & (l->inputs - 1))) * taps + tap];
            }
        }
    }
    return l->packed_bytes;
}

static depthwise_run describe(const conv_job *job) {
    const conv_layer *l = job->layer;
    const window_geometry *g = &l->window;
    return (depthwise_run){
        .x = job->x,
        .weights = job->packed,
        .bias = conv_early_bias(job, 0),
        .channels = channels_of(l),
        .y_pitch = l->y_pitch,
        .x_pitch = repeats_channels(l) ? channels_of(l) : l->x_pitch,
        .across = g->axes[g->rank - 1],
        .down = g->rank == 2 ? g->axes[0] : (window_axis){.input = 1, .output = 1, .size = 1},
        .rows = 1,
        .group = (int)l->inputs,
        .turn_pitch = window_tap_count(g) * channels_of(l),
    };
}

/* Takes a part of a row, or some whole rows, from an image's output `first` on. */
static void take_rows(depthwise_run *r, int64_t first, int64_t limit) {
    int64_t width = r->across.output;
    r->row = first / width;
    r->column = first % width;
    r->pixels = min_i64(width - r->column, r->down.output > 1 ? limit : min_i64(limit, SPAN));
    r->rows =
        r->pixels == width ? min_i64(min_i64(limit / width, r->down.output - r->row), ROWS) : 1;
}

/* Takes the outputs that have the same taps as `first`. */
static void take_run(const conv_layer *l, depthwise_run *r, int64_t first, int64_t limit,
                     int64_t *lists) {
    int64_t strides[MAX_SPATIAL], position[MAX_SPATIAL];
    window_input_strides(&l->window, r->x_pitch, strides);
    r->pixels = window_run(&l->window, first, min_i64(limit, SPAN), position);
    r->offsets = lists;
    r->taps = lists + list_size(l);
    r->count = window_list(&l->window, position, strides, lists, lists + list_size(l));
}

void conv_depthwise_pixels(const conv_job *job, interval pixels, char *scratch) {
    const conv_layer *l = job->layer;
    const conv_kernels *kernels = KERNELS(conv_kernels);
    depthwise_run r = describe(job);
    bool finished = conv_clamp_bounds(job, false, &r.low, &r.high);
    depthwise_fn *sliding = l->window.rank <= 2 && l->inputs == 1 ? kernels->sliding(&r) : NULL;
    int64_t inputs = window_input_count(&l->window), outputs = window_output_count(&l->window);
    for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += r.rows * r.pixels) {
        r.x_start = (pixel / outputs * inputs - job->x_first) * r.x_pitch;
        r.y = conv_output_at(job, pixel, 0);
        if (sliding) {
            take_rows(&r, pixel % outputs, pixels.end - pixel);
            sliding(&r);
        } else {
            take_run(l, &r, pixel % outputs, pixels.end - pixel, (int64_t *)scratch);
            kernels->listed(&r);
        }
        if (!finished) {
            conv_finish(job, pixel, 1, r.rows * r.pixels, (interval){0, r.channels});
        }
    }
}

static void compute_pixels(void *context, int64_t begin, int64_t end, int worker) {
    conv_depthwise_pixels(context, (interval){begin, end}, conv_worker_scratch(context, worker));
}

/* Gives each output channel its own copy of its input. */
static void repeat_channels(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const conv_job *job = context;
    const conv_layer *l = job->layer;
    float *to = (float *)job->scratch + begin * channels_of(l);
    for (int64_t pixel = begin; pixel < end; pixel++, to += channels_of(l)) {
        const float *from = (const float *)job->x + pixel * l->x_pitch;
        for (int64_t copy = 0; copy < l->outputs; copy++) {
            for (int64_t c = 0; c < l->groups; c++) {
                to[c * l->outputs + copy] = from[c];
            }
        }
    }
}

static void run(const conv_job *given, thread_pool *pool) {
    conv_job job = *given;
    const conv_layer *l = job.layer;
    if (repeats_channels(l)) {
        pool_long_ranges(pool, l->batch * window_input_count(&l->window), 8 * channels_of(l),
                         repeat_channels, &job);
        job.x = job.scratch;
    }
    int64_t pixel_cost = channels_of(l) * (2 + l->inputs * list_size(l) / 4);
    pool_long_ranges(pool, l->batch * window_output_count(&l->window), pixel_cost, compute_pixels,
                     &job);
}

const conv_method conv_depthwise = {
    .name = "depthwise", .needs_pixels = true, .plan = plan, .pack = pack, .run = run};
