#include "ops/nn/sampling.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/watch.h"
#include "ops/index/indices.h"

enum { INPUT_X, INPUT_REGIONS, INPUT_IMAGES };
enum { MAX_SAMPLES = 256 };

static const char *const kind_names[] = {"align_mean", "align_max", "pixel_max", NULL};

static bool may_have_rank(const fact *f, int rank) {
    return f->rank == RANK_UNKNOWN || f->rank == rank;
}

static status roi_pool_infer(inference *c) {
    const roi_pool_attrs *attrs = c->attrs;
    const fact *x = c->in[INPUT_X];
    const fact *regions = c->in[INPUT_REGIONS];
    const fact *images = c->in[INPUT_IMAGES];
    if ((x->type != SPRAT_F32 && x->type != SPRAT_F64) || regions->type != x->type) {
        return fail(SPRAT_ERROR_MODEL, "the images and the regions must be floats of one type");
    }
    TRY(indices_check_type(images));
    if (attrs->height < 1 || attrs->width < 1 || attrs->samples < 0) {
        return fail(SPRAT_ERROR_MODEL, "the output's sides must be above zero, and the sampling "
                                       "ratio not below it");
    }
    if (attrs->samples > MAX_SAMPLES) {
        return fail(SPRAT_ERROR_LIMIT, "the sampling ratio is above %d", MAX_SAMPLES);
    }
    if (!may_have_rank(x, 4) || !may_have_rank(regions, 2) || !may_have_rank(images, 1) ||
        dim_differ(fact_dim(regions, 1), dim_of(4)) ||
        dim_differ(fact_dim(regions, 0), fact_dim(images, 0))) {
        return fail(SPRAT_ERROR_SHAPE, "it needs images of rank 4, and for each region four "
                                       "coordinates and a batch index");
    }
    fact *y = &c->out[0];
    TRY(fact_set_rank(y, 4));
    y->shape[0] = fact_dim(regions, 0);
    y->shape[1] = fact_dim(x, 1);
    y->shape[2] = dim_of(attrs->height);
    y->shape[3] = dim_of(attrs->width);
    return SPRAT_OK;
}

static void roi_pool_arrange(step *s) {
    static const int channels_last[] = {0, 2, 3, 1};
    view_set_order(&s->in[INPUT_X], channels_last);
    view_set_order(&s->in[INPUT_REGIONS], NULL);
    view_set_order(&s->in[INPUT_IMAGES], NULL);
    view_set_order(&s->out[0], channels_last);
}

/* One side of one bin of a region. */
typedef struct bin_side {
    int64_t pixels;     /* of the image */
    double start, step; /* sample i lies at start + (i + 0.5) * step */
    double samples;
    int64_t begin, end; /* the samples that may touch the image; for ROI_PIXEL_MAX, the pixels */
} bin_side;

static double in_type(dtype type, double x) {
    return type == SPRAT_F32 ? (float)x : x;
}

static double region_edge(const step *s, int64_t region, int edge_index) {
    const view *regions = &s->in[INPUT_REGIONS];
    double edge = element_f64(regions->type, regions->data, region * 4 + edge_index);
    return in_type(regions->type, edge * ((const roi_pool_attrs *)s->attrs)->scale);
}

static int64_t clamp_whole(double x, double limit) {
    return (int64_t)fmin(fmax(x, 0), limit);
}

/* `axis` is 0 across and 1 down. Sizes are rounded as in the data's type, since they get rounded
 * up. */
static bin_side side_of(const step *s, int64_t region, int axis, int64_t bin) {
    const roi_pool_attrs *attrs = s->attrs;
    dtype type = s->out[0].type;
    double bins = (double)s->out[0].shape[3 - axis];
    double low = region_edge(s, region, axis);
    double high = region_edge(s, region, axis + 2);
    bin_side side = {.pixels = s->in[INPUT_X].shape[3 - axis]};
    double pixels = (double)side.pixels;
    if (attrs->kind == ROI_PIXEL_MAX) {
        double size = in_type(type, fmax(round(high) - round(low) + 1, 1) / bins);
        side.begin = clamp_whole(round(low) + floor(in_type(type, (double)bin * size)), pixels);
        side.end = clamp_whole(round(low) + ceil(in_type(type, (double)(bin + 1) * size)), pixels);
        return side;
    }
    double length = in_type(type, high - low);
    double size = (attrs->half_pixel ? length : fmax(length, 1)) / bins;
    side.samples = attrs->samples ? (double)attrs->samples : fmax(ceil(in_type(type, size)), 0);
    side.start = low - (attrs->half_pixel ? 0.5 : 0) + (double)bin * size;
    side.step = size / side.samples;
    side.end = attrs->samples;
    if (!attrs->samples && side.samples > 0) {
        /* A region far larger than the image must not cost more than the image. */
        side.begin = clamp_whole((-1 - side.start) / side.step - 1, side.samples);
        side.end = clamp_whole((pixels - side.start) / side.step + 1, side.samples);
    }
    return side;
}

typedef struct neighbours {
    int64_t pixels[2];
    double weights[2];
} neighbours;

/* False if the sample is over a pixel away from the image, where it counts as zero. */
static bool find_neighbours(const bin_side *side, int64_t sample, neighbours *found) {
    double x = side->start + ((double)sample + 0.5) * side->step;
    if (x < -1 || x > (double)side->pixels || side->pixels == 0) {
        return false;
    }
    int64_t low = min_i64((int64_t)x, side->pixels - 1);
    low = max_i64(low, 0);
    int64_t high = min_i64(low + 1, side->pixels - 1);
    double fraction = high == low || x < 0 ? 0 : x - (double)low;
    *found = (neighbours){{low, high}, {1 - fraction, fraction}};
    return true;
}

enum { FEW_CHANNELS = 4 }; /* too few to repay a call of a kernel */

/* The channels of one output pixel, and the image that they come from. */
typedef struct bin {
    dtype type;
    int64_t channels, width;
    const void *image;
    void *result;
    bool started; /* whether a maximum holds a value yet */
} bin;

static inline double load(dtype type, const void *data, int64_t i) {
    return type == SPRAT_F32 ? ((const float *)data)[i] : ((const double *)data)[i];
}

static inline void store(dtype type, void *data, int64_t i, double x) {
    if (type == SPRAT_F32) {
        ((float *)data)[i] = (float)x;
    } else {
        ((double *)data)[i] = x;
    }
}

static void take_pixel(bin *b, int64_t y, int64_t x, double weight, bool maximum) {
    int64_t first = (y * b->width + x) * b->channels;
    if (b->type == SPRAT_F32 && maximum && b->started) {
        const float *from = (const float *)b->image + first;
        float *to = b->result;
        for (int64_t c = 0; c < b->channels; c++) {
            float given = (float)(weight * from[c]);
            to[c] = given > to[c] ? given : to[c];
        }
        return;
    }
    for (int64_t c = 0; c < b->channels; c++) {
        double old = load(b->type, b->result, c);
        double given = weight * load(b->type, b->image, first + c);
        store(b->type, b->result, c,
              !maximum                     ? old + given
              : !b->started || given > old ? given
                                           : old);
    }
    b->started = true;
}

static void take_sample(bin *b, const neighbours *y, const neighbours *x, double share,
                        bool maximum) {
    if (maximum || b->type != SPRAT_F32) {
        for (int k = 0; k < 4; k++) {
            take_pixel(b, y->pixels[k / 2], x->pixels[k % 2],
                       share * y->weights[k / 2] * x->weights[k % 2], maximum);
        }
        return;
    }
    const float *corners[4];
    float weights[4];
    for (int k = 0; k < 4; k++) {
        corners[k] = (const float *)b->image +
                     (y->pixels[k / 2] * b->width + x->pixels[k % 2]) * b->channels;
        weights[k] = (float)(share * y->weights[k / 2] * x->weights[k % 2]);
    }
    if (b->channels <= FEW_CHANNELS) {
        for (int64_t c = 0; c < b->channels; c++) {
            ((float *)b->result)[c] += (weights[0] * corners[0][c] + weights[1] * corners[1][c]) +
                                       (weights[2] * corners[2][c] + weights[3] * corners[3][c]);
        }
        return;
    }
    KERNELS(sampling_kernels)->add_corners(b->result, corners, weights, b->channels);
}

static void pool_samples(bin *b, const bin_side *down, const bin_side *across, bool maximum) {
    double samples = down->samples * across->samples;
    double taken = 0;
    for (int64_t i = down->begin; i < down->end; i++) {
        neighbours y;
        neighbours x;
        bool inside = find_neighbours(down, i, &y);
        for (int64_t j = across->begin; inside && j < across->end; j++) {
            if (find_neighbours(across, j, &x)) {
                take_sample(b, &y, &x, maximum ? 1 : 1 / samples, maximum);
                taken++;
            }
        }
    }
    for (int64_t c = 0; maximum && taken < samples && c < b->channels; c++) {
        store(b->type, b->result, c, fmax(load(b->type, b->result, c), 0));
    }
}

static void pool_pixels(bin *b, const bin_side *down, const bin_side *across) {
    for (int64_t y = down->begin; y < down->end; y++) {
        for (int64_t x = across->begin; x < across->end; x++) {
            take_pixel(b, y, x, 1, true);
        }
    }
}

/* The items are the rows of bins of each region. */
static void pool_rows(void *context, int64_t begin, int64_t end, int worker) {
    enum { KEPT_SIDES = 32 };
    (void)worker;
    const step *s = context;
    const roi_pool_attrs *attrs = s->attrs;
    const view *x = &s->in[INPUT_X];
    const view *images = &s->in[INPUT_IMAGES];
    size_t pixel_bytes = (size_t)x->shape[1] * dtype_size(x->type);
    bin_side kept[KEPT_SIDES]; /* the rows of a region share them */
    for (int64_t row = begin; row < end; row++) {
        bool is_new = row == begin || row % attrs->height == 0;
        int64_t region = row / attrs->height;
        int64_t pixels_before =
            element_i64(images->type, images->data, region) * view_span(x, 2, 4);
        bin_side down = side_of(s, region, 1, row % attrs->height);
        for (int64_t column = 0; column < attrs->width; column++) {
            bin_side *across = &kept[column % KEPT_SIDES];
            if (is_new || attrs->width > KEPT_SIDES) {
                *across = side_of(s, region, 0, column);
            }
            bin b = {.type = x->type,
                     .channels = x->shape[1],
                     .width = x->shape[3],
                     .image = (const char *)x->data + (size_t)pixels_before * pixel_bytes,
                     .result = (char *)s->out[0].data +
                               (size_t)(row * attrs->width + column) * pixel_bytes};
            double taps = (double)(down.end - down.begin) * (double)(across->end - across->begin);
            double work = fabs(taps) * (double)(b.channels + 16);
            if (watch_stops((int64_t)(work < 1e18 ? work : 1e18))) {
                return;
            }
            memset(b.result, 0, pixel_bytes);
            if (attrs->kind == ROI_PIXEL_MAX) {
                pool_pixels(&b, &down, across);
            } else {
                pool_samples(&b, &down, across, attrs->kind == ROI_ALIGN_MAX);
            }
        }
    }
}

static status check_region(const step *s, int64_t region) {
    int64_t image = element_i64(s->in[INPUT_IMAGES].type, s->in[INPUT_IMAGES].data, region);
    if (image < 0 || image >= s->in[INPUT_X].shape[0]) {
        return fail(SPRAT_ERROR_SHAPE, "batch index %" PRId64 " is out of range", image);
    }
    for (int i = 0; i < 4; i++) {
        double edge = region_edge(s, region, i);
        if (isnan(edge) || fabs(edge) > (double)MAX_ELEMENTS) {
            return fail(SPRAT_ERROR_SHAPE, "region %" PRId64 " has an edge at %g", region, edge);
        }
    }
    return SPRAT_OK;
}

static status roi_pool_run(const step *s, const run_context *c) {
    const int64_t *shape = s->out[0].shape;
    for (int64_t region = 0; region < shape[0]; region++) {
        TRY(check_region(s, region));
    }
    pool_long_ranges(c->pool, shape[0] * shape[2], shape[3] * (shape[1] + 16) * 16, pool_rows,
                     (void *)s);
    return SPRAT_OK;
}

static int roi_pool_map_axis(const inference *c, int input, int axis, int output) {
    (void)c;
    (void)output;
    return axis == (input == INPUT_X ? 1 : 0) ? axis : AXIS_NONE;
}

const op op_roi_pool = {
    .name = "roi_pool",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(roi_pool_attrs),
    .fields =
        (const field[]){
            ENUM_FIELD(roi_pool_attrs, kind, kind_names),
            FIELD(roi_pool_attrs, height),
            FIELD(roi_pool_attrs, width),
            FIELD(roi_pool_attrs, samples),
            FIELD(roi_pool_attrs, scale),
            FIELD(roi_pool_attrs, half_pixel),
            {0},
        },
    .infer = roi_pool_infer,
    .arrange = roi_pool_arrange,
    .run = roi_pool_run,
    .map_axis = roi_pool_map_axis,
};
