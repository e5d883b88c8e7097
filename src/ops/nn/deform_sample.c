#include "ops/nn/deform_sample.h"

#include <math.h>

#include "ops/nn/conv.h"

enum { X, WEIGHTS, OFFSETS, MASK };

static status check_like_output(const char *name, const fact *f, const fact *y, dim channels) {
    if (!fact_is_present(f) || f->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    fact expected = *y;
    expected.shape[1] = channels;
    bool differs = f->rank != y->rank;
    for (int axis = 0; axis < y->rank && !differs; axis++) {
        differs = dim_differ(f->shape[axis], expected.shape[axis]);
    }
    return differs ? fail(SPRAT_ERROR_SHAPE, "the %s must be %s", name, fact_label(&expected).text)
                   : SPRAT_OK;
}

static status infer(inference *c) {
    const deform_sample_attrs *a = c->attrs;
    fact *y = &c->out[0];
    TRY(conv_check_operands(c));
    TRY(conv_check_groups(a->offset_groups, fact_dim(c->in[X], 1), "input"));
    TRY(window_infer(&a->window, c->in[X], c->in[WEIGHTS], y));
    if (y->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    dim taps = dim_of(1);
    for (int axis = 2; axis < y->rank; axis++) {
        taps = dim_mul(taps, fact_dim(c->in[WEIGHTS], axis));
    }
    y->shape[1] = dim_mul(y->shape[1], taps);
    dim moved = dim_mul(taps, dim_of(a->offset_groups));
    TRY(check_like_output("offsets", c->in[OFFSETS], y, dim_mul(moved, dim_of(y->rank - 2))));
    return check_like_output("mask", c->in[MASK], y, moved);
}

static void arrange(step *s) {
    view_set_channels_last(&s->in[X]);
    view_set_channels_last(&s->in[OFFSETS]);
    if (s->in[MASK].type != SPRAT_NONE) {
        view_set_channels_last(&s->in[MASK]);
    }
    view_set_channels_last(&s->out[0]);
}

/* The pixels around one place that lie inside x, and their weights. */
typedef struct corners {
    int count;
    int64_t pixels[1 << MAX_SPATIAL];
    double weights[1 << MAX_SPATIAL];
} corners;

static void split_corners(corners *c, double place, int64_t size) {
    if (place <= -1 || place >= (double)size || size == 0) {
        c->count = 0;
        return;
    }
    /* A NaN reads the first pixel, with a weight of NaN. */
    int64_t below = isnan(place) ? 0 : (int64_t)floor(place);
    double above_weight = place - (double)below;
    int64_t first = max_i64(below, 0), width = min_i64(below + 1, size - 1) - first + 1;
    for (int64_t i = c->count * width - 1; i >= 0; i--) {
        int64_t at = first + i % width;
        c->pixels[i] = c->pixels[i / width] * size + at;
        c->weights[i] = c->weights[i / width] * (at == below ? 1 - above_weight : above_weight);
    }
    c->count *= (int)width;
}

/* `moved` numbers the tap among those of all outputs and offset groups. */
static void find_corners(const step *s, const window_geometry *g, int64_t pixel, int64_t moved,
                         corners *c) {
    const view *mask = &s->in[MASK], *offsets = &s->in[OFFSETS];
    int64_t position[MAX_SPATIAL], span = window_tap_count(g);
    window_position(g, pixel % window_output_count(g), position);
    c->count = 1;
    c->pixels[0] = pixel / window_output_count(g);
    c->weights[0] = mask->type != SPRAT_NONE ? element_f64(mask->type, mask->data, moved) : 1;
    for (int i = 0; i < g->rank; i++) {
        const window_axis *a = &g->axes[i];
        span /= a->size;
        double offset = element_f64(offsets->type, offsets->data, moved * g->rank + i);
        split_corners(c, (double)window_input_at(a, position[i], moved / span % a->size) + offset,
                      a->input);
    }
}

static void interpolate(const step *s, const corners *c, interval channels, int64_t to,
                        int64_t taps) {
    const view *x = &s->in[X];
    for (int64_t channel = channels.begin; channel < channels.end; channel++) {
        double sum = 0;
        for (int i = 0; i < c->count; i++) {
            sum +=
                c->weights[i] * conv_item(x->type, x->data, c->pixels[i] * x->shape[1] + channel);
        }
        conv_set_item(x->type, s->out[0].data, to + channel * taps, sum);
    }
}

static void sample_pixels(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const deform_sample_attrs *a = s->attrs;
    window_geometry g = window_resolve(&a->window, &s->in[X], &s->in[WEIGHTS], &s->out[0]);
    int64_t taps = window_tap_count(&g), channels = s->in[X].shape[1];
    for (int64_t pixel = begin; pixel < end; pixel++) {
        for (int64_t i = 0; i < a->offset_groups * taps; i++) {
            int64_t group = i / taps, width = channels / a->offset_groups;
            corners c;
            find_corners(s, &g, pixel, pixel * a->offset_groups * taps + i, &c);
            interpolate(s, &c, (interval){.begin = group * width, .end = (group + 1) * width},
                        pixel * channels * taps + i % taps, taps);
        }
    }
}

static status run(const step *s, const run_context *c) {
    int64_t channels = s->out[0].shape[1];
    pool_long_ranges(c->pool, view_count(&s->out[0]) / channels, 32 * channels, sample_pixels,
                     (void *)s);
    return SPRAT_OK;
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)c;
    (void)output;
    return input != WEIGHTS && axis == 0 ? 0 : AXIS_NONE;
}

const op op_deform_sample = {
    .name = "deform_sample",
    .min_inputs = 3,
    .max_inputs = 4,
    .outputs = 1,
    .attrs_size = sizeof(deform_sample_attrs),
    .fields = (const field[]){WINDOW_FIELDS(deform_sample_attrs),
                              FIELD(deform_sample_attrs, offset_groups),
                              {0}},
    .infer = infer,
    .arrange = arrange,
    .run = run,
    .map_axis = map_axis,
};
