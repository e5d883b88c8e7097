/* The plain loop: for empty inputs, and windows that are nearly all padding. */
#include "cpu/conv/layer.h"

static int64_t list_size(const conv_layer *l) {
    return window_most_taps(&l->window) + 1;
}

static status plan(conv_layer *l, arena *memory) {
    (void)memory;
    l->worker_bytes = whole_lines(2 * (size_t)list_size(l) * sizeof(int64_t));
    return SPRAT_OK;
}

/* The window with the taps that were dropped, so that taps are numbered as in the weights. */
static window_geometry full_window(const conv_layer *l) {
    window_geometry g = l->window;
    for (int i = 0; i < g.rank; i++) {
        g.axes[i].size = l->full_size[i];
        g.axes[i].pad_before += l->first_tap[i] * g.axes[i].dilation;
    }
    return g;
}

static double input_item(const conv_job *job, int64_t index) {
    if (job->layer->type == SPRAT_F64) {
        return conv_item(SPRAT_F64, job->x, index);
    }
    float item = ((const float *)job->x)[index];
    conv_activate_input(job->layer, &item, 1);
    return item;
}

static void compute_pixel(const conv_job *job, int64_t pixel, int64_t start, const int64_t *offsets,
                          const int64_t *taps, int64_t count) {
    const conv_layer *l = job->layer;
    int64_t full_taps = conv_full_taps(l);
    const void *bias = conv_early_bias(job, 0);
    for (int64_t k = 0; k < l->groups * l->outputs; k++) {
        double sum = bias ? conv_item(l->type, bias, k) : 0;
        for (int64_t c = 0; c < l->inputs; c++) {
            int64_t x = start + (k / l->outputs * l->inputs + c) * l->x_strides[1];
            int64_t weights = (k * l->inputs + c) * full_taps;
            for (int64_t t = 0; t < count; t++) {
                sum += input_item(job, x + offsets[t]) *
                       conv_item(l->type, job->weights, weights + taps[t]);
            }
        }
        conv_set_item(l->type, job->y, pixel * l->y_pitch + k, sum);
    }
}

static void compute_pixels(void *context, int64_t begin, int64_t end, int worker) {
    const conv_job *job = context;
    const conv_layer *l = job->layer;
    window_geometry g = full_window(l);
    int64_t *offsets = (int64_t *)conv_worker_scratch(job, worker), *taps = offsets + list_size(l);
    int64_t outputs = window_output_count(&g);
    for (int64_t pixel = begin; pixel < end; pixel++) {
        int64_t position[MAX_SPATIAL];
        window_position(&g, pixel % outputs, position);
        int64_t count = window_list(&g, position, l->x_strides + 2, offsets, taps);
        compute_pixel(job, pixel, pixel / outputs * l->x_strides[0], offsets, taps, count);
    }
    conv_finish(job, begin, 1, end - begin, (interval){0, l->groups * l->outputs});
}

static void run(const conv_job *job, thread_pool *pool) {
    const conv_layer *l = job->layer;
    int64_t pixel_cost = l->groups * l->outputs * (l->inputs * window_most_taps(&l->window) + 1);
    pool_long_ranges(pool, l->batch * window_output_count(&l->window), pixel_cost, compute_pixels,
                     (void *)job);
}

const conv_method conv_plain = {.name = "plain", .reads_weights = true, .plan = plan, .run = run};
