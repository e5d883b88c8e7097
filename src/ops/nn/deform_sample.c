#include "ops/nn/deform_sample.h"

#include <math.h>
#include <string.h>

#include "kernels/cast.h"
#include "kernels/sampling.h"
#include "ops/math/along.h"
#include "ops/math/arithmetic.h"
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
    int64_t below = isnan(place) ? 0 : (int64_t)place - (place < 0);
    double above_weight = place - (double)below;
    int64_t first = max_i64(below, 0), width = min_i64(below + 1, size - 1) - first + 1;
    for (int64_t i = c->count - 1; i >= 0; i--) {
        for (int64_t at = first + width - 1; at >= first; at--) {
            c->pixels[i * width + at - first] = c->pixels[i] * size + at;
            c->weights[i * width + at - first] =
                c->weights[i] * (at == below ? 1 - above_weight : above_weight);
        }
    }
    c->count *= (int)width;
}

/* One tap of one output. */
typedef struct tap_place {
    int64_t image, position[MAX_SPATIAL], tap[MAX_SPATIAL];
    int64_t moved; /* its number among the taps of all outputs and offset groups */
} tap_place;

static void find_corners(const step *s, const window_geometry *g, const tap_place *t, corners *c) {
    const view *mask = &s->in[MASK], *offsets = &s->in[OFFSETS];
    c->count = 1;
    c->pixels[0] = t->image;
    c->weights[0] = mask->type != SPRAT_NONE ? element_f64(mask->type, mask->data, t->moved) : 1;
    for (int i = 0; i < g->rank; i++) {
        const window_axis *a = &g->axes[i];
        double offset = element_f64(offsets->type, offsets->data, t->moved * g->rank + i);
        split_corners(c, (double)window_input_at(a, t->position[i], t->tap[i]) + offset, a->input);
    }
}

static void interpolate(const view *x, const corners *c, interval channels, void *pixel) {
    int64_t width = channels.end - channels.begin;
    if (x->type == SPRAT_F32 && c->count == 4) {
        const float *pixels[4];
        float weights[4], *to = (float *)pixel + channels.begin;
        for (int i = 0; i < 4; i++) {
            pixels[i] = (const float *)x->data + c->pixels[i] * x->shape[1] + channels.begin;
            weights[i] = (float)c->weights[i];
        }
        KERNELS(sampling_kernels)->add_corners(to, pixels, weights, width);
        return;
    }
    for (int i = 0; i < c->count; i++) {
        int64_t weight;
        cast_row(x->type, &weight, SPRAT_F64, &c->weights[i], 1);
        void *to = element_at(x->type, pixel, channels.begin);
        operand terms[] = {
            {&weight, true},
            {.data = element_at(x->type, x->data, c->pixels[i] * x->shape[1] + channels.begin)},
            {.data = to}};
        KERNELS(binary_kernels)->multiply_add(x->type, to, terms, width);
    }
}

/* Each worker samples a window tap by tap, and then puts the taps innermost. */
static size_t window_bytes(const step *s) {
    return (size_t)round_up(s->out[0].shape[1] * (int64_t)dtype_size(s->out[0].type), CACHE_LINE);
}

static status prepare(step *s, arena *plan) {
    (void)plan;
    s->scratch_bytes = window_bytes(s) * (size_t)s->threads;
    return SPRAT_OK;
}

static void sample_pixels(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    const deform_sample_attrs *a = s->attrs;
    const view *x = &s->in[X];
    window_geometry g = window_resolve(&a->window, x, &s->in[WEIGHTS], &s->out[0]);
    int64_t taps = window_tap_count(&g), channels = x->shape[1],
            width = channels / a->offset_groups;
    char *sampled = (char *)s->scratch + (size_t)worker * window_bytes(s);
    for (int64_t pixel = begin; pixel < end; pixel++) {
        tap_place t = {.image = pixel / window_output_count(&g),
                       .moved = pixel * a->offset_groups * taps};
        window_position(&g, pixel % window_output_count(&g), t.position);
        memset(sampled, 0, window_bytes(s));
        for (int64_t first = 0; first < channels; first += width) {
            for (int64_t tap = 0; tap < taps; tap++, t.moved++) {
                corners c;
                find_corners(s, &g, &t, &c);
                interpolate(x, &c, (interval){first, first + width},
                            element_at(x->type, sampled, tap * channels));
                for (int i = g.rank - 1; i >= 0 && ++t.tap[i] == g.axes[i].size; i--) {
                    t.tap[i] = 0;
                }
            }
        }
        transpose_dense(dtype_size(x->type),
                        element_at(x->type, s->out[0].data, pixel * channels * taps), sampled, taps,
                        channels);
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
    .prepare = prepare,
    .run = run,
    .map_axis = map_axis,
};
