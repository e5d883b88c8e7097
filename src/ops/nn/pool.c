#include "ops/nn/pool.h"

#include <math.h>
#include <string.h>

#include "kernels/locate.h"
#include "ops/nn/pool_planes.h"

static status check_type(dtype type, bool max) {
    bool byte = type == SPRAT_U8 || type == SPRAT_I8;
    if (type == SPRAT_F32 || type == SPRAT_F64 || (max && byte)) {
        return SPRAT_OK;
    }
    return fail(SPRAT_ERROR_UNSUPPORTED, "this pool does not take %s", dtype_label(type).text);
}

/* What pooling and finding the maxima share. */
typedef struct pool_plan {
    window_geometry window;
    int64_t strides[MAX_SPATIAL];
    int64_t channels, x_pitch, y_pitch;
    bool by_planes;
    int64_t list_size; /* each worker lists the taps of a window in its scratch */
} pool_plan;

typedef struct pool_job {
    const step *step;
    const pool_plan *plan;
} pool_job;

static void arrange(step *s) {
    view_want_pixels(&s->in[0]);
    view_set_channels_last(&s->out[0]);
}

static status prepare_window(step *s, const window *w, arena *plan) {
    pool_plan *p = arena_new(plan, pool_plan, 1);
    if (!p) {
        return fail_memory();
    }
    p->window = window_resolve(w, &s->in[0], NULL, &s->out[0]);
    p->channels = s->in[0].shape[1];
    p->x_pitch = view_pixel_pitch(&s->in[0]);
    p->y_pitch = view_pixel_pitch(&s->out[0]);
    window_input_strides(&p->window, p->x_pitch, p->strides);
    p->list_size = round_up(window_most_taps(&p->window) + 1, CACHE_LINE / sizeof(int64_t));
    s->params = p;
    s->scratch_bytes = (size_t)(p->list_size * s->threads) * sizeof(int64_t);
    return SPRAT_OK;
}

static void run_pixels(const step *s, thread_pool *pool, range_fn *fn) {
    const pool_plan *p = s->params;
    int64_t pixels = s->out[0].shape[0] * window_output_count(&p->window);
    int64_t pixel_cost = (window_most_taps(&p->window) / 2 + 1) * p->channels;
    pool_long_ranges(pool, pixels, pixel_cost, fn, &(pool_job){s, p});
}

/* ---- Pooling ---- */

static status infer_pool(inference *c) {
    const pool_attrs *a = c->attrs;
    TRY(check_type(c->in[0]->type, a->kind == POOL_MAX));
    return window_infer(&a->window, c->in[0], NULL, &c->out[0]);
}

static bool takes_planes(const step *s) {
    window_geometry g =
        window_resolve(&((const pool_attrs *)s->attrs)->window, s->in, NULL, s->out);
    return pool_suits_planes(&g, s->in);
}

static void arrange_pool(step *s) {
    if (takes_planes(s)) {
        view_set_order(s->in, NULL);
    } else {
        arrange(s);
    }
}

static status prepare_pool(step *s, arena *plan) {
    TRY(prepare_window(s, &((const pool_attrs *)s->attrs)->window, plan));
    pool_plan *p = s->params;
    p->by_planes = takes_planes(s);
    if (p->by_planes) {
        s->scratch_bytes = pool_planes_worker_bytes(&p->window, s->in->type) * (size_t)s->threads;
    }
    return SPRAT_OK;
}

static pooling_fn *choose_kernel(dtype type, pool_kind kind) {
    const pooling_kernels *k = KERNELS(pooling_kernels);
    switch (type) {
    case SPRAT_U8:
        return k->max_u8;
    case SPRAT_I8:
        return k->max_i8;
    case SPRAT_F64:
        return kind == POOL_MAX ? k->max_f64 : k->sum_f64;
    default:
        return kind == POOL_MAX ? k->max_f32 : k->sum_f32;
    }
}

static double divisor_of(pool_kind kind, const window_geometry *g, const int64_t *position) {
    double divisor = 1;
    for (int i = 0; kind != POOL_MAX && i < g->rank; i++) {
        divisor *= pool_divisor_along(kind, &g->axes[i], position[i]);
    }
    return divisor;
}

static void pool_pixels(void *context, int64_t begin, int64_t end, int worker) {
    const pool_job *job = context;
    const step *s = job->step;
    const pool_plan *p = job->plan;
    const window_geometry *g = &p->window;
    pool_kind kind = ((const pool_attrs *)s->attrs)->kind;
    pooling_fn *kernel = choose_kernel(s->in[0].type, kind);
    int64_t unit = (int64_t)dtype_size(s->in[0].type);
    int64_t *offsets = (int64_t *)s->scratch + worker * p->list_size;
    int64_t outputs = window_output_count(g), image_size = window_input_count(g) * p->x_pitch;
    while (begin < end) {
        int64_t position[MAX_SPATIAL];
        pooling_run r = {
            .y = (char *)s->out[0].data + begin * p->y_pitch * unit,
            .x = (const char *)s->in[0].data + begin / outputs * image_size * unit,
            .pixels = window_run(g, begin % outputs, end - begin, position),
            .channels = p->channels,
            .y_step = p->y_pitch,
            .offsets = offsets,
        };
        r.x_step = r.pixels > 1 ? g->axes[g->rank - 1].stride * p->x_pitch : 0;
        r.taps = window_list(g, position, p->strides, offsets, NULL);
        r.divisor =
            kind == POOL_AVERAGE ? (double)max_i64(r.taps, 1) : divisor_of(kind, g, position);
        begin += r.pixels;
        if (r.x_step == r.channels && r.y_step == r.channels) {
            /* One long pixel fills the vectors, however few the channels are. */
            r.channels *= r.pixels;
            r.pixels = 1;
        }
        kernel(&r);
    }
}

static status run_pool(const step *s, const run_context *c) {
    const pool_plan *p = s->params;
    if (p->by_planes) {
        pool_planes(s, &p->window, choose_kernel(s->in->type, ((const pool_attrs *)s->attrs)->kind),
                    c->pool);
    } else {
        run_pixels(s, c->pool, pool_pixels);
    }
    return SPRAT_OK;
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)input;
    (void)output;
    return window_map_axis(&((const pool_attrs *)c->attrs)->window, NULL, axis, true);
}

static const char *const kind_names[] = {"max", "sum", "average", "average_with_padding", NULL};

const op op_pool = {
    .name = "pool",
    .flags = OP_PITCHED_CHANNELS,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(pool_attrs),
    .fields =
        (const field[]){WINDOW_FIELDS(pool_attrs), ENUM_FIELD(pool_attrs, kind, kind_names), {0}},
    .infer = infer_pool,
    .arrange = arrange_pool,
    .prepare = prepare_pool,
    .run = run_pool,
    .map_axis = map_axis,
};

/* ---- Where the maxima are ---- */

static status infer_argmax(inference *c) {
    const pool_argmax_attrs *a = c->attrs;
    c->out[0].type = SPRAT_I64;
    TRY(check_type(c->in[0]->type, true));
    return window_infer(&a->window, c->in[0], NULL, &c->out[0]);
}

static status prepare_argmax(step *s, arena *plan) {
    return prepare_window(s, &((const pool_argmax_attrs *)s->attrs)->window, plan);
}

static int64_t first_maximum(const view *x, int64_t start, const int64_t *offsets, int64_t taps) {
    int64_t best = 0;
    double largest = -INFINITY;
    for (int64_t t = 0; t < taps && !isnan(largest); t++) {
        int64_t at = start + offsets[t];
        double item =
            x->type == SPRAT_F32 ? ((const float *)x->data)[at] : element_f64(x->type, x->data, at);
        if (item > largest || isnan(item)) {
            largest = item;
            best = t;
        }
    }
    return best;
}

/* For each channel, the first tap that holds its maximum. */
static void find_maxima(const view *x, int64_t start, const int64_t *offsets, int64_t taps,
                        int64_t *best) {
    enum { STAGE = 2048 };
    int64_t channels = x->shape[1], width = STAGE / taps;
    if (x->type != SPRAT_F32 || min_i64(channels, width) < 8) {
        for (int64_t c = 0; c < channels; c++) {
            best[c] = first_maximum(x, start + c, offsets, taps);
        }
        return;
    }
    for (int64_t c = 0; c < channels; c += width) {
        float stage[STAGE];
        matrix_span m = {.type = SPRAT_F32,
                         .data = stage,
                         .rows = taps,
                         .columns = min_i64(width, channels - c),
                         .pitch = min_i64(width, channels)};
        for (int64_t t = 0; t < taps; t++) {
            memcpy(stage + t * m.pitch, (const float *)x->data + start + offsets[t] + c,
                   (size_t)m.columns * sizeof(float));
        }
        KERNELS(locate_kernels)->in_columns(best + c, &m, false, false);
    }
}

static int64_t column_major_index(const window_geometry *g, int64_t pixel) {
    int64_t index = 0;
    for (int i = g->rank - 1; i >= 0; i--) {
        index = index * g->axes[i].input + pixel % g->axes[i].input;
        pixel /= g->axes[i].input;
    }
    return index;
}

static void argmax_pixels(void *context, int64_t begin, int64_t end, int worker) {
    const pool_job *job = context;
    const step *s = job->step;
    const pool_plan *p = job->plan;
    const window_geometry *g = &p->window;
    bool column_major = ((const pool_argmax_attrs *)s->attrs)->column_major;
    int64_t *offsets = (int64_t *)s->scratch + worker * p->list_size;
    int64_t inputs = window_input_count(g), outputs = window_output_count(g);
    for (int64_t pixel = begin; pixel < end; pixel++) {
        int64_t image = pixel / outputs, position[MAX_SPATIAL];
        window_position(g, pixel % outputs, position);
        int64_t taps = window_list(g, position, p->strides, offsets, NULL);
        int64_t *y = (int64_t *)s->out[0].data + pixel * p->y_pitch;
        if (taps > 0) {
            find_maxima(s->in, image * inputs * p->x_pitch, offsets, taps, y);
        }
        for (int64_t t = 0; t < taps; t++) {
            int64_t at = offsets[t] / p->x_pitch;
            offsets[t] = column_major ? column_major_index(g, at) : at;
        }
        for (int64_t c = 0; c < p->channels; c++) {
            y[c] = taps > 0 ? (image * p->channels + c) * inputs + offsets[y[c]] : -1;
        }
    }
}

static status run_argmax(const step *s, const run_context *c) {
    run_pixels(s, c->pool, argmax_pixels);
    return SPRAT_OK;
}

const op op_pool_argmax = {
    .name = "pool_argmax",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(pool_argmax_attrs),
    .fields = (const field[]){WINDOW_FIELDS(pool_argmax_attrs),
                              FIELD(pool_argmax_attrs, column_major),
                              {0}},
    .infer = infer_argmax,
    .arrange = arrange,
    .prepare = prepare_argmax,
    .run = run_argmax,
};

value *emit_pool(builder *b, pool_kind kind, window w, value *x) {
    return emit(b, &op_pool, &(pool_attrs){.window = w, .kind = kind}, INPUTS(x));
}
