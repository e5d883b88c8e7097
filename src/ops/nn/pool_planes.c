/* A band of rows is pooled down the outer axes first, at the input's full width. What is left is
 * split by the phase of the last stride, so that each tap along the row is one offset. */
#include "ops/nn/pool_planes.h"

#include "ops/math/along.h"

enum { BAND_ELEMENTS = 4096, LEAST_WIDTH = 24, LEAST_PLANE = 2048, MOST_STRIDE = 64 };

bool pool_suits_planes(const window_geometry *g, const view *x) {
    const window_axis *across = &g->axes[g->rank - 1];
    bool few_channels = x->shape[1] * (int64_t)dtype_size(x->type) < CACHE_LINE / 2;
    bool large_planes = view_is_dense(x) && window_input_count(g) >= LEAST_PLANE;
    return (few_channels || large_planes) && view_count(x) > 0 && across->output >= LEAST_WIDTH &&
           across->stride <= MOST_STRIDE && (across->size - 1) * across->dilation <= across->input;
}

/* The outputs of a row that one task takes. */
static int64_t segment_of(const window_axis *a) {
    return min_i64(a->output, max_i64(BAND_ELEMENTS, 2 * a->size * a->dilation) / a->stride);
}

static int64_t band_elements(const window_axis *a) {
    int64_t row = segment_of(a) * a->stride + (a->size - 1) * a->dilation + a->stride;
    return round_up(max_i64(row, BAND_ELEMENTS), CACHE_LINE);
}

/* Two bands, and the taps of one window. */
size_t pool_planes_worker_bytes(const window_geometry *g, dtype type) {
    return (size_t)(2 * band_elements(&g->axes[g->rank - 1])) * dtype_size(type) +
           (size_t)round_up((window_most_taps(g) + 1) * (int64_t)sizeof(int64_t), CACHE_LINE);
}

double pool_divisor_along(pool_kind kind, const window_axis *a, int64_t output) {
    window_axis counted = *a;
    if (kind == POOL_MAX || kind == POOL_SUM) {
        return 1;
    }
    if (kind == POOL_AVERAGE_WITH_PADDING) {
        counted.input += counted.pad_before + counted.pad_after;
        counted.pad_before = 0;
    }
    interval taps = window_taps(&counted, output);
    return (double)max_i64(taps.end - taps.begin, 1);
}

typedef struct planes_job {
    const step *step;
    const window_geometry *window;
    window_geometry outer; /* all axes but the last, and at least one */
    pooling_fn *kernel;
} planes_job;

/* Rows that have been pooled down, and where their results go. */
typedef struct pooled_band {
    const char *data;
    char *y;
    int64_t rows, first_input, pitch; /* the last is of a phase of a row */
    double divisor;
} pooled_band;

/* Some columns whose windows have the same taps. */
static void pool_columns(const planes_job *job, const pooled_band *b, interval columns,
                         bool joins_rows, int64_t *offsets) {
    const window_axis *a = &job->window->axes[job->window->rank - 1];
    pool_kind kind = ((const pool_attrs *)job->step->attrs)->kind;
    interval taps = window_taps(a, columns.begin);
    pooling_run r = {.y = b->y + columns.begin * (int64_t)dtype_size(job->step->in->type),
                     .x = b->data,
                     .pixels = joins_rows ? 1 : b->rows,
                     .channels =
                         columns.end - columns.begin + (joins_rows ? (b->rows - 1) * b->pitch : 0),
                     .y_step = a->output,
                     .x_step = b->pitch,
                     .offsets = offsets,
                     .taps = taps.end - taps.begin,
                     .divisor = b->divisor * pool_divisor_along(kind, a, columns.begin)};
    for (int64_t t = 0; t < r.taps; t++) {
        int64_t input = window_input_at(a, columns.begin, taps.begin + t) - b->first_input;
        offsets[t] =
            a->stride == 1 ? input : input % a->stride * b->rows * b->pitch + input / a->stride;
    }
    job->kernel(&r);
}

/* Rows with one pitch on both sides are one long row, whose border columns are then put right. */
static void pool_across(const planes_job *job, const pooled_band *b, interval columns,
                        int64_t *offsets) {
    const window_axis *a = &job->window->axes[job->window->rank - 1];
    interval inside = window_interior(a);
    inside.begin = clamp_i64(inside.begin, columns.begin, columns.end);
    inside.end = clamp_i64(inside.end, inside.begin, columns.end);
    if (inside.begin < inside.end) {
        bool joins_rows = b->pitch == a->output && columns.end - columns.begin == a->output;
        pool_columns(job, b, inside, joins_rows, offsets);
    }
    for (int64_t column = columns.begin; column < inside.begin; column++) {
        pool_columns(job, b, (interval){column, column + 1}, false, offsets);
    }
    for (int64_t column = inside.end; column < columns.end; column++) {
        pool_columns(job, b, (interval){column, column + 1}, false, offsets);
    }
}

/* Pools some rows from `row` on, which is numbered through the planes, and gives how many. */
static int64_t pool_band(const planes_job *job, int64_t row, int64_t limit, interval columns,
                         char *scratch) {
    const step *s = job->step;
    const window_geometry *outer = &job->outer;
    const window_axis *a = &job->window->axes[job->window->rank - 1];
    int64_t unit = (int64_t)dtype_size(s->in->type), band_bytes = band_elements(a) * unit;
    int64_t *offsets = (int64_t *)(scratch + 2 * band_bytes);
    int64_t first = clamp_i64(window_input_at(a, columns.begin, 0), 0, a->input);
    int64_t width =
        clamp_i64(window_input_at(a, columns.end - 1, a->size - 1) + 1, first, a->input) - first;
    int64_t pitch = max_i64(ceil_div(width, a->stride), 1),
            rows_of_plane = window_output_count(outer);
    int64_t position[MAX_SPATIAL], strides[MAX_SPATIAL];
    window_input_strides(outer, a->input, strides);
    limit = min_i64(limit, band_elements(a) / (pitch * a->stride));
    pooling_run down = {.y = scratch,
                        .x = (const char *)s->in->data +
                             (row / rows_of_plane * window_input_count(outer) * a->input + first) *
                                 unit,
                        .pixels = window_run(outer, row % rows_of_plane, limit, position),
                        .channels = width,
                        .y_step = pitch * a->stride,
                        .offsets = offsets,
                        .divisor = 1};
    down.x_step = down.pixels > 1 ? outer->axes[outer->rank - 1].stride * a->input : 0;
    down.taps = window_list(outer, position, strides, offsets, NULL);
    pooled_band b = {.data = scratch,
                     .y = (char *)s->out->data + row * a->output * unit,
                     .rows = down.pixels,
                     .first_input = first,
                     .pitch = pitch,
                     .divisor = 1};
    if (down.x_step == width && down.y_step == width) {
        down.channels *= down.pixels;
        down.pixels = 1;
    }
    job->kernel(&down);
    for (int i = 0; i < outer->rank; i++) {
        b.divisor *=
            pool_divisor_along(((const pool_attrs *)s->attrs)->kind, &outer->axes[i], position[i]);
    }
    if (a->stride > 1) {
        transpose_dense((size_t)unit, scratch + band_bytes, scratch, b.rows * pitch, a->stride);
        b.data += band_bytes;
    }
    pool_across(job, &b, columns, offsets);
    return b.rows;
}

/* The items are the rows of one segment, and then those of the next. */
static void pool_rows(void *context, int64_t begin, int64_t end, int worker) {
    const planes_job *job = context;
    const step *s = job->step;
    const window_axis *a = &job->window->axes[job->window->rank - 1];
    int64_t rows = view_count(s->out) / a->output, segment = segment_of(a);
    char *scratch =
        (char *)s->scratch + (size_t)worker * pool_planes_worker_bytes(job->window, s->in->type);
    while (begin < end) {
        interval columns = {begin / rows * segment,
                            min_i64((begin / rows + 1) * segment, a->output)};
        begin += pool_band(job, begin % rows, end - begin, columns, scratch);
    }
}

void pool_planes(const step *s, const window_geometry *g, pooling_fn *kernel, thread_pool *pool) {
    const window_axis *a = &g->axes[g->rank - 1];
    planes_job job = {.step = s, .window = g, .outer = *g, .kernel = kernel};
    if (--job.outer.rank == 0) { /* the signals are then the rows of one plane */
        int64_t signals = view_span(s->in, 0, 2);
        job.outer.axes[job.outer.rank++] = (window_axis){
            .input = signals, .output = signals, .size = 1, .stride = 1, .dilation = 1};
    }
    int64_t items = view_count(s->out) / a->output * ceil_div(a->output, segment_of(a));
    int64_t item_cost = segment_of(a) * (a->stride * (window_most_taps(&job.outer) + 1) + a->size);
    pool_long_ranges(pool, items, item_cost, pool_rows, &job);
}
