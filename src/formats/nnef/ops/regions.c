/* Regions of interest. */
#include <math.h>

#include "formats/nnef/ops/sliding.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"

typedef enum resampling { SYMMETRIC, ASYMMETRIC, ALIGNED } resampling;

/* The two pixels around each sample along one axis. These broadcast to [regions, samples...]. */
typedef struct neighbours {
    value *size, *low, *high;
    value *share; /* of the high one, with one more axis for the channels */
} neighbours;

/* [regions, count], from bounds of [regions, 1]. */
static value *sample_places(builder *b, value *start, value *end, int64_t count, resampling how) {
    value *steps = emit_range(b, emit_i64(b, 0), emit_i64(b, count), emit_i64(b, 1));
    steps = emit_cast(b, steps, start->fact.type);
    value *span = emit_binary(b, BINARY_SUB, end, start);
    if (how == SYMMETRIC) {
        steps = emit_binary_scalar(b, BINARY_ADD, steps, 0.5);
        start = emit_binary_scalar(b, BINARY_SUB, start, 0.5);
    } else if (how == ALIGNED) {
        span = emit_binary_scalar(b, BINARY_SUB, span, 1);
        count = max_i64(count - 1, 1);
    }
    steps = emit_binary_scalar(b, BINARY_DIV, steps, (double)count);
    return emit_binary(b, BINARY_ADD, start, emit_binary(b, BINARY_MUL, span, steps));
}

static value *clamp_to(builder *b, value *x, value *last) {
    return emit_binary_scalar(b, BINARY_MAX, emit_binary(b, BINARY_MIN, x, last), 0);
}

static neighbours neighbours_of(builder *b, value *places, value *size) {
    dtype type = places->fact.type;
    value *last = emit_binary_scalar(b, BINARY_SUB, size, 1);
    places = clamp_to(b, places, emit_cast(b, last, type));
    value *low = clamp_to(b, emit_cast(b, places, SPRAT_I64), last); /* again, for a NaN */
    value *high = emit_binary(b, BINARY_MIN, emit_binary_scalar(b, BINARY_ADD, low, 1), last);
    value *share = emit_binary(b, BINARY_SUB, places, emit_cast(b, low, type));
    return (neighbours){
        .size = size, .low = low, .high = high, .share = emit_unsqueeze(b, share, -1)};
}

/* `pixels` has a row of channels for each pixel, and `row` counts along the axes before these. */
static value *interpolate(builder *b, value *pixels, value *row, const neighbours *axes,
                          int count) {
    if (count == 0) {
        return emit_gather(b, pixels, row, 0);
    }
    row = emit_binary(b, BINARY_MUL, row, axes->size);
    value *low =
        interpolate(b, pixels, emit_binary(b, BINARY_ADD, row, axes->low), axes + 1, count - 1);
    value *high =
        interpolate(b, pixels, emit_binary(b, BINARY_ADD, row, axes->high), axes + 1, count - 1);
    value *rest = emit_binary(b, BINARY_SUB, emit_scalar(b, low->fact.type, 1), axes->share);
    return emit_binary(b, BINARY_ADD, emit_binary(b, BINARY_MUL, low, rest),
                       emit_binary(b, BINARY_MUL, high, axes->share));
}

/* The image of each region, as [regions, 1, ...]. One that is out of range fails the run. */
static value *images_of(call *c, value *x, value *rois, int spatial) {
    builder *b = c->b;
    value *images = typed_argument(c, "batch_index", SPRAT_I64);
    images = emit_reshape(b, images, emit_size_of_axis(b, rois, 0));
    images = emit_gather(b, emit_positions(b, x, 0), images, 0);
    for (int axis = 0; axis < spatial; axis++) {
        images = emit_unsqueeze(b, images, -1);
    }
    return images;
}

typedef struct regions {
    value *x, *rois;
    integers sizes; /* of the output, for each spatial axis */
} regions;

/* False fails the call. */
static bool read_regions(call *c, regions *g) {
    g->x = emit_widen(c->b, tensor_argument(c, "input"));
    g->rois = typed_argument(c, "rois", g->x->fact.type);
    g->sizes = integers_argument(c, "output_size");
    int spatial = rank_of(c, g->x) - 2;
    if (spatial < 1 || spatial > MAX_SPATIAL || !dtype_is_float(g->x->fact.type)) {
        refuse_argument(c, "input", "of floats, with a batch, channels and spatial axes");
    } else if (rank_of(c, g->rois) != 2 || !dim_is(g->rois->fact.shape[1], 2 * (int64_t)spatial)) {
        refuse_argument(c, "rois", "a matrix with a start and an end for each spatial axis");
    }
    for (int axis = 0; axis < spatial && c->b->status == SPRAT_OK; axis++) {
        if (g->sizes.count != spatial || g->sizes.at[axis] < 1 ||
            g->sizes.at[axis] > WINDOW_LIMIT) {
            refuse_argument(c, "output_size", "one number from 1 to 2^30 for each spatial axis");
        }
    }
    return c->b->status == SPRAT_OK;
}

static value *column(builder *b, value *matrix, int index) {
    return emit_slice(b, matrix, 1, index, index + 1);
}

/* A row of channels for each pixel of each image. */
static value *pixels_of(builder *b, value *x) {
    value *rows = emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(-1)), emit_size_of_axis(b, x, 1)));
    return emit_reshape(b, emit_move_axis(b, x, 1, -1), rows);
}

static datum load_roi_resample(call *c) {
    static const char *const methods[] = {"symmetric", "asymmetric", "aligned", NULL};
    builder *b = c->b;
    resampling how = (resampling)choice_argument(c, "method", methods);
    regions g;
    if (!read_regions(c, &g)) {
        return datum_integer(0);
    }
    int spatial = g.sizes.count;
    neighbours axes[MAX_SPATIAL] = {0};
    for (int axis = 0; axis < spatial; axis++) {
        value *places = sample_places(b, column(b, g.rois, axis), column(b, g.rois, spatial + axis),
                                      g.sizes.at[axis], how);
        for (int other = 1; other < spatial; other++) {
            places = emit_unsqueeze(b, places, other <= axis ? 1 : -1);
        }
        axes[axis] = neighbours_of(b, places, emit_size_of_axis(b, g.x, axis + 2));
    }
    value *images = images_of(c, g.x, g.rois, spatial);
    value *samples = interpolate(b, pixels_of(b, g.x), images, axes, spatial);
    return give(c, emit_move_axis(b, samples, -1, 1));
}

/* The pixels of the cells along one axis. Both are [regions, cells, pixels of the longest]. */
typedef struct cells {
    value *places, *inside;
} cells;

static value *counting(builder *b, value *count) {
    return emit_range(b, emit_i64(b, 0), count, emit_i64(b, 1));
}

static cells cells_of(builder *b, value *start, value *end, int64_t count, value *size) {
    value *span = emit_binary_scalar(b, BINARY_MAX, emit_binary(b, BINARY_SUB, end, start), 0);
    value *stride = emit_binary_scalar(b, BINARY_DIV, span, (double)count);
    value *length = emit_binary_scalar(b, BINARY_ADD, span, (double)(count - 1));
    length = emit_binary_scalar(b, BINARY_DIV, length, (double)count);
    value *first = emit_binary(b, BINARY_MUL, stride, counting(b, emit_i64(b, count)));
    first = emit_binary(b, BINARY_ADD, start, first);
    value *limit = clamp_to(b, emit_binary(b, BINARY_ADD, first, length), size);
    first = clamp_to(b, first, size);
    value *longest = emit_reduce(b, REDUCE_MAX, emit_binary(b, BINARY_SUB, limit, first),
                                 emit_i64s(b, I64S(0, 1)), false);
    value *places = emit_binary(b, BINARY_ADD, emit_unsqueeze(b, first, -1),
                                counting(b, emit_binary_scalar(b, BINARY_MAX, longest, 1)));
    return (cells){clamp_to(b, places, emit_binary_scalar(b, BINARY_SUB, size, 1)),
                   emit_binary(b, BINARY_LESS, places, emit_unsqueeze(b, limit, -1))};
}

/* The nearest integers, kept small enough that no sum of them overflows. */
static value *whole_corners(builder *b, value *rois) {
    const double far = 0x1p40;
    value *corners = emit_binary_scalar(b, BINARY_ADD, emit_cast(b, rois, SPRAT_F64), 0.5);
    corners = emit_unary_with(b, UNARY_CLIP, corners, (float)-far, (float)far);
    corners = emit_cast(b, emit_unary(b, UNARY_FLOOR, corners), SPRAT_I64);
    corners = emit_binary_scalar(b, BINARY_MIN, corners, far); /* again, for a NaN */
    return emit_binary_scalar(b, BINARY_MAX, corners, -far);
}

/* Adds a cell and a pixel axis to `known`, and lays those of `along` over them. */
static value *join_axis(builder *b, binary_kind kind, value *known, value *along, int axis) {
    for (int i = 0; i < 2 * axis; i++) {
        along = emit_unsqueeze(b, along, 1);
    }
    return emit_binary(b, kind, emit_unsqueeze(b, emit_unsqueeze(b, known, -1), -1), along);
}

static datum load_roi_pool(call *c) {
    builder *b = c->b;
    regions g;
    if (!read_regions(c, &g)) {
        return datum_integer(0);
    }
    int spatial = g.sizes.count;
    value *corners = whole_corners(b, g.rois);
    value *rows = images_of(c, g.x, g.rois, 0);
    value *inside = NULL;
    int64_t pixel_axes[MAX_SPATIAL] = {0};
    for (int axis = 0; axis < spatial; axis++) {
        value *size = emit_size_of_axis(b, g.x, axis + 2);
        cells along = cells_of(b, column(b, corners, axis), column(b, corners, spatial + axis),
                               g.sizes.at[axis], size);
        rows = join_axis(b, BINARY_ADD, emit_binary(b, BINARY_MUL, rows, size), along.places, axis);
        inside = inside ? join_axis(b, BINARY_AND, inside, along.inside, axis) : along.inside;
        pixel_axes[axis] = 2 * axis + 2;
    }
    dtype type = g.x->fact.type;
    reduce_kind kind = (reduce_kind)c->row->kind;
    value *axes = emit_i64s(b, pixel_axes, spatial);
    inside = emit_unsqueeze(b, inside, -1);
    value *taken = emit_where(b, inside, emit_gather(b, pixels_of(b, g.x), rows, 0),
                              emit_scalar(b, type, kind == REDUCE_MAX ? -INFINITY : 0));
    value *y = emit_reduce(b, kind, taken, axes, false);
    value *count = emit_reduce(b, REDUCE_SUM, emit_cast(b, inside, type), axes, false);
    y = kind == REDUCE_SUM ? emit_binary(b, BINARY_DIV, y, count) : y;
    y = emit_where(b, emit_binary_scalar(b, BINARY_GREATER, count, 0), y, emit_scalar(b, type, 0));
    return give(c, emit_move_axis(b, y, -1, 1));
}

#define REGIONS "input, rois, batch_index, output_size"
#define ALIGN(kind)                                                                           \
    kind "_roi_align(" REGIONS ", sampling_rate, resize_method = 'symmetric') -> (y) {"       \
         "  size = [for i in range_of(output_size) yield output_size[i] * sampling_rate[i]];" \
         "  samples = roi_resample(input, rois, batch_index, size, resize_method);"           \
         "  y = " kind "_pool(samples, [1, 1] + sampling_rate, padding = [(0, 0)],"           \
         "                    stride = [1, 1] + sampling_rate); }"

const operation region_operations[] = {
    {"roi_resample(" REGIONS ", method = 'symmetric')", .load = load_roi_resample, .flags = WIDENS},
    {.definition = ALIGN("avg")},
    {.definition = ALIGN("max")},
    {"avg_roi_pool(" REGIONS ")", .load = load_roi_pool, .kind = REDUCE_SUM, .flags = WIDENS},
    {"max_roi_pool(" REGIONS ")", .load = load_roi_pool, .kind = REDUCE_MAX, .flags = WIDENS},
    {0},
};
