#include "ops/nn/sampling.h"

#include <math.h>
#include <string.h>

#include "ops/index/indices.h"

enum { MAX_TAPS = 4096, MAX_SIDE = 1 << 24 };

const char *const edge_mode_names[] = {"zeros", "border", "reflection", NULL};

static int taps_per_axis(const grid_sample_attrs *attrs) {
    return attrs->mode == RESIZE_CUBIC ? 4 : attrs->mode == RESIZE_LINEAR ? 2 : 1;
}

static int tap_count(const grid_sample_attrs *attrs, int rank) {
    int count = 1;
    for (int axis = 2; axis < rank; axis++) {
        count *= taps_per_axis(attrs);
    }
    return count;
}

/* The border repeats, so a point whose taps all lie beyond it has the border's value. */
static float margin_of(const grid_sample_attrs *attrs) {
    return attrs->edge != EDGE_BORDER ? INFINITY : attrs->mode == RESIZE_CUBIC ? 1 : 0;
}

static bool is_real(dtype type) {
    return type == SPRAT_F32 || type == SPRAT_F64;
}

static status grid_sample_infer(inference *c) {
    const grid_sample_attrs *attrs = c->attrs;
    const fact *x = c->in[0];
    const fact *grid = c->in[1];
    if (!is_real(grid->type) || (attrs->mode != RESIZE_NEAREST && !is_real(x->type))) {
        return fail(SPRAT_ERROR_UNSUPPORTED, "the grid, and what is interpolated, must be floats");
    }
    if (x->type == SPRAT_F64 && grid->type != SPRAT_F64) {
        return fail(SPRAT_ERROR_MODEL, "the grid of a float64 input must be float64");
    }
    int rank = x->rank != RANK_UNKNOWN ? x->rank : grid->rank;
    if (rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    if (rank < 3 || (grid->rank != RANK_UNKNOWN && grid->rank != rank) ||
        dim_differ(fact_dim(grid, -1), dim_of(rank - 2)) ||
        dim_differ(fact_dim(grid, 0), fact_dim(x, 0))) {
        return fail(SPRAT_ERROR_SHAPE, "an input of [batch, channels] and n more axes needs a grid "
                                       "of [batch], n more axes and [n]");
    }
    dim pixels = x->rank == RANK_UNKNOWN ? dim_unknown() : fact_span(x, 2, rank);
    bool too_large = tap_count(attrs, rank) > MAX_TAPS || dim_less(dim_of(INT32_MAX), pixels);
    for (int axis = 2; axis < rank; axis++) {
        too_large |= dim_less(dim_of(MAX_SIDE), fact_dim(x, axis));
    }
    if (too_large) {
        return fail(SPRAT_ERROR_LIMIT,
                    "an image is limited to 2^31 pixels and 2^24 a side, and a point to %d taps",
                    MAX_TAPS);
    }
    fact *y = &c->out[0];
    TRY(fact_set_rank(y, rank));
    for (int axis = 0; axis < rank; axis++) {
        y->shape[axis] = axis < 2 ? fact_dim(x, axis) : fact_dim(grid, axis - 1);
    }
    if (dim_is(pixels, 0) && dim_less(dim_of(0), fact_count(y))) {
        return fail(SPRAT_ERROR_SHAPE, "an empty image cannot be sampled");
    }
    return SPRAT_OK;
}

/* With its channels last an image is sampled a vector at a time, which repays a copy unless the
 * points are far fewer than the pixels. */
static void grid_sample_arrange(step *s) {
    view *x = &s->in[0];
    view *grid = &s->in[1];
    int last = x->rank - 1;
    int channels_last[MAX_RANK];
    int coordinates_first[MAX_RANK];
    for (int i = 0; i <= last; i++) {
        channels_last[i] = i == 0 ? 0 : i == last ? 1 : i + 1;
        coordinates_first[i] = i == 0 ? 0 : i == 1 ? last : i - 1;
    }
    bool sparse = view_count(&s->out[0]) * tap_count(s->attrs, x->rank) * 4 < view_count(x);
    if (!view_is_dense(x) || (x->type == SPRAT_F32 && !sparse && x->shape[1] > 1)) {
        view_set_order(x, channels_last);
        view_set_order(&s->out[0], channels_last);
    }
    view_set_order(grid, view_has_order(grid, coordinates_first) ? coordinates_first : NULL);
}

typedef struct grid_params {
    int64_t channels, pixels, points, batches_per_image;
    int tap_count;
    bool channels_last;
    int64_t point_stride, coordinate_stride; /* of the grid */
} grid_params;

static status grid_sample_prepare(step *s, arena *plan) {
    grid_params *p = s->params = arena_new(plan, grid_params, 1);
    if (!p) {
        return fail_memory();
    }
    const view *x = &s->in[0];
    const view *y = &s->out[0];
    p->channels = x->shape[1];
    p->pixels = view_span(x, 2, x->rank);
    p->points = view_span(y, 2, y->rank);
    p->batches_per_image = ceil_div(p->points, SAMPLE_BATCH);
    p->tap_count = tap_count(s->attrs, x->rank);
    p->channels_last = p->channels > 1 && x->strides[1] == 1 && y->strides[1] == 1;
    bool interleaved = view_is_dense(&s->in[1]);
    p->point_stride = interleaved ? x->rank - 2 : 1;
    p->coordinate_stride = interleaved ? 1 : p->points;
    s->scratch_bytes = (size_t)s->threads * (size_t)p->tap_count * sizeof(sample_tap);
    return SPRAT_OK;
}

/* Some points of one image. */
typedef struct batch {
    int64_t count;
    sample_tap *taps;
    /* For an f64 grid: how far each point lies past its whole coordinate, on each axis. */
    double fractions[MAX_RANK][SAMPLE_BATCH];
} batch;

/* Splits the coordinates of an f64 grid, so that the f32 kernel can find their pixels. */
static void split_coordinates(const double *grid, int64_t stride, int64_t count,
                              const sampled_axis *axis, float *wholes, double *fractions) {
    double last = axis->size - 1;
    double margin = axis->margin;
    for (int64_t i = 0; i < SAMPLE_BATCH; i++) {
        double given = i < count ? grid[i * stride] : 0;
        double x =
            axis->align_corners ? (given + 1) * last / 2 : ((given + 1) * axis->size - 1) / 2;
        x = x < -margin ? 0 : x > last + margin ? last : x;
        double whole = axis->taps == 1 ? rint(x) : floor(x);
        wholes[i] = (float)whole;
        fractions[i] = x - whole;
    }
}

static void find_taps(const step *s, int64_t image, int64_t first, batch *b) {
    const sampling_kernels *kernels = KERNELS(sampling_kernels);
    const grid_sample_attrs *attrs = s->attrs;
    const grid_params *p = s->params;
    const view *grid = &s->in[1];
    int found = 0;
    for (int i = 2; i < grid->rank; i++) {
        sampled_axis axis = {.size = (int32_t)s->in[0].shape[i],
                             .taps = taps_per_axis(attrs),
                             .edge = attrs->edge,
                             .align_corners = attrs->align_corners,
                             .margin = margin_of(attrs)};
        /* A point lists its coordinates from the innermost axis outwards. */
        int64_t offset = image * p->points * (grid->rank - 2) + first * p->point_stride +
                         (grid->rank - 1 - i) * p->coordinate_stride;
        float coordinates[SAMPLE_BATCH];
        if (grid->type == SPRAT_F32) {
            kernels->scale_grid(coordinates, (const float *)grid->data + offset, p->point_stride,
                                b->count, &axis);
        } else {
            split_coordinates((const double *)grid->data + offset, p->point_stride, b->count, &axis,
                              coordinates, b->fractions[i]);
            axis.margin = INFINITY; /* it has been applied, to the coordinates as they were */
        }
        kernels->add_axis(b->taps, found, &axis, coordinates);
        found = found ? found * axis.taps : axis.taps;
    }
}

static double precise_weight(const step *s, const batch *b, int tap, int64_t point) {
    int taps = taps_per_axis(s->attrs);
    double weight = 1;
    for (int axis = s->in[0].rank - 1; axis >= 2; axis--, tap /= taps) {
        double distance = fabs(b->fractions[axis][point] - (tap % taps - (taps == 4)));
        weight *= taps == 4 ? cubic_weight(distance, GRID_CUBIC_A) : 1 - distance;
    }
    return weight;
}

/* One channel of one point: nearest in any type, or else with an f64 grid. Pixels lie `stride`
 * elements apart. */
static void sample_element(const step *s, const batch *b, char *to, const char *from,
                           int64_t stride, int64_t point) {
    dtype type = s->out[0].type;
    int count = ((const grid_params *)s->params)->tap_count;
    if (count == 1) {
        int64_t size = (int64_t)dtype_size(type);
        int32_t pixel = b->taps->pixels[point];
        memcpy(to, pixel == PIXEL_OUTSIDE ? zero_element(type) : from + pixel * stride * size,
               (size_t)size);
        return;
    }
    double sum = 0;
    for (int t = 0; t < count; t++) {
        int64_t pixel = b->taps[t].pixels[point];
        if (pixel != PIXEL_OUTSIDE) {
            sum += precise_weight(s, b, t, point) * element_f64(type, from, pixel * stride);
        }
    }
    if (type == SPRAT_F32) {
        *(float *)to = (float)sum;
    } else {
        *(double *)to = sum;
    }
}

static void sample_batch(const step *s, int64_t image, int64_t first, batch *b) {
    const sampling_kernels *kernels = KERNELS(sampling_kernels);
    const grid_params *p = s->params;
    b->count = min_i64(SAMPLE_BATCH, p->points - first);
    find_taps(s, image, first, b);
    int64_t size = (int64_t)dtype_size(s->out[0].type);
    int64_t stride = p->channels_last ? p->channels : 1;
    const char *from = (const char *)s->in[0].data + image * p->channels * p->pixels * size;
    char *to = (char *)s->out[0].data + (image * p->channels * p->points + first * stride) * size;
    bool floats = s->in[0].type == SPRAT_F32 && s->in[1].type == SPRAT_F32;
    if (floats && p->channels_last) {
        kernels->sample_pixels((float *)to, (const float *)from, p->channels, b->taps, p->tap_count,
                               b->count);
        return;
    }
    for (int64_t channel = 0; channel < p->channels; channel++) {
        if (floats) {
            kernels->sample_plane((float *)to, (const float *)from, b->taps, p->tap_count,
                                  b->count);
        }
        for (int64_t i = 0; !floats && i < b->count; i++) {
            sample_element(s, b, to + i * stride * size, from, stride, i);
        }
        from += (p->channels_last ? 1 : p->pixels) * size;
        to += (p->channels_last ? 1 : p->points) * size;
    }
}

static void sample_batches(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    const grid_params *p = s->params;
    batch b;
    b.taps = (sample_tap *)s->scratch + (int64_t)worker * p->tap_count;
    for (int64_t i = begin; i < end; i++) {
        sample_batch(s, i / p->batches_per_image, i % p->batches_per_image * SAMPLE_BATCH, &b);
    }
}

static status grid_sample_run(const step *s, const run_context *c) {
    const grid_params *p = s->params;
    pool_long_ranges(c->pool, s->out[0].shape[0] * p->batches_per_image,
                     (p->channels + 16) * SAMPLE_BATCH * p->tap_count, sample_batches, (void *)s);
    return SPRAT_OK;
}

static void grid_sample_cost(const inference *c, cost *total) {
    total->multiply_adds =
        dim_mul(fact_count(&c->out[0]), dim_of(tap_count(c->attrs, c->out[0].rank)));
}

static int grid_sample_map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    if (input == 0) {
        return axis < 2 ? axis : AXIS_NONE;
    }
    return axis == 0 ? 0 : axis < c->in[1]->rank - 1 ? axis + 1 : AXIS_NONE;
}

const op op_grid_sample = {
    .name = "grid_sample",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(grid_sample_attrs),
    .fields =
        (const field[]){
            ENUM_FIELD(grid_sample_attrs, mode, resize_mode_names),
            ENUM_FIELD(grid_sample_attrs, edge, edge_mode_names),
            FIELD(grid_sample_attrs, align_corners),
            {0},
        },
    .infer = grid_sample_infer,
    .arrange = grid_sample_arrange,
    .prepare = grid_sample_prepare,
    .run = grid_sample_run,
    .cost = grid_sample_cost,
    .map_axis = grid_sample_map_axis,
};
