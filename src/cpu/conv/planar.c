/* Layers with too few outputs to fill a vector, such as filters and colour transforms. The vector
 * runs along the pixels instead.
 *
 * A tile of the input is staged as padded planes, one for each channel and phase of the strides.
 * Each tap is then one offset, and the whole tile one long row for kernels/mix.h. That row also
 * covers the gaps between the tile's own rows, whose results are dropped. */
#include <string.h>

#include "cpu/conv/layer.h"
#include "kernels/copy.h"
#include "kernels/mix.h"

enum { STAGE_FLOATS = 8 << 10, MOST_STAGE_FLOATS = 128 << 10, LEAST_PIXELS = 48, MOST_PHASES = 16 };

typedef struct planar_plan {
    int64_t tile[MAX_SPATIAL], tiles; /* outputs along each axis; how many tiles an image has */
    int64_t extent[MAX_SPATIAL], pitch[MAX_SPATIAL]; /* of a plane */
    int64_t phases, plane, length;
    int64_t *offsets; /* [inputs, taps] */
} planar_plan;

static int64_t halo_of(const window_axis *a) {
    return (a->size - 1) * a->dilation / a->stride;
}

/* Whole rows first, since their pixels are neighbours. False if even a small tile is too large. */
static bool choose_tile(const conv_layer *l, planar_plan *p) {
    const window_geometry *g = &l->window;
    double least = (double)l->inputs;
    p->phases = 1;
    for (int i = 0; i < g->rank; i++) {
        p->tile[i] =
            min_i64(g->axes[i].output, 2 * halo_of(&g->axes[i]) + (i + 1 == g->rank ? 128 : 1));
        p->phases = min_i64(p->phases * g->axes[i].stride, MOST_PHASES + 1);
        least *= (double)g->axes[i].stride * (double)(p->tile[i] + halo_of(&g->axes[i]));
    }
    if (p->phases > MOST_PHASES || least > MOST_STAGE_FLOATS) {
        return false;
    }
    int64_t floats = (int64_t)least / l->inputs * (l->inputs + l->outputs);
    p->plane = p->tiles = p->length = 1;
    for (int i = g->rank - 1; i >= 0; i--) {
        int64_t halo = halo_of(&g->axes[i]), across = floats / (p->tile[i] + halo);
        int64_t parts =
            ceil_div(g->axes[i].output, max_i64(STAGE_FLOATS / across - halo, p->tile[i]));
        p->tile[i] = ceil_div(g->axes[i].output, parts);
        p->tiles *= ceil_div(g->axes[i].output, p->tile[i]);
        p->extent[i] = p->tile[i] + halo;
        p->pitch[i] = p->plane;
        p->length += (p->tile[i] - 1) * p->plane;
        p->plane *= p->extent[i];
        floats = across * p->extent[i];
    }
    p->plane = round_up(p->plane, CACHE_LINE / sizeof(float)) | CACHE_LINE / sizeof(float);
    return true;
}

bool conv_suits_planar(const conv_layer *l) {
    int64_t lanes = KERNELS(matrix_kernels)->lanes, pixels = 1;
    planar_plan p;
    if (2 * l->groups * l->outputs > lanes || !choose_tile(l, &p)) {
        return false;
    }
    for (int i = 0; i < l->window.rank; i++) {
        pixels *= p.tile[i];
    }
    /* Pixels of many channels take longer to turn into planes than to read as they are. */
    bool half_full = 2 * l->groups * min_i64(l->inputs, l->outputs) >= lanes;
    bool read_in_place = l->x_pitch && (half_full || (l->inputs >= lanes && conv_suits_narrow(l)));
    return !read_in_place && pixels >= LEAST_PIXELS && p.length <= 2 * pixels &&
           p.plane <= pixels * (3 + window_tap_count(&l->window) / 4);
}

static int64_t terms_of(const conv_layer *l) {
    return l->inputs * window_tap_count(&l->window);
}

static int64_t stage_floats(const conv_layer *l) {
    const planar_plan *p = l->plan;
    return l->inputs * p->phases * p->plane;
}

static status plan(conv_layer *l, arena *memory) {
    planar_plan *p = l->plan = arena_new(memory, planar_plan, 1);
    int64_t *offsets = arena_new(memory, int64_t, terms_of(l));
    if (!p || !offsets) {
        return fail_memory();
    }
    choose_tile(l, p);
    p->offsets = offsets;
    for (int64_t term = 0; term < terms_of(l); term++) {
        int64_t rest = term, phases = 1;
        for (int i = l->window.rank - 1; i >= 0; i--) {
            const window_axis *a = &l->window.axes[i];
            int64_t reach = rest % a->size * a->dilation;
            offsets[term] +=
                reach / a->stride * p->pitch[i] + reach % a->stride * phases * p->plane;
            phases *= a->stride;
            rest /= a->size;
        }
        offsets[term] += rest * p->phases * p->plane;
    }
    l->packed_bytes = whole_lines((size_t)(l->groups * l->outputs * terms_of(l)) * sizeof(float));
    l->worker_bytes = (size_t)(stage_floats(l) + l->groups * l->outputs * p->plane) * sizeof(float);
    return SPRAT_OK;
}

/* [outputs, inputs, taps] */
static size_t pack(const conv_layer *l, const void *source, void *packed) {
    int64_t taps = conv_full_taps(l);
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t kept = conv_kept_tap(l, tap);
        for (int64_t i = 0; kept >= 0 && i < l->groups * l->outputs * l->inputs; i++) {
            ((float *)packed)[i * window_tap_count(&l->window) + kept] =
                ((const float *)source)[i * taps + tap];
        }
    }
    return l->packed_bytes;
}

/* A box of outputs in one image. */
typedef struct planar_tile {
    int64_t image, first[MAX_SPATIAL], count[MAX_SPATIAL];
} planar_tile;

static void stage_inputs(const conv_job *job, const planar_tile *t, int64_t group, float *stage) {
    const conv_layer *l = job->layer;
    const planar_plan *p = l->plan;
    const window_geometry *g = &l->window;
    int64_t shape[MAX_RANK] = {l->inputs}, to[MAX_RANK] = {p->phases * p->plane};
    int64_t from[MAX_RANK] = {l->x_strides[1]};
    for (int64_t phase = 0; phase < p->phases; phase++) {
        int64_t to_start = phase * p->plane, rest = phase;
        int64_t from_start = t->image * l->x_strides[0] + group * l->inputs * l->x_strides[1];
        bool padded = false, empty = false;
        for (int i = g->rank - 1; i >= 0; i--) {
            window_axis a = g->axes[i];
            a.pad_before -= t->first[i] * a.stride + rest % a.stride;
            a.output = t->count[i] + halo_of(&a);
            interval inside = window_outputs_of_tap(&a, 0);
            shape[i + 1] = inside.end - inside.begin;
            to[i + 1] = p->pitch[i];
            from[i + 1] = a.stride * l->x_strides[i + 2];
            to_start += inside.begin * p->pitch[i];
            from_start += window_input_at(&a, inside.begin, 0) * l->x_strides[i + 2];
            padded |= shape[i + 1] < p->extent[i];
            empty |= shape[i + 1] == 0;
            rest /= a.stride;
        }
        for (int64_t c = 0; padded && c < l->inputs; c++) {
            memset(stage + c * to[0] + phase * p->plane, 0, (size_t)p->plane * sizeof(float));
        }
        if (!empty) {
            copy_strided(sizeof(float), g->rank + 1, shape, stage + to_start, to,
                         (const float *)job->x + from_start, from, NULL);
        }
    }
    conv_activate_input(l, stage, stage_floats(l));
}

static void store_outputs(const conv_job *job, const planar_tile *t, const float *sums) {
    const conv_layer *l = job->layer;
    const planar_plan *p = l->plan;
    const window_geometry *g = &l->window;
    int64_t channels = l->groups * l->outputs, pixel = 0, span = 1, run = 1;
    int64_t shape[MAX_RANK] = {channels}, to[MAX_RANK] = {1}, from[MAX_RANK] = {p->plane};
    int64_t steps[MAX_SPATIAL];
    int outer = g->rank; /* the axes outside the runs of neighbouring pixels */
    for (int i = g->rank - 1; i >= 0; i--) {
        shape[i + 1] = t->count[i];
        steps[i] = span;
        to[i + 1] = span * l->y_pitch;
        from[i + 1] = p->pitch[i];
        pixel += t->first[i] * span;
        outer = run == span ? i : outer;
        run *= run == span ? t->count[i] : 1;
        span *= g->axes[i].output;
    }
    pixel += t->image * span;
    copy_strided(sizeof(float), g->rank + 1, shape, conv_output_at(job, pixel, 0), to, sums, from,
                 NULL);
    for (int64_t index = 0, rest = 0; rest == 0; index++) {
        int64_t start = pixel;
        rest = index;
        for (int i = outer - 1; i >= 0; i--) {
            start += rest % t->count[i] * steps[i];
            rest /= t->count[i];
        }
        if (rest == 0) {
            conv_finish(job, start, 1, run, (interval){0, channels});
        }
    }
}

static void compute_tiles(void *context, int64_t begin, int64_t end, int worker) {
    const conv_job *job = context;
    const conv_layer *l = job->layer;
    const planar_plan *p = l->plan;
    float *stage = (float *)conv_worker_scratch(job, worker), *sums = stage + stage_floats(l);
    for (int64_t index = begin; index < end; index++) {
        planar_tile t = {.image = index};
        int64_t length = 1;
        for (int i = l->window.rank - 1; i >= 0; i--) {
            int64_t outputs = l->window.axes[i].output, parts = ceil_div(outputs, p->tile[i]);
            t.first[i] = t.image % parts * p->tile[i];
            t.count[i] = min_i64(p->tile[i], outputs - t.first[i]);
            t.image /= parts;
            length += (t.count[i] - 1) * p->pitch[i];
        }
        for (int64_t group = 0; group < l->groups; group++) {
            int64_t channel = group * l->outputs;
            stage_inputs(job, &t, group, stage);
            KERNELS(mix_kernels)
                ->rows(&(row_mix){.type = SPRAT_F32,
                                  .outputs = l->outputs,
                                  .terms = terms_of(l),
                                  .length = length,
                                  .y = sums + channel * p->plane,
                                  .y_pitch = p->plane,
                                  .x = stage,
                                  .offsets = p->offsets,
                                  .weights = (const float *)job->packed + channel * terms_of(l),
                                  .weight_pitch = terms_of(l),
                                  .weight_step = 1,
                                  .bias = conv_early_bias(job, channel)});
        }
        store_outputs(job, &t, sums);
    }
}

static void run(const conv_job *job, thread_pool *pool) {
    const conv_layer *l = job->layer;
    const planar_plan *p = l->plan;
    int64_t tile_cost =
        l->groups * (stage_floats(l) + l->outputs * p->length * (2 + terms_of(l) / 4));
    pool_long_ranges(pool, l->batch * p->tiles, tile_cost, compute_tiles, (void *)job);
}

const conv_method conv_planar = {.name = "planar", .plan = plan, .pack = pack, .run = run};
