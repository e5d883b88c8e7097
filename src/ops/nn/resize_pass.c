#include "ops/nn/resize_pass.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/copy.h"
#include "kernels/index.h"

enum {
    LINE_FLOATS = CACHE_LINE / sizeof(float),
    TILE_FLOATS = 2048,   /* of a tile's row, so that the rows in use stay in the nearest caches */
    BUFFER_FLOATS = 4096, /* short rows are worked on in batches of this size */
    MAX_BATCH_ROWS = 64,
    MAX_LANE_TAPS = 128, /* past this a block holds one output, and its other lanes are waste */
    TURNED_ROWS = 16,
    LEAST_TURNED_TAPS = 8,
    PIXEL_OVERHEAD = 48, /* what each tap of a long pixel costs to set up, in samples */
};

/* A strip of output columns, and the input columns that it reads. Both count samples. */
typedef struct resize_tile {
    int64_t first_pixel, pixels;
    int64_t to, width, from, span;
    lane_filter filter; /* if pixels are shorter than a vector */
} resize_tile;

typedef struct pass_job pass_job;

/* Computes output rows [begin, end) of one tile of the plane that `to` and `from` start. */
typedef void strip_fn(const pass_job *j, const resize_tile *t, char *to, char *from, int64_t begin,
                      int64_t end);

struct resize_pass {
    resize_pass_spec spec;
    strip_fn *strip;
    size_t from_size, to_size; /* of a sample */
    int64_t input_rows, output_rows, input_width, output_width;
    const float *row_weights, *column_weights;
    bool by_lanes;
    bool turns;       /* each batch of rows, to filter it: that takes a second pair of buffers */
    int64_t new_rows; /* see row_blend */
    resize_tile *tiles;
    int64_t tile_count;
    /* A worker has two buffers of `batch_rows` rows: one of input columns, one of output columns.
     */
    int64_t batch_rows, span_pitch, width_pitch;
};

struct pass_job {
    const resize_pass *pass;
    char *to, *from, *from_end;
    char *scratch;
    sample_rows spans, widths; /* the worker's buffers */
};

/* ---- Linear and cubic ---- */

static sample_format format_of(dtype type) {
    return type == SPRAT_U8 ? SAMPLES_U8 : type == SPRAT_I8 ? SAMPLES_I8 : SAMPLES_F32;
}

static sample_rows input_at(const resize_pass *p, const resize_tile *t, char *from, int64_t row) {
    return (sample_rows){.data = from + (size_t)(row * p->input_width + t->from) * p->from_size,
                         .pitch = p->input_width,
                         .format = format_of(p->spec.from)};
}

static sample_rows output_at(const resize_pass *p, const resize_tile *t, char *to, int64_t row) {
    return (sample_rows){.data = to + (size_t)(row * p->output_width + t->to) * p->to_size,
                         .pitch = p->output_width,
                         .format = format_of(p->spec.to),
                         .truncates = p->spec.truncates};
}

static row_blend blend_from(const resize_table *table, const float *weights, int64_t first) {
    return (row_blend){.starts = table->starts + first,
                       .weights = weights + first * table->taps,
                       .taps = table->taps,
                       .origin = 0,
                       .mask = -1};
}

/* Whether a lane filter would read past the input's end, from the last of these rows. */
static bool overreads(const pass_job *j, const resize_tile *t, const sample_rows *rows,
                      int64_t count) {
    int64_t floats_left = (j->from_end - (char *)rows->data) / (int64_t)sizeof(float);
    return (count - 1) * rows->pitch + t->span + RESIZE_OVERREAD > floats_left;
}

/* Outputs that lie far apart would leave most lanes of a lane filter idle. Transposed, the rows of
 * a batch fill them instead. */
static void filter_turned(const pass_job *j, const resize_tile *t, const sample_rows *to,
                          const sample_rows *from, const row_blend *blend, int64_t count) {
    const resize_pass *p = j->pass;
    float *inputs = (float *)j->widths.data + TURNED_ROWS * p->width_pitch;
    float *outputs = inputs + TURNED_ROWS * p->span_pitch;
    int64_t pixel = p->spec.channels * count;
    KERNELS(copy_kernels)->transpose32(inputs, count, from->data, from->pitch, count, t->span);
    p->spec.kernels->blend(&(sample_rows){.data = outputs, .pitch = pixel, .format = SAMPLES_F32},
                           &(sample_rows){.data = inputs, .pitch = pixel, .format = SAMPLES_F32},
                           blend, t->pixels, pixel);
    KERNELS(copy_kernels)->transpose32(to->data, to->pitch, outputs, count, t->width, count);
}

static void filter_columns(const pass_job *j, const resize_tile *t, const sample_rows *to,
                           const sample_rows *from, int64_t count) {
    const resize_pass *p = j->pass;
    if (p->by_lanes) {
        p->spec.kernels->filter(to, from, &t->filter, count);
        return;
    }
    /* Each pixel is blended as if it were a row. */
    int64_t channels = p->spec.channels;
    row_blend blend = blend_from(p->spec.columns, p->column_weights, t->first_pixel);
    blend.origin = t->from / channels;
    if (p->turns) {
        filter_turned(j, t, to, from, &blend, count);
        return;
    }
    for (int64_t y = 0; y < count; y++) {
        sample_rows pixels = {
            .data = (float *)to->data + y * to->pitch, .pitch = channels, .format = SAMPLES_F32};
        sample_rows sources = {.data = (float *)from->data + y * from->pitch,
                               .pitch = channels,
                               .format = SAMPLES_F32};
        p->spec.kernels->blend(&pixels, &sources, &blend, t->pixels, channels);
    }
}

/* Input rows that filter_columns() may read: the input's own if it can, else a copy. */
static sample_rows readable_input(const pass_job *j, const resize_tile *t, char *from, int64_t row,
                                  int64_t count) {
    const resize_pass *p = j->pass;
    sample_rows input = input_at(p, t, from, row);
    if (input.format == SAMPLES_F32 && !(p->by_lanes && overreads(j, t, &input, count))) {
        return input;
    }
    p->spec.kernels->convert(&j->spans, &input, count, t->span);
    return j->spans;
}

/* For shrinking: blends input rows, then filters the fewer rows that this gives. */
static void blend_then_filter(const pass_job *j, const resize_tile *t, char *to, char *from,
                              int64_t begin, int64_t end) {
    const resize_pass *p = j->pass;
    const resize_kernels *kernels = p->spec.kernels;
    for (int64_t y = begin; y < end; y += p->batch_rows) {
        int64_t count = min_i64(p->batch_rows, end - y);
        sample_rows output = output_at(p, t, to, y);
        sample_rows result = output.format == SAMPLES_F32 ? output : j->widths;
        sample_rows blended = p->spec.columns ? j->spans : result;
        if (p->spec.rows) {
            sample_rows input = input_at(p, t, from, 0);
            row_blend blend = blend_from(p->spec.rows, p->row_weights, y);
            blend.new_rows = p->new_rows;
            kernels->blend(&blended, &input, &blend, count, t->span);
        } else {
            blended = readable_input(j, t, from, y, count);
        }
        if (p->spec.columns) {
            filter_columns(j, t, &result, &blended, count);
        }
        if (output.format != SAMPLES_F32) {
            kernels->convert(&output, &result, count, t->width);
        }
    }
}

static void fill_ring(const pass_job *j, const resize_tile *t, char *from, int64_t begin,
                      int64_t end) {
    const resize_pass *p = j->pass;
    while (begin < end) {
        int64_t slot = begin & (p->batch_rows - 1);
        int64_t count = min_i64(end - begin, p->batch_rows - slot);
        sample_rows slots = j->widths;
        slots.data = (float *)slots.data + slot * slots.pitch;
        sample_rows input = readable_input(j, t, from, begin, count);
        filter_columns(j, t, &slots, &input, count);
        begin += count;
    }
}

/* For enlarging: filters each input row once, into a ring from which output rows are blended. */
static void filter_then_blend(const pass_job *j, const resize_tile *t, char *to, char *from,
                              int64_t begin, int64_t end) {
    const resize_pass *p = j->pass;
    const int64_t *starts = p->spec.rows->starts;
    int64_t taps = p->spec.rows->taps;
    int64_t group = p->by_lanes ? RESIZE_ROW_GROUP : 1;
    int64_t filled = 0;
    for (int64_t y = begin, next = begin; y < end; y = next) {
        int64_t limit = (starts[y] + p->batch_rows) & -group;
        int64_t needed = starts[y];
        for (; next < end && starts[next] <= needed && starts[next] + taps <= limit; next++) {
            needed = starts[next] + taps;
        }
        fill_ring(j, t, from, max_i64(filled, starts[y]), needed);
        filled = needed;
        sample_rows output = output_at(p, t, to, y);
        row_blend blend = blend_from(p->spec.rows, p->row_weights, y);
        blend.mask = p->batch_rows - 1;
        p->spec.kernels->blend(&output, &j->widths, &blend, next - y, t->width);
    }
}

/* What stands in for the table of an axis that is kept. */
typedef struct taps_f64 {
    int64_t start, count;
    const double *weights;
} taps_f64;

static taps_f64 taps_at(const resize_table *table, int64_t i) {
    static const double one = 1;
    return table ? (taps_f64){.start = table->starts[i],
                              .count = table->taps,
                              .weights = table->weights + i * table->taps}
                 : (taps_f64){.start = i, .count = 1, .weights = &one};
}

static void weigh_doubles(const pass_job *j, const resize_tile *t, char *to, char *from,
                          int64_t begin, int64_t end) {
    const resize_pass *p = j->pass;
    int64_t channels = p->spec.channels;
    for (int64_t y = begin; y < end; y++) {
        taps_f64 down = taps_at(p->spec.rows, y);
        for (int64_t x = 0; x < t->width; x++) {
            taps_f64 across = taps_at(p->spec.columns, x / channels);
            const double *corner = (const double *)from + down.start * p->input_width +
                                   across.start * channels + x % channels;
            double sum = 0;
            for (int64_t v = 0; v < down.count; v++) {
                for (int64_t u = 0; u < across.count; u++) {
                    sum += down.weights[v] * across.weights[u] *
                           corner[v * p->input_width + u * channels];
                }
            }
            ((double *)to)[y * p->output_width + x] = sum;
        }
    }
}

/* ---- Nearest ---- */

static void copy_pixels(const pass_job *j, const resize_tile *t, char *to, char *from,
                        int64_t begin, int64_t end) {
    const resize_pass *p = j->pass;
    const int64_t *sources = p->spec.rows ? p->spec.rows->starts : NULL;
    size_t row_bytes = (size_t)t->width * p->to_size;
    for (int64_t y = begin; y < end; y++) {
        char *row = output_at(p, t, to, y).data;
        const char *source =
            from + (size_t)((sources ? sources[y] : y) * p->input_width) * p->to_size;
        if (!p->spec.columns) {
            memcpy(row, source + (size_t)t->to * p->to_size, row_bytes);
        } else if (sources && y > begin && sources[y] == sources[y - 1]) {
            memcpy(row, output_at(p, t, to, y - 1).data, row_bytes);
        } else {
            take_items(row, source, p->spec.columns->starts + t->first_pixel, t->pixels,
                       (size_t)p->spec.channels * p->to_size);
        }
    }
}

static void pick_lanes(const pass_job *j, const resize_tile *t, char *to, char *from, int64_t begin,
                       int64_t end) {
    const resize_pass *p = j->pass;
    const int64_t *sources = p->spec.rows ? p->spec.rows->starts : NULL;
    sample_rows input = input_at(p, t, from, 0);
    /* Rows that read too close to the input's end are copied instead; they are the first or last.
     */
    int64_t first = begin;
    int64_t last = end;
    while (first < last && overreads(j, t, &input, (sources ? sources[last - 1] : last - 1) + 1)) {
        last--;
    }
    while (first < last && sources && overreads(j, t, &input, sources[first] + 1)) {
        first++;
    }
    sample_rows output = output_at(p, t, to, first);
    if (!sources) {
        input = input_at(p, t, from, first);
    }
    p->spec.kernels->pick(&output, &input, &t->filter, sources ? sources + first : NULL,
                          last - first);
    if (first > begin || last < end) {
        copy_pixels(j, t, to, from, begin, first);
        copy_pixels(j, t, to, from, last, end);
    }
}

/* ---- Running ---- */

size_t resize_pass_scratch(const resize_pass *p) {
    int64_t rows = (p->turns ? 2 : 1) * p->batch_rows;
    return (size_t)(rows * (p->span_pitch + p->width_pitch)) * sizeof(float);
}

/* The items are the output rows of each tile of each plane. */
static void run_strips(void *context, int64_t begin, int64_t end, int worker) {
    pass_job j = *(const pass_job *)context;
    const resize_pass *p = j.pass;
    if (p->batch_rows > 0) {
        float *buffers = (float *)(j.scratch + (size_t)worker * resize_pass_scratch(p));
        j.spans = (sample_rows){.data = buffers, .pitch = p->span_pitch, .format = SAMPLES_F32};
        j.widths = (sample_rows){.data = buffers + p->batch_rows * p->span_pitch,
                                 .pitch = p->width_pitch,
                                 .format = SAMPLES_F32};
    }
    int64_t plane = begin / p->output_rows / p->tile_count;
    int64_t column = begin / p->output_rows % p->tile_count;
    for (int64_t y = begin % p->output_rows; begin < end; y = 0) {
        int64_t count = min_i64(p->output_rows - y, end - begin);
        p->strip(&j, &p->tiles[column],
                 j.to + (size_t)(plane * p->output_rows * p->output_width) * p->to_size,
                 j.from + (size_t)(plane * p->input_rows * p->input_width) * p->from_size, y,
                 y + count);
        begin += count;
        if (++column == p->tile_count) {
            column = 0;
            plane++;
        }
    }
}

void resize_pass_run(const resize_pass *p, void *to, const void *from, void *scratch,
                     thread_pool *pool) {
    size_t from_bytes = (size_t)(p->spec.planes * p->input_rows * p->input_width) * p->from_size;
    pass_job j = {.pass = p,
                  .to = to,
                  .from = (char *)from,
                  .from_end = (char *)from + from_bytes,
                  .scratch = scratch};
    int64_t taps = p->spec.rows ? p->spec.rows->taps : 1;
    int64_t row_cost = p->tiles[0].width + p->tiles[0].span * taps;
    pool_long_ranges(pool, p->spec.planes * p->tile_count * p->output_rows, row_cost, run_strips,
                     &j);
}

/* ---- Planning ---- */

/* Where output sample `x` of a tile finds its first tap, among the tile's input samples. */
static int64_t first_tap(const resize_pass *p, const resize_tile *t, int64_t x) {
    int64_t channels = p->spec.channels;
    if (channels == 1) {
        return p->spec.columns->starts[t->first_pixel + x] - t->from;
    }
    return p->spec.columns->starts[t->first_pixel + x / channels] * channels + x % channels -
           t->from;
}

/* How many outputs from `x` on fit one block, whose window starts at *from. */
static int64_t block_length(const resize_pass *p, const resize_tile *t, int64_t x, int64_t window,
                            int64_t *from) {
    int64_t lanes = p->spec.kernels->lanes;
    int64_t low = first_tap(p, t, x);
    int64_t high = low;
    int64_t length = 1;
    for (; length < min_i64(lanes, t->width - x); length++) {
        int64_t tap = first_tap(p, t, x + length);
        if (max_i64(high, tap) - min_i64(low, tap) >= window) {
            break;
        }
        low = min_i64(low, tap);
        high = max_i64(high, tap);
    }
    *from = low;
    return length;
}

static int64_t count_blocks(const resize_pass *p, const resize_tile *t, int64_t window) {
    int64_t count = 0;
    for (int64_t x = 0, from = 0; x < t->width; count++) {
        x += block_length(p, t, x, window, &from);
    }
    return count;
}

static status plan_lane_filter(const resize_pass *p, resize_tile *t, arena *plan) {
    const resize_table *table = p->spec.columns;
    int64_t lanes = p->spec.kernels->lanes;
    int64_t count = count_blocks(p, t, 2 * lanes);
    int64_t held_window = 2 * lanes - (table->taps - 1) * p->spec.channels;
    bool wide = count_blocks(p, t, lanes) > count;
    bool held = table->taps > 2 && (wide || p->spec.kernels->wide_is_free) && held_window > 0 &&
                count_blocks(p, t, held_window) == count;
    int64_t window = held ? held_window : wide ? 2 * lanes : lanes;
    lane_block *blocks = arena_new(plan, lane_block, count);
    int32_t *indices = arena_new(plan, int32_t, count * lanes);
    float *weights = arena_new(plan, float, table->weights ? count * table->taps *lanes : 0);
    if (!blocks || !indices || !weights) {
        return fail_memory();
    }
    for (int64_t b = 0, x = 0; b < count; b++) {
        blocks[b].to = x;
        int64_t length = block_length(p, t, x, window, &blocks[b].from);
        for (int64_t lane = 0; lane < length; lane++, x++) {
            indices[b * lanes + lane] = (int32_t)(first_tap(p, t, x) - blocks[b].from);
            int64_t pixel = t->first_pixel + x / p->spec.channels;
            for (int64_t tap = 0; table->weights && tap < table->taps; tap++) {
                weights[(b * table->taps + tap) * lanes + lane] =
                    (float)table->weights[pixel * table->taps + tap];
            }
        }
    }
    t->filter = (lane_filter){.blocks = blocks,
                              .indices = indices,
                              .weights = weights,
                              .block_count = count,
                              .taps = table->taps,
                              .tap_step = p->spec.channels,
                              .width = t->width,
                              .held = held,
                              .wide = wide || held};
    return SPRAT_OK;
}

static status plan_tiles(resize_pass *p, int64_t tile_pixels, arena *plan) {
    const resize_table *table = p->spec.columns;
    int64_t channels = p->spec.channels;
    int64_t pixels = p->output_width / channels;
    p->tile_count = ceil_div(pixels, tile_pixels);
    p->tiles = arena_new(plan, resize_tile, p->tile_count);
    if (!p->tiles) {
        return fail_memory();
    }
    for (int64_t i = 0; i < p->tile_count; i++) {
        resize_tile *t = &p->tiles[i];
        t->first_pixel = i * tile_pixels;
        t->pixels = min_i64(tile_pixels, pixels - t->first_pixel);
        t->to = t->from = t->first_pixel * channels;
        t->width = t->span = t->pixels * channels;
        if (table) {
            int64_t first = table->starts[t->first_pixel];
            int64_t last = table->starts[t->first_pixel + t->pixels - 1];
            t->from = min_i64(first, last) * channels;
            t->span = (llabs(last - first) + table->taps) * channels;
        }
        if (p->by_lanes) {
            TRY(plan_lane_filter(p, t, plan));
        }
    }
    return SPRAT_OK;
}

/* Tiles are about equally wide, and start on a cache line if the row does. */
static int64_t tile_pixels_for(const resize_pass *p, int64_t row_floats) {
    int64_t pixels = p->output_width / p->spec.channels;
    int64_t even = ceil_div(pixels, ceil_div(row_floats, TILE_FLOATS));
    int64_t multiple = 1;
    while (multiple * p->spec.channels % LINE_FLOATS != 0) {
        multiple *= 2;
    }
    return round_up(even, multiple);
}

/* Compares the samples that each order of the two passes loads. */
static bool filtering_first_is_cheaper(const resize_pass *p) {
    const resize_table *rows = p->spec.rows;
    const resize_table *columns = p->spec.columns;
    if (!rows || !columns || rows->starts[0] > rows->starts[rows->output - 1]) {
        return false;
    }
    double input = (double)p->input_width;
    double output = (double)p->output_width;
    double pixel = (double)(round_up(p->spec.channels, LINE_FLOATS) + PIXEL_OVERHEAD);
    double filter = (double)columns->taps * (p->by_lanes ? 2 * (input > output ? input : output)
                                                         : pixel * (double)columns->output);
    double widen = p->spec.from == SPRAT_F32 ? 0 : 2 * input;
    double blends = (double)rows->output * (double)rows->taps;
    double rows_read = blends < (double)rows->input ? blends : (double)rows->input;
    return rows_read * (filter + widen) + blends * output <
           blends * input + (double)rows->output * filter;
}

static void plan_buffers(resize_pass *p) {
    int64_t span = 0;
    for (int64_t i = 0; i < p->tile_count; i++) {
        span = max_i64(span, p->tiles[i].span);
    }
    /* An odd number of lines, so that the rows fall into different cache sets. */
    p->span_pitch = round_up(span + RESIZE_OVERREAD, LINE_FLOATS) | LINE_FLOATS;
    p->width_pitch = round_up(p->tiles[0].width, LINE_FLOATS) | LINE_FLOATS;
    if (p->turns) {
        p->batch_rows = TURNED_ROWS;
        return;
    }
    int64_t least = p->by_lanes ? RESIZE_ROW_GROUP : 1;
    if (p->strip == filter_then_blend) {
        least += p->spec.rows->taps - 1;
    }
    int64_t pitch = max_i64(p->span_pitch, p->width_pitch);
    p->batch_rows = 1;
    while (p->batch_rows < least ||
           (p->batch_rows < MAX_BATCH_ROWS && 2 * p->batch_rows * pitch <= BUFFER_FLOATS)) {
        p->batch_rows *= 2;
    }
}

static status narrow_weights(const resize_table *table, arena *plan, const float **result) {
    int64_t count = table ? table->output * table->taps : 0;
    float *weights = arena_new(plan, float, count);
    if (!weights) {
        return fail_memory();
    }
    for (int64_t i = 0; i < count; i++) {
        weights[i] = (float)table->weights[i];
    }
    *result = weights;
    return SPRAT_OK;
}

static status plan_filters(resize_pass *p, arena *plan) {
    p->by_lanes = p->spec.columns && p->spec.channels < p->spec.kernels->lanes &&
                  p->spec.columns->taps <= MAX_LANE_TAPS;
    p->strip = filtering_first_is_cheaper(p) ? filter_then_blend : blend_then_filter;
    p->turns = p->strip == blend_then_filter && p->spec.columns &&
               p->spec.channels < p->spec.kernels->lanes &&
               p->spec.columns->taps >= LEAST_TURNED_TAPS && p->output_rows >= TURNED_ROWS;
    p->by_lanes &= !p->turns;
    TRY(narrow_weights(p->spec.rows, plan, &p->row_weights));
    TRY(narrow_weights(p->by_lanes ? NULL : p->spec.columns, plan, &p->column_weights));
    TRY(plan_tiles(p, tile_pixels_for(p, max_i64(p->input_width, p->output_width)), plan));
    plan_buffers(p);
    if (p->spec.rows && p->input_rows > p->output_rows &&
        p->spec.rows->taps * p->output_rows > p->input_rows) {
        p->new_rows = ceil_div(p->input_rows, p->output_rows);
    }
    return SPRAT_OK;
}

static status plan_nearest(resize_pass *p, arena *plan) {
    p->by_lanes =
        p->spec.columns && p->to_size == sizeof(float) && p->spec.channels < p->spec.kernels->lanes;
    p->strip = p->by_lanes ? pick_lanes : copy_pixels;
    return plan_tiles(p, tile_pixels_for(p, p->output_width), plan);
}

status resize_pass_plan(const resize_pass_spec *spec, arena *plan, resize_pass **pass) {
    resize_pass *p = *pass = arena_new(plan, resize_pass, 1);
    if (!p) {
        return fail_memory();
    }
    *p = (resize_pass){
        .spec = *spec,
        .from_size = dtype_size(spec->from),
        .to_size = dtype_size(spec->to),
        .input_rows = spec->rows ? spec->rows->input : spec->planes,
        .output_rows = spec->rows ? spec->rows->output : spec->planes,
        .input_width = (spec->columns ? spec->columns->input : 1) * spec->channels,
        .output_width = (spec->columns ? spec->columns->output : 1) * spec->channels,
    };
    /* An axis without a table takes over from its neighbour, so that batches and tiles can cut it.
     */
    if (!spec->rows) {
        p->spec.planes = 1;
    }
    if (!spec->columns) {
        p->spec.channels = 1;
    }
    const resize_table *table = spec->rows ? spec->rows : spec->columns;
    if (!table->weights) {
        return plan_nearest(p, plan);
    }
    if (spec->from == SPRAT_F64) {
        p->strip = weigh_doubles;
        return plan_tiles(p, p->output_width, plan);
    }
    return plan_filters(p, plan);
}
