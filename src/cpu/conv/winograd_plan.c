/* Whether and how to use Winograd's algorithm for a layer's sizes, and packing its weights. */
#include <math.h>
#include <string.h>

#include "cpu/conv/winograd.h"
#include "kernels/survey.h"

/* ---- Tiling ---- */

static const window_axis absent_axis = {
    .input = 1, .output = 1, .size = 1, .stride = 1, .dilation = 1};

static tiled_axis tile_axis(const window_geometry *g, int axis, int64_t outputs) {
    tiled_axis t = {.window = absent_axis, .tile = outputs};
    if (axis >= 0) {
        t.window = g->axes[axis];
        t.input_step = axis + 1 < g->rank ? g->axes[axis + 1].input : 1;
        t.output_step = axis + 1 < g->rank ? g->axes[axis + 1].output : 1;
    }
    if (t.window.size == 1) {
        t.window.dilation = 1;
    }
    t.tiles = ceil_div(ceil_div(t.window.output, t.window.dilation), outputs);
    return t;
}

/* False if the scheme cannot compute the layer. */
static bool tile_layer(const conv_layer *l, winograd_scheme scheme, winograd_plan *p) {
    winograd_shape s = winograd_shape_of(scheme);
    int last = l->window.rank - 1;
    bool upright = l->window.axes[last].size == 1;
    *p = (winograd_plan){
        .scheme = scheme,
        .rows = tile_axis(&l->window, last - !upright, s.square ? s.outputs : 1),
        .columns = tile_axis(&l->window, last - upright, s.outputs),
        .planes = last == 2 ? l->window.axes[0] : absent_axis,
        .points = s.square ? s.points * s.points : s.points,
    };
    const window_axis *down = &p->rows.window, *across = &p->columns.window;
    p->chunks = ceil_div(across->size, s.taps);
    bool fits = across->size == s.taps || (across->size > s.taps && s.taps == s.outputs);
    fits &= p->planes.size == 1 || (s.square && !conv_activates_input(l));
    if (!fits || down->size != (s.square ? s.taps : 1) || down->stride != 1 ||
        across->stride != 1 || down->dilation > down->output || across->dilation > across->output) {
        return false;
    }
    p->line_tiles = p->columns.tiles + p->chunks - 1;
    int64_t lines = l->batch * p->planes.output * down->dilation * p->rows.tiles * across->dilation;
    p->tiles = lines * p->line_tiles - (p->chunks - 1);
    return true;
}

/* ---- The cost model, in vector multiply-adds for one group ---- */

#define WEIGHT_COST 1.3 /* reading one float of the weights */
#define LEAN_FACTOR 1.7 /* for transforming the weights inside the product */
#define PRODUCT_SETUP 200.0
#define LEAST_SHARED_WORK 20000.0

static double vectors_of(int64_t channels) {
    return (double)ceil_div(channels, KERNELS(matrix_kernels)->lanes);
}

/* Weights come from main memory, which threads share, and that only partly overlaps with the
 * arithmetic. */
static double with_weights(const conv_layer *l, double arithmetic, int64_t depth) {
    return hypot(arithmetic, WEIGHT_COST * (double)depth * (double)l->outputs);
}

static double product_cost(const conv_layer *l, int64_t rows, int64_t depth) {
    return with_weights(l, (double)rows * (double)(depth + 6) * vectors_of(l->outputs), depth);
}

double conv_direct_cost(const conv_layer *l) {
    return product_cost(l, l->batch * window_output_count(&l->window),
                        window_tap_count(&l->window) * l->inputs);
}

static double winograd_cost(const conv_layer *l, const winograd_plan *p) {
    double each_point = winograd_shape_of(p->scheme).square ? 9 : 7;
    double transforms = (double)(p->points * p->tiles) * each_point *
                        (vectors_of(winograd_channels(l, p)) + vectors_of(l->outputs) + 1);
    if (p->lean) {
        double each_channel = LEAN_FACTOR * LEAN_POINTS * (double)round_up(p->tiles, LEAN_TILES);
        return transforms + with_weights(l,
                                         each_channel * (double)l->inputs * vectors_of(l->outputs),
                                         9 * l->inputs);
    }
    return transforms +
           (double)p->points *
               (product_cost(l, p->tiles, p->chunks * winograd_channels(l, p)) + PRODUCT_SETUP);
}

static bool can_be_lean(const conv_layer *l, const winograd_plan *p) {
    return p->scheme == WINOGRAD_4X4_3X3 && l->inputs % LEAN_CHANNELS == 0 && p->tiles <= 32 &&
           p->planes.size == 1 && l->accuracy != GEMM_ROUNDED && KERNELS(winograd_kernels)->lean;
}

static bool choose_scheme(const conv_layer *l, winograd_plan *best) {
    int64_t taps = window_tap_count(&l->window);
    if (!l->constant || l->direct_only || l->window.rank > 3 || taps < 3 ||
        taps != conv_full_taps(l) || min_i64(l->inputs, l->outputs) < WINOGRAD_LEAST_CHANNELS) {
        return false;
    }
    /* It must be clearly faster, to be worth its larger weights. */
    double least = 0.9 * conv_direct_cost(l);
    bool found = false;
    for (winograd_scheme scheme = 0; scheme < WINOGRAD_SCHEMES; scheme++) {
        winograd_plan p;
        int ways = tile_layer(l, scheme, &p) ? 1 + can_be_lean(l, &p) : 0;
        for (int way = 0; way < ways; way++) {
            p.lean = way == 1;
            if (winograd_cost(l, &p) < least) {
                least = winograd_cost(l, &p);
                *best = p;
                found = true;
            }
        }
    }
    return found;
}

double conv_winograd_cost(const conv_layer *l) {
    winograd_plan p;
    return choose_scheme(l, &p) ? winograd_cost(l, &p) : INFINITY;
}

bool conv_suits_winograd(const conv_layer *l) {
    return conv_winograd_cost(l) < INFINITY;
}

/* ---- Blocking ---- */

static int64_t depth_of(const conv_layer *l) {
    const winograd_plan *p = l->plan;
    return p->chunks * winograd_channels(l, p);
}

/* Weights that stay in the cache allow small batches of tiles, which stay there too. Others need
 * enough tiles to hide their reading. */
static int64_t best_batch_tiles(const conv_layer *l, const winograd_plan *p) {
    int64_t cache = (int64_t)(cpu()->l2_bytes / sizeof(float));
    int64_t weights = p->points * depth_of(l) * l->outputs;
    int64_t each = p->points * (winograd_channels(l, p) + p->slab_channels);
    int64_t least = weights < cache * 3 / 4 ? 24 : weights < 12 * cache ? 30 : 72;
    return clamp_i64(cache / 4 / each, least + 2 * p->chunks - 2, 72 + 4 * p->chunks);
}

/* Nearly equal slabs, of which two threads can take the same number. */
static void choose_slabs(const conv_layer *l, winograd_plan *p) {
    bool wide = min_i64(l->inputs, l->outputs) >= CONV_WIDE && p->tiles >= 32;
    p->balanced = !p->lean && (wide || l->accuracy == GEMM_ROUNDED);
    p->slabs = ceil_div(l->outputs, p->balanced ? 2 * CONV_WIDE : CONV_WIDE / 2);
    p->slabs = p->lean ? ceil_div(l->outputs, 64) : p->slabs;
    p->slabs += p->slabs > 1 && p->slabs % 2 != 0;
    p->slab_channels = round_up(winograd_slab(l, 0).end, WINOGRAD_LEAST_CHANNELS);
}

static void choose_tasks(const conv_layer *l, winograd_plan *p) {
    enum { WHOLE_TILE = 8 };   /* rows of the matrix tile */
    enum { LEAST_TILES = 24 }; /* that are worth a thread's reading all the weights */
    p->batches = max_i64((p->tiles + best_batch_tiles(l, p) / 3) / best_batch_tiles(l, p), 1);
    p->slab_parts = 1;
    int64_t floats = l->batch * window_output_count(&l->window) * (l->inputs + l->outputs);
    p->looks_ahead = !p->lean && (size_t)floats * sizeof(float) > 2 * cpu()->l2_bytes;
    double work = (double)l->groups * winograd_cost(l, p);
    int64_t threads = (int64_t)fmin(l->threads, 1 + work / LEAST_SHARED_WORK);
    p->in_stages = threads > 2 && p->tiles < LEAST_TILES * threads && l->groups == 1 &&
                   winograd_shape_of(p->scheme).square;
    if (p->in_stages) {
        p->batches = min_i64(threads, p->tiles);
        p->unit = 1;
        p->batch_tiles = round_up(p->tiles, p->lean ? LEAN_TILES : 1);
        return;
    }
    if (p->lean) {
        p->batches = 1;
        p->slab_parts = min_i64(threads, l->groups * p->slabs);
    } else if (p->batches % threads != 0 && p->batches < 4 * threads) {
        int64_t wanted = ceil_div(threads, p->batches), slabs = l->groups * p->slabs;
        if (p->batches < threads && slabs >= wanted) {
            p->slab_parts = wanted;
        } else {
            p->batches = min_i64(round_up(p->batches, threads), p->tiles);
        }
    }
    p->unit = p->tiles >= p->batches * 2 * WHOLE_TILE ? WHOLE_TILE : 1;
    int64_t most = ceil_div(p->tiles / p->unit, p->batches) * p->unit + p->tiles % p->unit;
    p->batch_tiles = round_up(most, p->lean ? LEAN_TILES : 1);
}

/* An odd number of cache lines, so that the points of a tile do not compete for cache sets. */
static int64_t point_pitch(int64_t floats) {
    return (ceil_div(floats, 16) | 1) * 16;
}

static gemm_b slab_format(const conv_layer *l, int64_t slab) {
    interval channels = winograd_slab(l, slab);
    return conv_choose_format(l, depth_of(l), channels.end - channels.begin,
                              ((const winograd_plan *)l->plan)->balanced);
}

static size_t float_bytes(int64_t floats) {
    return (size_t)floats * sizeof(float);
}

/* Adds room to a scratch, and gives its offset. */
static size_t reserve(size_t *total, size_t bytes) {
    size_t at = *total;
    *total += whole_lines(bytes);
    return at;
}

static void plan_scratch(conv_layer *l, winograd_plan *p) {
    winograd_shape s = winograd_shape_of(p->scheme);
    p->input_pitch = point_pitch((p->batch_tiles + p->chunks - 1) * winograd_channels(l, p));
    p->output_pitch = point_pitch(p->batch_tiles * p->slab_channels);
    int64_t depth = l->inputs * window_tap_count(&l->window);
    gemm_b windows = gemm_b_plain(NULL, depth, FALLBACK_PIXELS), matrix = slab_format(l, 0);
    /* The fallback has its packed windows, then the plain ones or its results. */
    size_t fallback = float_bytes(FALLBACK_PIXELS * max_i64(depth, l->outputs)) + windows.bytes;
    size_t outputs = float_bytes((p->in_stages ? p->slabs : 1) * p->points * p->output_pitch);
    int64_t columns = p->batch_tiles * s.outputs;
    int64_t activated = ((p->batch_tiles + p->chunks) * s.outputs + s.points) *
                        (s.square ? s.points : 1) * l->inputs;

    size_t *own = &l->worker_bytes, *matrices = p->in_stages ? &l->shared_bytes : own;
    *own = (size_t)max_i64((int64_t)gemm_scratch_bytes(&matrix, p->batch_tiles),
                           (int64_t)gemm_scratch_bytes(&windows, l->outputs));
    p->inputs_at = reserve(matrices, float_bytes(p->points * p->input_pitch));
    if (p->in_stages) {
        p->outputs_at = reserve(matrices, outputs);
        p->fallback_at = reserve(own, fallback);
        p->counts_at = reserve(matrices, (size_t)p->batches * sizeof(int64_t));
    } else { /* the fallback runs when the outputs are done with */
        p->fallback_at = p->outputs_at = reserve(own, outputs > fallback ? outputs : fallback);
    }
    p->guard_at = reserve(
        own, float_bytes(winograd_guard_floats(columns, p->chunks * s.taps + s.outputs - 1)));
    p->suspects_at = reserve(matrices, (size_t)(columns * p->rows.tile) * sizeof(int64_t));
    p->activated_at = reserve(own, conv_activates_input(l) ? float_bytes(activated) : 0);
}

/* ---- Weights ---- */

/* The header, the matrices' descriptions, and the importances with the shares that they sum. */
static size_t header_bytes(const conv_layer *l) {
    const winograd_plan *p = l->plan;
    int64_t floats = l->inputs * (l->groups + window_tap_count(&l->window));
    return whole_lines(sizeof(winograd_weights) +
                       (size_t)(l->groups * p->slabs * p->points) * sizeof(gemm_b) +
                       (size_t)floats * sizeof(float));
}

static status plan(conv_layer *l, arena *memory) {
    winograd_plan *p = arena_new(memory, winograd_plan, 1);
    if (!p) {
        return fail_memory();
    }
    l->plan = p;
    choose_scheme(l, p);
    choose_slabs(l, p);
    choose_tasks(l, p);
    plan_scratch(l, p);
    size_t point_bytes = 0;
    for (int64_t slab = 0; slab < p->slabs; slab++) {
        point_bytes += slab_format(l, slab).bytes;
    }
    size_t group_bytes = p->lean ? (size_t)winograd_lean_floats(l, l->outputs) * sizeof(float)
                                 : (size_t)p->points * point_bytes;
    l->packed_bytes = header_bytes(l) + (size_t)l->groups * group_bytes;
    l->packed_variant = p->scheme * 4 + p->lean * 2 + p->balanced;
    return SPRAT_OK;
}

/* A channel's share of the weights' energy, with every output counting alike. Weights that are not
 * finite give NaN, and so leave every output to the fallback. */
static void weigh_channels(const conv_layer *l, const float *weights, float *importance,
                           float *shares) {
    int64_t taps = window_tap_count(&l->window), depth = l->inputs * taps;
    memset(shares, 0, (size_t)depth * sizeof(float));
    for (int64_t k = 0; k < l->outputs; k++) {
        KERNELS(survey_kernels)->add_shares(shares, weights + k * depth, depth);
    }
    for (int64_t c = 0; c < l->inputs; c++) {
        importance[c] = 0;
        for (int64_t t = 0; t < taps; t++) {
            importance[c] += shares[c * taps + t];
        }
    }
}

/* Gives the end of the matrices, which move together if sealing shrinks them. */
static char *pack_slab(const conv_layer *l, const float *weights, int64_t slab, gemm_b *matrices,
                       char *memory) {
    const winograd_plan *p = l->plan;
    winograd_shape s = winograd_shape_of(p->scheme);
    interval channels = winograd_slab(l, slab);
    int64_t columns = channels.end - channels.begin, taps = window_tap_count(&l->window);
    gemm_b format = slab_format(l, slab);
    size_t bytes = format.bytes;
    for (int64_t point = 0; point < p->points; point++) {
        matrices[point] = format;
        matrices[point].data = memory + (size_t)point * bytes;
    }
    if (taps % s.taps != 0) {
        memset(memory, 0, (size_t)s.taps * bytes);
    }
    conv_fill(l, weights + channels.begin * l->inputs * taps, matrices,
              s.square ? s.taps * s.taps : s.taps);
    /* The matrices are laid out alike, so they are combined float by float. */
    int64_t floats = depth_of(l) * round_up(columns, KERNELS(matrix_kernels)->lanes);
    KERNELS(winograd_kernels)
        ->weights(p->scheme, matrices->data, (int64_t)(bytes / sizeof(float)), floats);
    for (int64_t point = 0; point < p->points; point++) {
        gemm_b *b = &matrices[point];
        gemm_b_seal(b);
        b->data = b->data == memory ? memory : memmove(memory, b->data, b->bytes);
        memory += b->bytes;
    }
    return memory;
}

static void pack_lean(const conv_layer *l, const float *weights, float *to) {
    int64_t lanes = KERNELS(matrix_kernels)->lanes, depth = 9 * l->inputs;
    for (int64_t k = 0; k < l->outputs; k += lanes) {
        gemm_weights vector =
            gemm_floats(weights + k * depth, depth, min_i64(lanes, l->outputs - k), 1, depth);
        gemm_b b = gemm_b_plain(to + k * depth, depth, vector.columns);
        gemm_b_pack(&b, &vector);
    }
}

static size_t pack(const conv_layer *l, const void *source, void *packed) {
    const float *weights = source;
    const winograd_plan *p = l->plan;
    winograd_weights *header = packed;
    gemm_b *matrices = (gemm_b *)(header + 1);
    float *importance = (float *)(matrices + l->groups * p->slabs * p->points);
    char *memory = (char *)packed + header_bytes(l);
    *header = (winograd_weights){
        .importance = importance, .matrices = matrices, .taps = (const float *)memory};
    for (int64_t group = 0; group < l->groups; group++) {
        weigh_channels(l, weights, importance + group * l->inputs,
                       importance + l->groups * l->inputs);
        if (p->lean) {
            pack_lean(l, weights, (float *)memory + group * winograd_lean_floats(l, l->outputs));
        }
        for (int64_t slab = 0; !p->lean && slab < p->slabs; slab++, matrices += p->points) {
            memory = pack_slab(l, weights, slab, matrices, memory);
        }
        weights += l->outputs * l->inputs * window_tap_count(&l->window);
    }
    return p->lean ? l->packed_bytes : (size_t)(memory - (char *)packed);
}

static void relink(const conv_layer *l, const void *weights, void *start, relinking r) {
    (void)weights;
    const winograd_plan *p = l->plan;
    winograd_weights *header = start;
    relink_pointer(r, (void *)&header->importance);
    relink_pointer(r, (void *)&header->matrices);
    relink_pointer(r, (void *)&header->taps);
    for (int64_t i = 0; !p->lean && i < l->groups * p->slabs * p->points; i++) {
        relink_matrix(r, (gemm_b *)(header + 1) + i);
    }
}

const conv_method conv_winograd = {
    .name = "winograd",
    .needs_pixels = true,
    .reads_weights = true,
    .plan = plan,
    .pack = pack,
    .relink = relink,
    .run = winograd_run,
};
