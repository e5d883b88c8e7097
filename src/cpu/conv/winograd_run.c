/* Takes a batch of tiles through the transforms and the products while it is in the cache. */

#include "cpu/conv/winograd.h"
#include "kernels/conv/conv.h"
#include "kernels/lookahead.h"
#include "kernels/masks.h"
#include "kernels/tally.h"
#include "kernels/unary.h"

typedef struct tile_batch {
    const conv_job *job;
    const conv_layer *layer;
    const winograd_plan *plan;
    char *scratch;
    interval tiles;
    int64_t group;
    int64_t first_row;       /* of its tiles, in the matrices */
    float *inputs, *outputs; /* the matrices of the transformed inputs, and of a slab's products */
    int64_t *suspects, suspect_count; /* outputs for the fallback */
    lookahead *ahead;
} tile_batch;

/* Neighbouring tiles of one line. */
typedef struct tile_run {
    int64_t image, row, column; /* of its first output; each plane of a volume is an image */
    int64_t tiles;
    int64_t rows, columns; /* the outputs that exist; perhaps none */
} tile_run;

/* The steps of `dilation` from `first` that lie in [0, size). */
static interval steps_within(int64_t first, int64_t dilation, int64_t size) {
    int64_t begin = first < 0 ? ceil_div(-first, dilation) : 0;
    return (interval){
        begin, max_i64(begin, dilation == 1 ? size - first : ceil_div(size - first, dilation))};
}

static tile_run strip_at(const winograd_plan *p, int64_t tile, int64_t end) {
    const window_axis *down = &p->rows.window, *across = &p->columns.window;
    int64_t line = tile / p->line_tiles, place = tile % p->line_tiles;
    int64_t band = line / across->dilation, sheet = band / p->rows.tiles;
    tile_run s = {
        .image = sheet / down->dilation,
        .row = band % p->rows.tiles * p->rows.tile * down->dilation + sheet % down->dilation,
        .column = place * p->columns.tile * across->dilation + line % across->dilation,
        .tiles = min_i64(p->line_tiles - place, end - tile),
    };
    s.rows = min_i64(steps_within(s.row, down->dilation, down->output).end, p->rows.tile);
    s.columns = min_i64(steps_within(s.column, across->dilation, across->output).end,
                        s.tiles * p->columns.tile);
    return s;
}

static winograd_strip inputs_of(const tile_batch *b, const tile_run *s) {
    const tiled_axis *down = &b->plan->rows, *across = &b->plan->columns;
    int64_t row = s->row - down->window.pad_before, column = s->column - across->window.pad_before;
    const window_axis *planes = &b->plan->planes;
    int64_t plane = s->image % planes->output, area = down->window.input * across->window.input;
    interval taps = window_taps(planes, plane);
    int64_t image = s->image / planes->output * planes->input +
                    (taps.begin < taps.end ? window_input_at(planes, plane, taps.begin) : 0);
    int64_t pixel = image * area + row * down->input_step + column * across->input_step;
    int64_t pitch = b->layer->x_pitch;
    return (winograd_strip){
        .start = pixel * pitch + b->group * b->layer->inputs,
        .row_step = down->window.dilation * down->input_step * pitch,
        .column_step = across->window.dilation * across->input_step * pitch,
        .rows = taps.begin < taps.end ? steps_within(row, down->window.dilation, down->window.input)
                                      : (interval){0},
        .columns = steps_within(column, across->window.dilation, across->window.input),
        .planes = taps,
        .plane_step = taps.end - taps.begin > 1 ? planes->dilation * area * pitch : 0,
    };
}

static winograd_strip outputs_of(const tile_batch *b, const tile_run *s, int64_t pitch,
                                 int64_t channel) {
    const tiled_axis *down = &b->plan->rows, *across = &b->plan->columns;
    int64_t pixel = s->image * down->window.output * across->window.output +
                    s->row * down->output_step + s->column * across->output_step;
    return (winograd_strip){
        .start = pixel * pitch + channel,
        .row_step = down->window.dilation * down->output_step * pitch,
        .column_step = across->window.dilation * across->output_step * pitch,
        .rows = {0, s->rows},
        .columns = {0, s->columns},
    };
}

static const winograd_weights *weights_of(const tile_batch *b) {
    return b->job->packed;
}

/* ---- The guard and its fallback ---- */

static void find_suspects(tile_batch *b, const tile_run *s, const float *x,
                          const winograd_strip *inputs) {
    const winograd_plan *p = b->plan;
    winograd_shape shape = winograd_shape_of(p->scheme);
    winograd_guard guard = {
        .shape = shape,
        .x = x,
        .inputs = *inputs,
        .importance = weights_of(b)->importance + b->group * b->layer->inputs,
        .channels = b->layer->inputs,
        .taps = p->columns.window.size - (b->layer->unread_inputs > 0),
        .reach = p->chunks * shape.taps + shape.outputs - 1,
        .rows = s->rows,
        .columns = s->columns,
        .scratch = (float *)(b->scratch + p->guard_at),
    };
    int64_t *list = b->suspects + b->suspect_count;
    int64_t found = KERNELS(winograd_kernels)->suspects(&guard, list);
    winograd_strip pixels = outputs_of(b, s, 1, 0);
    for (int64_t i = 0; i < found; i++) {
        list[i] = pixels.start + list[i] / s->columns * pixels.row_step +
                  list[i] % s->columns * pixels.column_step;
    }
    b->suspect_count += found;
}

/* The inputs under one tap of an output's window, or NULL for padding. */
static const float *tap_inputs(const tile_batch *b, int64_t image, const int64_t *position,
                               int64_t tap) {
    const window_geometry *g = &b->layer->window;
    int64_t input = 0, span = 1;
    for (int i = g->rank - 1; i >= 0; tap /= g->axes[i--].size) {
        int64_t at = window_input_at(&g->axes[i], position[i], tap % g->axes[i].size);
        if (at < 0 || at >= g->axes[i].input) {
            return NULL;
        }
        input += at * span;
        span *= g->axes[i].input;
    }
    return (const float *)b->job->x + (image * span + input) * b->layer->x_pitch +
           b->group * b->layer->inputs;
}

/* Copies an output's window in the order of the weights: [channels, taps]. False, and nothing is
 * copied, if it holds only zeros, as most that the guard rejects in a sparse map do. */
static bool gather_window(const tile_batch *b, int64_t pixel, float *to) {
    const conv_layer *l = b->layer;
    const window_geometry *g = &l->window;
    int64_t taps = window_tap_count(g), image = pixel / window_output_count(g),
            position[MAX_SPATIAL];
    window_position(g, pixel % window_output_count(g), position);
    bool blank = true;
    for (int64_t tap = 0; blank && tap < taps; tap++) {
        const float *x = tap_inputs(b, image, position, tap);
        int64_t read = l->inputs - (tap + 1 == taps ? l->unread_inputs : 0);
        blank = !x || !KERNELS(mask_kernels)->has_bits(x, read * (int64_t)sizeof *x, INT32_MAX);
    }
    for (int64_t tap = 0; !blank && tap < taps; tap++) {
        const float *x = tap_inputs(b, image, position, tap);
        int64_t read = x ? l->inputs - (tap + 1 == taps ? l->unread_inputs : 0) : 0;
        for (int64_t c = 0; c < l->inputs; c++) {
            to[c * taps + tap] = c < read ? x[c] : 0;
        }
    }
    return !blank;
}

static float *gathered_windows(const tile_batch *b, int64_t depth) {
    return (float *)(b->scratch + b->plan->fallback_at +
                     gemm_b_plain(NULL, depth, FALLBACK_PIXELS).bytes);
}

/* Computes the outputs of gathered windows. The original weights are the left operand, and need no
 * packing. */
static void compute_directly(const tile_batch *b, const int64_t *pixels, int64_t count,
                             interval channels) {
    const conv_job *job = b->job;
    const conv_layer *l = b->layer;
    int64_t depth = l->inputs * window_tap_count(&l->window);
    char *memory = b->scratch + b->plan->fallback_at;
    float *floats = gathered_windows(b, depth);
    tally_fallback(count * (channels.end - channels.begin) * depth);
    conv_activate_input(l, floats, count * depth);
    gemm g = {
        .rows = channels.end - channels.begin,
        .a = {.data = (const float *)job->weights + channels.begin * depth, .pitch = depth},
        .b = gemm_b_plain(memory, depth, count),
        .out = floats,
        .out_pitch = count,
    };
    gemm_weights windows = gemm_floats(floats, depth, count, 1, depth);
    gemm_b_pack(&g.b, &windows);
    gemm_block(&g, 0, g.rows, 0, count, b->scratch);
    const float *bias = conv_early_bias(job, 0);
    for (int64_t i = 0; i < count; i++) {
        for (int64_t k = channels.begin; k < channels.end; k++) {
            float sum = floats[(k - channels.begin) * count + i];
            ((float *)job->y)[pixels[i] * l->y_pitch + k] = bias ? sum + bias[k] : sum;
        }
        conv_finish(job, pixels[i], 1, 1, channels);
    }
}

static void redo_suspects(const tile_batch *b, interval slabs) {
    const int64_t *pixels = b->suspects;
    int64_t first = b->group * b->layer->outputs;
    interval channels = {first + winograd_slab(b->layer, slabs.begin).begin,
                         first + winograd_slab(b->layer, slabs.end - 1).end};
    int64_t depth = b->layer->inputs * window_tap_count(&b->layer->window);
    int64_t gathered[FALLBACK_PIXELS], count = 0;
    for (int64_t i = 0; i < b->suspect_count; i++) {
        if (gather_window(b, pixels[i], gathered_windows(b, depth) + count * depth)) {
            gathered[count++] = pixels[i];
        } else {
            KERNELS(conv_kernels)
                ->fill_rows(conv_output_at(b->job, pixels[i], channels.begin), 0,
                            conv_early_bias(b->job, channels.begin), 1,
                            channels.end - channels.begin);
            conv_finish(b->job, pixels[i], 1, 1, channels);
        }
        if (count == FALLBACK_PIXELS || (count > 0 && i + 1 == b->suspect_count)) {
            compute_directly(b, gathered, count, channels);
            count = 0;
        }
    }
}

/* ---- Looking ahead: the transforms would wait for memory, which is idle during the products ----
 */

static void expect_strip(const tile_batch *b, const float *data, const winograd_strip *s,
                         interval rows, int64_t columns, int64_t channels) {
    columns = min_i64(columns, s->columns.end) - s->columns.begin;
    for (int64_t row = max_i64(rows.begin, s->rows.begin); row < min_i64(rows.end, s->rows.end);
         row++) {
        int64_t at = s->start + row * s->row_step + s->columns.begin * s->column_step;
        lookahead_add(b->ahead, data, at, s->column_step, columns, channels);
    }
}

static void expect_outputs(const tile_batch *b, interval channels) {
    const conv_layer *l = b->layer;
    int64_t first = b->group * l->outputs + channels.begin, count = channels.end - channels.begin;
    for (int64_t tile = b->tiles.begin; tile < b->tiles.end;) {
        tile_run s = strip_at(b->plan, tile, b->tiles.end);
        winograd_strip y = outputs_of(b, &s, l->y_pitch, first);
        expect_strip(b, b->job->y, &y, y.rows, s.columns, count);
        if (b->job->epilogue.residual && b->job->epilogue.residual != b->job->x) {
            winograd_strip residual = outputs_of(b, &s, l->residual_pitch, first);
            expect_strip(b, b->job->epilogue.residual, &residual, y.rows, s.columns, count);
        }
        tile += s.tiles;
    }
}

static void expect_next_inputs(const tile_batch *b) {
    const winograd_plan *p = b->plan;
    winograd_shape shape = winograd_shape_of(p->scheme);
    int64_t end = min_i64(b->tiles.end + p->batch_tiles, p->tiles);
    for (int64_t tile = b->tiles.end; tile < end;) {
        tile_run s = strip_at(p, tile, end);
        winograd_strip x = inputs_of(b, &s);
        interval rows = {0, shape.square ? shape.points : 1};
        expect_strip(b, b->job->x, &x, rows, s.tiles * shape.outputs + shape.taps,
                     b->layer->inputs);
        tile += s.tiles;
    }
}

/* ---- The three stages ---- */

/* Copies the inputs of a strip through their activation, and describes the copy instead. */
static const float *activate(const tile_batch *b, int64_t tiles, winograd_strip *inputs) {
    winograd_shape shape = winograd_shape_of(b->plan->scheme);
    int64_t width = tiles * shape.outputs + shape.taps - 1, channels = b->layer->inputs;
    int64_t left = inputs->columns.begin, columns = min_i64(inputs->columns.end, width) - left;
    int64_t end = min_i64(inputs->rows.end, shape.square ? shape.points : 1);
    float *activated = (float *)(b->scratch + b->plan->activated_at);
    for (int64_t row = inputs->rows.begin; row < end && columns > 0; row++) {
        int64_t at = inputs->start + row * inputs->row_step + left * inputs->column_step;
        KERNELS(unary_kernels)
            ->apply(&b->layer->fusion.input_activation, activated + (row * width + left) * channels,
                    channels, (const float *)b->job->x + at, inputs->column_step, columns,
                    channels);
    }
    *inputs = (winograd_strip){.start = 0,
                               .row_step = width * channels,
                               .column_step = channels,
                               .rows = inputs->rows,
                               .columns = inputs->columns,
                               .planes = inputs->planes};
    return activated;
}

/* `place` is the first tile's row in the matrices. */
static void transform_strip(const tile_batch *b, const float *x, winograd_strip inputs,
                            int64_t place, int64_t tiles) {
    const winograd_plan *p = b->plan;
    int64_t channels = winograd_channels(b->layer, p);
    float *data = b->inputs;
    if (p->lean) {
        winograd_tiles to = {.data = NULL,
                             .point_pitch = LEAN_CHANNELS,
                             .tile_pitch = p->points * LEAN_CHANNELS,
                             .count = tiles,
                             .channels = LEAN_CHANNELS};
        for (int64_t c = 0; c < channels; c += LEAN_CHANNELS, inputs.start += LEAN_CHANNELS) {
            to.data = data + c * p->points * p->batch_tiles + place * to.tile_pitch;
            KERNELS(winograd_kernels)->input(p->scheme, x, &inputs, &to);
        }
        return;
    }
    winograd_tiles to = {.data = data + place * channels,
                         .point_pitch = p->input_pitch,
                         .tile_pitch = channels,
                         .count = tiles,
                         .channels = b->layer->inputs};
    for (int64_t plane = 0; plane < p->planes.size; plane++, to.data += to.channels) {
        bool exists = plane >= inputs.planes.begin && plane < inputs.planes.end;
        KERNELS(winograd_kernels)
            ->input(p->scheme, x, exists ? &inputs : &(winograd_strip){0}, &to);
        inputs.start += exists ? inputs.plane_step : 0;
    }
}

static void transform_inputs(tile_batch *b) {
    const winograd_plan *p = b->plan;
    int64_t end = b->tiles.end + p->chunks - 1;
    for (int64_t tile = b->tiles.begin; tile < end;) {
        tile_run s = strip_at(p, tile, end);
        winograd_strip inputs = inputs_of(b, &s);
        const float *x = conv_activates_input(b->layer) ? activate(b, s.tiles, &inputs) : b->job->x;
        s.columns = min_i64(s.columns, (b->tiles.end - tile) * p->columns.tile);
        if (s.rows > 0 && s.columns > 0) {
            find_suspects(b, &s, x, &inputs);
        }
        transform_strip(b, x, inputs, b->first_row + tile - b->tiles.begin, s.tiles);
        tile += s.tiles;
    }
}

static void multiply_lean(const tile_batch *b, int64_t slab, interval channels) {
    const conv_layer *l = b->layer;
    const winograd_plan *p = b->plan;
    KERNELS(winograd_kernels)
        ->lean(&(winograd_lean){
            .weights = weights_of(b)->taps + b->group * winograd_lean_floats(l, l->outputs) +
                       winograd_lean_floats(l, channels.begin),
            .inputs = b->inputs,
            .channels = l->inputs,
            .to = {.data = b->outputs + channels.begin - winograd_slab(l, slab).begin,
                   .point_pitch = p->output_pitch,
                   .tile_pitch = p->slab_channels,
                   .count = p->batch_tiles,
                   .channels = channels.end - channels.begin},
        });
}

static void multiply(const tile_batch *b, int64_t slab, interval points, const void *after) {
    const winograd_plan *p = b->plan;
    const gemm_b *matrices = weights_of(b)->matrices + (b->group * p->slabs + slab) * p->points;
    for (int64_t point = points.begin; point < points.end; point++) {
        gemm g = {
            .rows = b->tiles.end - b->tiles.begin,
            .a = {.data = b->inputs + point * p->input_pitch,
                  .pitch = winograd_channels(b->layer, p)},
            .b = matrices[point],
            .out = b->outputs + point * p->output_pitch,
            .out_pitch = p->slab_channels,
            .upcoming = point + 1 < p->points ? matrices[point + 1].data : after,
        };
        lookahead_fetch(b->ahead, p->points - point);
        gemm_block(&g, 0, g.rows, 0, g.b.columns, b->scratch);
    }
}

static void transform_outputs(const tile_batch *b, int64_t slab) {
    const conv_job *job = b->job;
    const conv_layer *l = b->layer;
    const winograd_plan *p = b->plan;
    interval channels = winograd_slab(l, slab);
    channels.begin += b->group * l->outputs;
    channels.end += b->group * l->outputs;
    winograd_tiles from = {
        .data = b->outputs + b->first_row * p->slab_channels,
        .point_pitch = p->output_pitch,
        .tile_pitch = p->slab_channels,
        .channels = channels.end - channels.begin,
    };
    winograd_output to = {.y = job->y, .bias = conv_early_bias(job, channels.begin)};
    bool finished = conv_clamp_bounds(job, true, &to.low, &to.high);
    to.residual = finished ? job->epilogue.residual : NULL;
    for (int64_t tile = b->tiles.begin; tile < b->tiles.end;) {
        tile_run s = strip_at(p, tile, b->tiles.end);
        from.count = ceil_div(s.columns, p->columns.tile);
        to.y_strip = outputs_of(b, &s, l->y_pitch, channels.begin);
        to.residual_strip = outputs_of(b, &s, l->residual_pitch, channels.begin);
        KERNELS(winograd_kernels)->output(p->scheme, &from, &to);
        winograd_strip pixels = outputs_of(b, &s, 1, 0);
        for (int64_t row = 0; !finished && s.columns > 0 && row < s.rows; row++) {
            conv_finish(job, pixels.start + row * pixels.row_step, pixels.column_step, s.columns,
                        channels);
        }
        from.data += s.tiles * from.tile_pitch;
        tile += s.tiles;
    }
}

/* What a task most likely reads after one of its slabs, which are numbered through the groups. */
static const void *weights_after(const tile_batch *b, interval slabs, int64_t slab) {
    if (slab + 1 == slabs.end && b->tiles.end == b->plan->tiles) {
        return b->job->upcoming.data;
    }
    int64_t next = slab + 1 < slabs.end ? slab + 1 : slabs.begin;
    return weights_of(b)->matrices[next * b->plan->points].data;
}

static interval tiles_of(const winograd_plan *p, int64_t index) {
    interval units = share_of(p->tiles / p->unit, p->batches, index);
    return (interval){units.begin * p->unit,
                      index + 1 < p->batches ? units.end * p->unit : p->tiles};
}

static tile_batch batch_of(const conv_job *job, interval tiles, int worker) {
    const winograd_plan *p = job->layer->plan;
    char *scratch = conv_worker_scratch(job, worker);
    char *matrices = p->in_stages ? job->scratch : scratch;
    int64_t first_row = p->in_stages ? tiles.begin : 0;
    return (tile_batch){
        .job = job,
        .layer = job->layer,
        .plan = p,
        .scratch = scratch,
        .tiles = tiles,
        .first_row = first_row,
        .inputs = (float *)(matrices + p->inputs_at),
        .outputs = (float *)(matrices + p->outputs_at),
        .suspects =
            (int64_t *)(matrices + p->suspects_at) + first_row * p->rows.tile * p->columns.tile,
    };
}

static void run_batch(void *context, int64_t task, int worker) {
    const conv_job *job = context;
    const conv_layer *l = job->layer;
    const winograd_plan *p = l->plan;
    tile_batch b = batch_of(job, tiles_of(p, task % p->batches), worker);
    lookahead ahead;
    b.ahead = &ahead;
    interval mine = share_of(l->groups * p->slabs, p->slab_parts, task / p->batches);
    for (b.group = mine.begin / p->slabs; b.group * p->slabs < mine.end; b.group++) {
        int64_t first = b.group * p->slabs;
        interval slabs = {max_i64(mine.begin - first, 0), min_i64(mine.end - first, p->slabs)};
        b.suspect_count = 0;
        transform_inputs(&b);
        for (int64_t slab = slabs.begin; slab < slabs.end; slab++) {
            lookahead_clear(&ahead);
            if (p->looks_ahead) {
                expect_outputs(&b, winograd_slab(l, slab));
            }
            if (p->looks_ahead && slab + 1 == slabs.end) {
                expect_next_inputs(&b);
            }
            if (p->lean) {
                multiply_lean(&b, slab, winograd_slab(l, slab));
            } else {
                multiply(&b, slab, (interval){0, p->points}, weights_after(&b, mine, first + slab));
            }
            transform_outputs(&b, slab);
        }
        redo_suspects(&b, slabs);
    }
}

/* ---- One stage at a time, on all threads ---- */

static int64_t *suspect_counts(const conv_job *job) {
    return (int64_t *)(job->scratch + ((const winograd_plan *)job->layer->plan)->counts_at);
}

static void move_to_slab(tile_batch *b, int64_t slab) {
    b->outputs += slab * b->plan->points * b->plan->output_pitch;
}

static void run_inputs(void *context, int64_t task, int worker) {
    const conv_job *job = context;
    tile_batch b = batch_of(job, tiles_of(job->layer->plan, task), worker);
    transform_inputs(&b);
    suspect_counts(job)[task] = b.suspect_count;
}

/* A lean product is cut by its outputs, the others by their points. */
static int64_t products_of_slab(const winograd_plan *p) {
    return p->lean ? p->slab_channels / WINOGRAD_LEAST_CHANNELS : p->points;
}

static void run_product(void *context, int64_t task, int worker) {
    const conv_job *job = context;
    const winograd_plan *p = job->layer->plan;
    int64_t slab = task / products_of_slab(p), part = task % products_of_slab(p);
    lookahead nothing;
    lookahead_clear(&nothing);
    tile_batch b = batch_of(job, (interval){0, p->tiles}, worker);
    b.ahead = &nothing;
    move_to_slab(&b, slab);
    if (p->lean) {
        interval channels = winograd_slab(job->layer, slab);
        channels.begin += part * WINOGRAD_LEAST_CHANNELS;
        channels.end = min_i64(channels.begin + WINOGRAD_LEAST_CHANNELS, channels.end);
        multiply_lean(&b, slab, channels);
    } else {
        multiply(&b, slab, (interval){part, part + 1}, NULL);
    }
}

static void run_outputs(void *context, int64_t task, int worker) {
    const conv_job *job = context;
    const winograd_plan *p = job->layer->plan;
    int64_t batch = task / p->slabs, slab = task % p->slabs;
    tile_batch b = batch_of(job, tiles_of(p, batch), worker);
    b.suspect_count = suspect_counts(job)[batch];
    move_to_slab(&b, slab);
    transform_outputs(&b, slab);
    redo_suspects(&b, (interval){slab, slab + 1});
}

void winograd_run(const conv_job *job, thread_pool *pool) {
    const winograd_plan *p = job->layer->plan;
    if (p->in_stages) {
        pool_run(pool, p->batches, run_inputs, (void *)job);
        pool_run(pool, p->slabs * products_of_slab(p), run_product, (void *)job);
        pool_run(pool, p->batches * p->slabs, run_outputs, (void *)job);
    } else {
        pool_run(pool, p->batches * p->slab_parts, run_batch, (void *)job);
    }
}
