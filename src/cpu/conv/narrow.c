/* Groups with too few outputs to fill a vector, as in a network's last layer. The vector runs
 * across the input channels instead. */
#include "cpu/conv/layer.h"
#include "kernels/conv/conv.h"

enum { SPAN = 64 }; /* pixels whose inputs stay in the cache while each output is computed */

bool conv_suits_narrow(const conv_layer *l) {
    int64_t lanes = KERNELS(matrix_kernels)->lanes;
    /* Each output ends with a sum across the lanes, which takes as long as several products. */
    int64_t across_inputs =
        l->outputs * (window_tap_count(&l->window) * ceil_div(l->inputs, lanes) + 6);
    int64_t across_outputs = ceil_div(l->outputs, lanes) * window_tap_count(&l->window) * l->inputs;
    return l->inputs > 4 && 2 * l->outputs <= lanes && 3 * across_inputs < 2 * across_outputs &&
           !conv_activates_input(l);
}

static status plan(conv_layer *l, arena *memory) {
    (void)memory;
    int64_t weights = l->groups * l->outputs * window_tap_count(&l->window) * l->inputs;
    l->packed_bytes = whole_lines((size_t)weights * sizeof(float));
    l->worker_bytes = whole_lines(2 * (size_t)window_most_taps(&l->window) * sizeof(int64_t));
    return SPRAT_OK;
}

/* [outputs, taps, inputs] */
static size_t pack(const conv_layer *l, const void *source, void *packed) {
    const float *weights = source;
    int64_t taps = conv_full_taps(l);
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t kept = conv_kept_tap(l, tap);
        for (int64_t k = 0; kept >= 0 && k < l->groups * l->outputs; k++) {
            float *to = (float *)packed + (k * window_tap_count(&l->window) + kept) * l->inputs;
            for (int64_t c = 0; c < l->inputs; c++) {
                to[c] = weights[(k * l->inputs + c) * taps + tap];
            }
        }
    }
    return l->packed_bytes;
}

static void compute_pixels(void *context, int64_t begin, int64_t end, int worker) {
    const conv_job *job = context;
    const conv_layer *l = job->layer;
    const window_geometry *g = &l->window;
    int64_t *offsets = (int64_t *)conv_worker_scratch(job, worker),
            *taps = offsets + window_most_taps(g);
    int64_t outputs = window_output_count(g), channels = l->groups * l->outputs,
            position[MAX_SPATIAL];
    const float *bias = conv_early_bias(job, 0);
    dot_run r = {.channels = l->inputs, .y_pitch = l->y_pitch, .offsets = offsets, .taps = taps};
    for (int64_t pixel = begin; pixel < end; pixel += r.pixels) {
        r.pixels = window_run(g, pixel % outputs, min_i64(end - pixel, SPAN), position);
        r.x_step = r.pixels > 1 ? g->axes[g->rank - 1].stride * l->x_pitch : 0;
        r.count = window_list(g, position, l->x_strides + 2, offsets, taps);
        for (int64_t k = 0; k < channels; k++) {
            r.y = conv_output_at(job, pixel, k);
            r.x = (const float *)job->x + pixel / outputs * l->x_strides[0] +
                  k / l->outputs * l->inputs;
            r.weights = (const float *)job->packed + k * l->inputs * window_tap_count(g);
            r.bias = bias ? bias[k] : 0;
            KERNELS(conv_kernels)->dots(&r);
        }
        conv_finish(job, pixel, 1, r.pixels, (interval){0, channels});
    }
}

static void run(const conv_job *job, thread_pool *pool) {
    const conv_layer *l = job->layer;
    int64_t pixel_cost =
        l->groups * l->inputs * (1 + l->outputs * window_most_taps(&l->window) / 4);
    pool_long_ranges(pool, l->batch * window_output_count(&l->window), pixel_cost, compute_pixels,
                     (void *)job);
}

const conv_method conv_narrow = {
    .name = "narrow", .needs_pixels = true, .plan = plan, .pack = pack, .run = run};
