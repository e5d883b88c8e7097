/* Layer normalisation, which also serves the instance and group kinds.
 *
 * Rows with a row of scales, or with one scale each, are done one by one while they are in the
 * cache. Any other layout takes two passes: moments of fixed pieces, merged in f64, and then a
 * broadcasting loop. */
#include <math.h>

#include "kernels/norm_f64.h"
#include "ops/math/along.h"
#include "ops/math/broadcast.h"
#include "ops/nn/norm.h"

enum {
    ROW_PIECE = 4096,   /* elements of a row whose moments one task takes */
    COLUMN_PIECE = 128, /* likewise, rows of a matrix */
    COLUMN_TILE = 256,  /* and its columns */
};

static int first_axis(const void *attrs, int rank) {
    return axis_from_front(((const layer_norm_attrs *)attrs)->axis, rank);
}

static status check_parameter(const fact *x, const fact *parameter, const char *name) {
    if (!fact_is_present(parameter)) {
        return SPRAT_OK;
    }
    if (parameter->type != x->type) {
        return fail(SPRAT_ERROR_MODEL, "the %s must be %s, but is %s", name,
                    dtype_label(x->type).text, dtype_label(parameter->type).text);
    }
    bool fits = x->rank == RANK_UNKNOWN || parameter->rank <= x->rank;
    for (int back = 1; fits && back <= parameter->rank; back++) {
        dim size = fact_dim(parameter, -back);
        fits = !dim_differ(size, dim_of(1)) || !dim_differ(size, fact_dim(x, -back));
    }
    return fits ? SPRAT_OK
                : fail(SPRAT_ERROR_SHAPE, "the %s does not broadcast to the input", name);
}

static status infer_layer_norm(inference *c) {
    TRY(infer_floats_along(c, ((const layer_norm_attrs *)c->attrs)->axis));
    TRY(check_parameter(c->in[0], c->in[1], "scale"));
    return check_parameter(c->in[0], c->in[2], "bias");
}

static int map_layer_norm_axis(const inference *c, int input, int axis, int output) {
    int mapped = map_axis_broadcast(c, input, axis, output);
    return mapped < first_axis(c->attrs, c->in[0]->rank) ? mapped : AXIS_NONE;
}

/* ---- Planning ---- */

/* The input as it lies in memory. `length` and `group` are normalised: channels-last data in groups
 * of channels needs all four. */
typedef struct norm_layout {
    int64_t outer, length, kept, group;
} norm_layout;

typedef struct norm_plan {
    norm_layout layout;
    const broadcast_loop *loop; /* NULL: row by row */
    int64_t period, piece, pieces;
    /* The loop's scratch comes first. Then, as offsets: */
    size_t piece_means, piece_squares, means, factors;
} norm_plan;

/* False if normalised and other axes alternate more often than a layout can say. */
static bool find_layout(const view *x, int first, norm_layout *layout) {
    int order[MAX_RANK], part = 0;
    int64_t sizes[4] = {1, 1, 1, 1};
    view_order(x, order);
    for (int position = 0; position < x->rank; position++) {
        int axis = order[position];
        part += x->shape[axis] != 1 && (axis >= first) != (part % 2 == 1);
        if (part == (int)COUNT_OF(sizes)) {
            return false;
        }
        sizes[part] *= x->shape[axis];
    }
    *layout =
        (norm_layout){.outer = sizes[0], .length = sizes[1], .kept = sizes[2], .group = sizes[3]};
    return true;
}

static void arrange_layer_norm(step *s) {
    norm_layout layout;
    if (!find_layout(&s->in[0], first_axis(s->attrs, s->in[0].rank), &layout)) {
        view_set_order(&s->in[0], NULL);
    }
    arrange_like_input(s, 0);
}

/* Whether a scale or bias is absent, or is one row that lies as those of x do. */
static bool is_one_row(const view *parameter, const view *x, int first) {
    if (parameter->type == SPRAT_NONE) {
        return true;
    }
    int64_t strides[MAX_RANK];
    view_broadcast_strides(parameter, x->rank, x->shape, strides);
    for (int axis = 0; axis < x->rank; axis++) {
        if (x->shape[axis] != 1 && strides[axis] != (axis < first ? 0 : x->strides[axis])) {
            return false;
        }
    }
    return true;
}

/* Whether it is absent, or has an element for each row along the last axis that is kept. */
static bool is_one_for_each_row(const view *parameter, const view *x, int first) {
    int64_t strides[MAX_RANK];
    view_broadcast_strides(parameter, x->rank, x->shape, strides);
    for (int axis = 0; parameter->type != SPRAT_NONE && axis < x->rank; axis++) {
        if (x->shape[axis] != 1 && strides[axis] != (axis == first - 1)) {
            return false;
        }
    }
    return first > 0 && view_is_dense(x);
}

static size_t reserve(step *s, int64_t count) {
    size_t offset = s->scratch_bytes;
    s->scratch_bytes += (size_t)round_up(count * (int64_t)dtype_size(s->in[0].type), CACHE_LINE);
    return offset;
}

static status prepare_two_passes(step *s, norm_plan *p, arena *plan) {
    const view *x = &s->in[0];
    view operands[NORM_OPERANDS], statistic = *x, scalar = view_dense(x->type, 0, NULL, NULL);
    int order[MAX_RANK];
    view_order(x, order);
    for (int axis = first_axis(s->attrs, x->rank); axis < x->rank; axis++) {
        statistic.shape[axis] = 1;
    }
    view_set_order(&statistic, order);
    operands[NORM_X] = *x;
    operands[NORM_MEAN] = operands[NORM_FACTOR] = statistic;
    operands[NORM_SCALE] = s->in[1].type == SPRAT_NONE ? scalar : s->in[1];
    operands[NORM_BIAS] = s->in[2].type == SPRAT_NONE ? scalar : s->in[2];
    TRY(loop_prepare(operands, NORM_OPERANDS, &s->out[0], (loop_options){.takes_repeats = true},
                     s->threads, plan, &p->loop, &s->scratch_bytes));

    norm_layout l = p->layout;
    int64_t width = l.kept * l.group;
    p->piece = min_i64(l.length, width == 1 ? ROW_PIECE : COLUMN_PIECE);
    p->pieces = ceil_div(l.length, p->piece);
    p->piece_means = reserve(s, l.outer * p->pieces * width);
    p->piece_squares = reserve(s, l.outer * p->pieces * width);
    p->means = reserve(s, l.outer * l.kept);
    p->factors = reserve(s, l.outer * l.kept);
    return SPRAT_OK;
}

static status prepare_layer_norm(step *s, arena *plan) {
    norm_plan *p = s->params = arena_new(plan, norm_plan, 1);
    if (!p) {
        return fail_memory();
    }
    const view *x = &s->in[0];
    int first = first_axis(s->attrs, x->rank);
    find_layout(x, first, &p->layout);
    bool by_rows = is_one_row(&s->in[1], x, first) && is_one_row(&s->in[2], x, first);
    if (!by_rows && is_one_for_each_row(&s->in[1], x, first) &&
        is_one_for_each_row(&s->in[2], x, first)) {
        p->period = x->shape[first - 1];
        by_rows = true;
    }
    by_rows &= p->layout.kept == 1 && p->layout.length <= LONGEST_NORM_ROW;
    return by_rows ? SPRAT_OK : prepare_two_passes(s, p, plan);
}

/* ---- Running ---- */

static void normalize_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    KERNELS(norm_kernels)->layer_norm(context, begin, end);
}

static void normalize_rows_f64(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    KERNELS(norm_f64_kernels)->layer_norm(context, begin, end);
}

void run_norm_rows(norm_rows *job, int64_t rows, thread_pool *pool) {
    pool_ranges(pool, rows, job->length * (job->residual ? 5 : 3) + 32, normalize_rows, job);
}

static void moments_f64(double *means, double *squares, const double *from, int64_t pitch,
                        int64_t rows, int64_t columns, bool rms) {
    for (int64_t c = 0; c < columns; c++) {
        double sum = 0; /* of distances from the first, so that equal numbers have an exact mean */
        for (int64_t r = 0; r < rows; r++) {
            sum += from[r * pitch + c] - from[c];
        }
        means[c] = rms ? 0 : from[c] + sum / (double)rows;
        squares[c] = 0;
        for (int64_t r = 0; r < rows; r++) {
            double distance = from[r * pitch + c] - means[c];
            squares[c] += distance * distance;
        }
    }
}

static void take_moments(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const norm_plan *p = s->params;
    bool rms = ((const layer_norm_attrs *)s->attrs)->rms;
    void *means = (char *)s->scratch + p->piece_means;
    void *squares = (char *)s->scratch + p->piece_squares;
    int64_t width = p->layout.kept * p->layout.group, tiles = ceil_div(width, COLUMN_TILE);
    for (int64_t task = begin; task < end; task++) {
        int64_t column = task % tiles * COLUMN_TILE, line = task / tiles;
        int64_t row = line % p->pieces * p->piece, to = line * width + column;
        int64_t from = (line / p->pieces * p->layout.length + row) * width + column;
        int64_t rows = min_i64(p->piece, p->layout.length - row);
        int64_t columns = min_i64(COLUMN_TILE, width - column);
        if (s->in[0].type == SPRAT_F32) {
            const norm_kernels *k = KERNELS(norm_kernels);
            k->moments((float *)means + to, (float *)squares + to,
                       (const float *)s->in[0].data + from, width, rows, columns, rms);
        } else {
            moments_f64((double *)means + to, (double *)squares + to,
                        (const double *)s->in[0].data + from, width, rows, columns, rms);
        }
    }
}

static double load(const step *s, size_t offset, int64_t index) {
    const void *array = (const char *)s->scratch + offset;
    return s->in[0].type == SPRAT_F32 ? ((const float *)array)[index]
                                      : ((const double *)array)[index];
}

static void store(const step *s, size_t offset, int64_t index, double x) {
    void *array = (char *)s->scratch + offset;
    if (s->in[0].type == SPRAT_F32) {
        ((float *)array)[index] = (float)x;
    } else {
        ((double *)array)[index] = x;
    }
}

/* The pieces' means are taken relative to the first, which is close to the mean of them all. */
static void merge_moments(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const norm_plan *p = s->params;
    norm_layout l = p->layout;
    double per_element = 1 / (double)(l.length * l.group);
    for (int64_t statistic = begin; statistic < end; statistic++) {
        int64_t width = l.kept * l.group;
        int64_t first = statistic / l.kept * p->pieces * width + statistic % l.kept * l.group;
        double origin = load(s, p->piece_means, first), sum = 0, squares = 0;
        for (int64_t piece = 0; piece < p->pieces; piece++) {
            double rows = (double)min_i64(p->piece, l.length - piece * p->piece);
            for (int64_t i = first + piece * width; i < first + piece * width + l.group; i++) {
                double distance = load(s, p->piece_means, i) - origin;
                sum += rows * distance;
                squares += load(s, p->piece_squares, i) + rows * distance * distance;
            }
        }
        double shift = sum * per_element, variance = squares * per_element - shift * shift;
        double epsilon = ((const layer_norm_attrs *)s->attrs)->epsilon;
        store(s, p->means, statistic, origin + shift);
        store(s, p->factors, statistic, 1 / sqrt(variance + epsilon));
    }
}

static bool normalize_block(const void *context, const block *b) {
    if (((const step *)context)->in[0].type == SPRAT_F32) {
        KERNELS(norm_kernels)->normalize(b->to, b->from, b->count);
        return true;
    }
    for (int64_t i = 0; i < b->count; i++) {
        double v[NORM_OPERANDS];
        for (int k = 0; k < NORM_OPERANDS; k++) {
            v[k] = ((const double *)b->from[k].data)[b->from[k].repeats ? 0 : i];
        }
        ((double *)b->to)[i] =
            (v[NORM_X] - v[NORM_MEAN]) * v[NORM_FACTOR] * v[NORM_SCALE] + v[NORM_BIAS];
    }
    return true;
}

static void run_two_passes(const step *s, thread_pool *pool) {
    static const float one_f32 = 1;
    static const double one_f64 = 1;
    static const union {
        float f32;
        double f64;
    } zero;
    const norm_plan *p = s->params;
    norm_layout l = p->layout;
    int64_t width = l.kept * l.group;
    pool_ranges(pool, l.outer * p->pieces * ceil_div(width, COLUMN_TILE),
                2 * p->piece * min_i64(width, COLUMN_TILE), take_moments, (void *)s);
    pool_ranges(pool, l.outer * l.kept, 16 * (p->pieces * l.group + 2), merge_moments, (void *)s);

    const void *one = s->in[0].type == SPRAT_F32 ? (const void *)&one_f32 : &one_f64;
    const void *operands[NORM_OPERANDS] = {
        [NORM_X] = s->in[0].data,
        [NORM_MEAN] = (const char *)s->scratch + p->means,
        [NORM_FACTOR] = (const char *)s->scratch + p->factors,
        [NORM_SCALE] = s->in[1].type == SPRAT_NONE ? one : s->in[1].data,
        [NORM_BIAS] = s->in[2].type == SPRAT_NONE ? (const void *)&zero : s->in[2].data,
    };
    loop_run(p->loop, operands, s->out[0].data, s->scratch, pool, normalize_block, s);
}

static status run_layer_norm(const step *s, const run_context *c) {
    const layer_norm_attrs *attrs = s->attrs;
    const norm_plan *p = s->params;
    if (p->loop) {
        run_two_passes(s, c->pool);
        return SPRAT_OK;
    }
    norm_rows job = {.to = s->out[0].data,
                     .from = s->in[0].data,
                     .scale = s->in[1].type == SPRAT_NONE ? NULL : s->in[1].data,
                     .bias = s->in[2].type == SPRAT_NONE ? NULL : s->in[2].data,
                     .period = p->period,
                     .length = p->layout.length,
                     .epsilon = attrs->epsilon,
                     .rms = attrs->rms};
    if (s->in[0].type == SPRAT_F64) {
        pool_ranges(c->pool, p->layout.outer, 6 * job.length + 32, normalize_rows_f64, &job);
    } else {
        run_norm_rows(&job, p->layout.outer, c->pool);
    }
    return SPRAT_OK;
}

const op op_layer_norm = {
    .name = "layer_norm",
    .flags = OP_IN_PLACE,
    .min_inputs = 1,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(layer_norm_attrs),
    .fields = (const field[]){FIELD(layer_norm_attrs, axis),
                              FIELD(layer_norm_attrs, epsilon),
                              FIELD(layer_norm_attrs, rms),
                              {0}},
    .infer = infer_layer_norm,
    .arrange = arrange_layer_norm,
    .prepare = prepare_layer_norm,
    .run = run_layer_norm,
    .map_axis = map_layer_norm_axis,
};

value *emit_layer_norm(builder *b, value *x, value *scale, value *bias, layer_norm_attrs attrs) {
    return emit(b, &op_layer_norm, &attrs, INPUTS(x, scale, bias));
}
