#include "ops/math/fourier.h"

#include <string.h>

#include "kernels/fft.h"
#include "ops/index/indices.h"

enum { DFT_AXIS = 1, DFT_LENGTH };
enum { STFT_STEP = 1, STFT_WINDOW, STFT_LENGTH };

/* ---- Shapes ---- */

static status check_signal(const fact *x) {
    if (x->type != SPRAT_F32 && x->type != SPRAT_F64) {
        return fail(SPRAT_ERROR_MODEL, "the signal must be float32 or float64");
    }
    dim parts = fact_dim(x, -1);
    if ((x->rank != RANK_UNKNOWN && x->rank < 2) ||
        (dim_is_fixed(parts) && parts.value != 1 && parts.value != 2)) {
        return fail(SPRAT_ERROR_SHAPE,
                    "the signal needs a last axis of size 1 (real) or 2 (complex)");
    }
    return SPRAT_OK;
}

static status check_positive(dim number, const char *name) {
    if (dim_is_fixed(number) && (number.value < 1 || number.value > MAX_ELEMENTS)) {
        return fail(SPRAT_ERROR_SHAPE, "the %s is %s, but must be from 1 to 2^40", name,
                    dim_label(number).text);
    }
    return SPRAT_OK;
}

static dim one_side(dim length) {
    return dim_add(dim_div(length, dim_of(2)), dim_of(1));
}

static status infer_dft(inference *c) {
    const dft_attrs *attrs = c->attrs;
    const fact *x = c->in[0];
    bool to_real = attrs->inverse && attrs->one_sided;
    dim axis_item;
    TRY(check_signal(x));
    TRY(read_integer_operand(c->in[DFT_AXIS], "the axis", &axis_item));
    if (attrs->one_sided && !attrs->inverse && dim_is(fact_dim(x, -1), 2)) {
        return fail(SPRAT_ERROR_SHAPE, "a one-sided transform needs a real signal");
    }
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    TRY(fact_set_rank(c->out, x->rank));
    if (dim_is_fixed(axis_item)) {
        int axis;
        TRY(axis_resolve(axis_item.value, x->rank, &axis));
        if (axis == x->rank - 1) {
            return fail(SPRAT_ERROR_SHAPE, "the last axis holds the parts of complex numbers");
        }
        dim length = x->shape[axis];
        if (fact_is_present(c->in[DFT_LENGTH])) {
            TRY(read_integer_operand(c->in[DFT_LENGTH], "the length", &length));
        } else if (to_real) {
            length = dim_mul(dim_sub(length, dim_of(1)), dim_of(2));
        }
        TRY(check_positive(length, "length"));
        fact_copy_shape(c->out, x);
        c->out->shape[axis] = attrs->one_sided && !attrs->inverse ? one_side(length) : length;
    }
    c->out->shape[x->rank - 1] = dim_of(to_real ? 1 : 2);
    return SPRAT_OK;
}

static status infer_frame_length(const inference *c, dim *length) {
    const fact *window = c->in[STFT_WINDOW];
    bool windowed = fact_is_present(window);
    if (windowed &&
        (window->type != c->in[0]->type || (window->rank != RANK_UNKNOWN && window->rank != 1))) {
        return fail(SPRAT_ERROR_MODEL, "the window must be a vector of the signal's type");
    }
    *length = windowed ? fact_dim(window, 0) : fact_dim(c->in[0], 1);
    if (fact_is_present(c->in[STFT_LENGTH])) {
        TRY(read_integer_operand(c->in[STFT_LENGTH], "the frame length", length));
        if (windowed && dim_differ(*length, fact_dim(window, 0))) {
            return fail(SPRAT_ERROR_SHAPE, "the window must be as long as a frame, %s",
                        dim_label(*length).text);
        }
    }
    return check_positive(*length, "frame length");
}

static status infer_stft(inference *c) {
    const stft_attrs *attrs = c->attrs;
    const fact *x = c->in[0];
    dim hop, length;
    TRY(check_signal(x));
    if (x->rank != RANK_UNKNOWN && x->rank != 3) {
        return fail(SPRAT_ERROR_SHAPE, "the signal must be [batch, samples, 1 or 2]");
    }
    TRY(read_integer_operand(c->in[STFT_STEP], "the frame step", &hop));
    TRY(check_positive(hop, "frame step"));
    TRY(infer_frame_length(c, &length));
    dim spare = dim_sub(fact_dim(x, 1), length);
    if (dim_is_fixed(spare) && spare.value < 0) {
        return fail(SPRAT_ERROR_SHAPE, "the signal is shorter than a frame, %s",
                    dim_label(length).text);
    }
    TRY(fact_set_rank(c->out, 4));
    c->out->shape[0] = fact_dim(x, 0);
    c->out->shape[1] = dim_add(dim_div(spare, hop), dim_of(1));
    c->out->shape[2] = attrs->one_sided ? one_side(length) : length;
    c->out->shape[3] = dim_of(2);
    return SPRAT_OK;
}

static int map_dft_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    dim along = fact_item(c->in[DFT_AXIS], 0);
    int rank = c->in[0]->rank;
    bool kept = input == 0 && dim_is_fixed(along) && axis != axis_from_front(along.value, rank) &&
                axis != rank - 1;
    return kept ? axis : AXIS_NONE;
}

static int map_stft_axis(const inference *c, int input, int axis, int output) {
    (void)c, (void)output;
    return input == 0 && axis == 0 ? 0 : AXIS_NONE;
}

/* ---- Running ---- */

/* Both operators transform the signals of a strided view along one of its axes. */
typedef struct transform {
    fft_plan fft;
    view in, out; /* their data is the step's */
    int axis;
    bool inverse;
    int64_t signals, width;
    int64_t plane; /* doubles in each of a worker's four arrays */
} transform;

typedef struct transform_run {
    const transform *t;
    const step *s;
    const void *window;
} transform_run;

static status prepare_transform(step *s, arena *plan, transform t, int64_t length) {
    double *tables = arena_new(plan, double, fft_table_count(length));
    if (!tables) {
        return fail_memory();
    }
    fft_prepare(&t.fft, length, tables);
    t.out = s->out[0];
    t.signals = view_span(&t.out, 0, t.out.rank - 1) / t.out.shape[t.axis];
    t.width = min_i64(t.signals, FFT_WIDTH);
    /* The gap keeps the arrays out of each other's cache sets. */
    t.plane = round_up(t.fft.size * t.width, FFT_WIDTH) + (int64_t)3 * FFT_WIDTH;
    s->scratch_bytes = (size_t)(s->threads * t.plane) * 4 * sizeof(double);
    s->params = arena_copy(plan, &t, sizeof t);
    return s->params ? SPRAT_OK : fail_memory();
}

static int64_t integer_input(const step *s, int index, int64_t fallback) {
    const view *v = &s->in[index];
    return v->type == SPRAT_NONE ? fallback : element_i64(v->type, v->data, 0);
}

static status prepare_dft(step *s, arena *plan) {
    const dft_attrs *attrs = s->attrs;
    int axis = axis_from_front(integer_input(s, DFT_AXIS, 0), s->in[0].rank);
    int64_t length =
        attrs->inverse ? s->out[0].shape[axis] : integer_input(s, DFT_LENGTH, s->in[0].shape[axis]);
    transform t = {.in = s->in[0], .axis = axis, .inverse = attrs->inverse};
    return prepare_transform(s, plan, t, length);
}

static status prepare_stft(step *s, arena *plan) {
    const view *x = &s->in[0], *window = &s->in[STFT_WINDOW];
    int64_t length =
        integer_input(s, STFT_LENGTH, window->type == SPRAT_NONE ? x->shape[1] : window->shape[0]);
    int64_t hop = min_i64(integer_input(s, STFT_STEP, 0), x->shape[1]);
    view frames = {.type = x->type,
                   .rank = 4,
                   .shape = {x->shape[0], s->out[0].shape[1], length, x->shape[2]},
                   .strides = {x->strides[0], hop * x->strides[1], x->strides[1], x->strides[2]}};
    return prepare_transform(s, plan, (transform){.in = frames, .axis = 2}, length);
}

static void arrange_stft(step *s) {
    if (s->in[STFT_WINDOW].type != SPRAT_NONE) {
        view_set_order(&s->in[STFT_WINDOW], NULL);
    }
}

static int64_t signal_offset(const view *v, int axis, int64_t signal) {
    int64_t offset = 0;
    for (int a = v->rank - 2; a >= 0; a--) {
        if (a != axis) {
            offset += signal % v->shape[a] * v->strides[a];
            signal /= v->shape[a];
        }
    }
    return offset;
}

ALWAYS_INLINE double read_number(bool wide, const void *data, int64_t at) {
    return wide ? ((const double *)data)[at] : ((const float *)data)[at];
}

ALWAYS_INLINE void load_part(const transform_run *r, bool wide, int64_t offset, double *to,
                             int64_t width) {
    const transform *t = r->t;
    const void *data = r->s->in[0].data, *window = r->window;
    int64_t count = min_i64(t->in.shape[t->axis], t->fft.length), stride = t->in.strides[t->axis];
    for (int64_t i = 0; i < count; i++) {
        double sample = read_number(wide, data, offset + i * stride);
        to[i * width] = window ? sample * read_number(wide, window, i) : sample;
    }
}

ALWAYS_INLINE void store_part(const transform_run *r, bool wide, int64_t offset, const double *from,
                              int64_t width) {
    const transform *t = r->t;
    void *data = r->s->out[0].data;
    double scale = t->inverse ? 1 / (double)t->fft.length : 1;
    int64_t count = t->out.shape[t->axis], stride = t->out.strides[t->axis];
    for (int64_t i = 0; i < count; i++) {
        if (wide) {
            ((double *)data)[offset + i * stride] = from[i * width] * scale;
        } else {
            ((float *)data)[offset + i * stride] = (float)(from[i * width] * scale);
        }
    }
}

/* The spectrum of a real signal is its own conjugate, backwards. */
static void mirror(fft_signals x, int64_t length, int64_t width) {
    for (int64_t i = 1; 2 * i < length; i++) {
        for (int64_t j = 0; j < width; j++) {
            x.re[(length - i) * width + j] = x.re[i * width + j];
            x.im[(length - i) * width + j] = -x.im[i * width + j];
        }
    }
}

ALWAYS_INLINE void transform_group(const transform_run *r, bool wide, int64_t first, double *work) {
    const transform *t = r->t;
    int last = t->in.rank - 1;
    int64_t width = min_i64(t->width, t->signals - first);
    fft_signals x = {work, work + t->plane}, spare = {work + 2 * t->plane, work + 3 * t->plane};
    memset(work, 0, 2 * (size_t)t->plane * sizeof(double));
    for (int64_t j = 0; j < width; j++) {
        int64_t offset = signal_offset(&t->in, t->axis, first + j);
        for (int part = 0; part < t->in.shape[last]; part++) {
            load_part(r, wide, offset + part * t->in.strides[last], (part ? x.im : x.re) + j,
                      width);
        }
    }
    if (t->out.shape[last] == 1) {
        mirror(x, t->fft.length, width);
    }
    fft_signals y = fft_run(&t->fft, width, t->inverse ? (fft_signals){x.im, x.re} : x, spare);
    for (int64_t j = 0; j < width; j++) {
        int64_t offset = signal_offset(&t->out, t->axis, first + j);
        for (int part = 0; part < t->out.shape[last]; part++) {
            store_part(r, wide, offset + part, (part == t->inverse ? y.re : y.im) + j, width);
        }
    }
}

static void transform_groups(void *context, int64_t begin, int64_t end, int worker) {
    const transform_run *r = context;
    double *work = (double *)r->s->scratch + r->t->plane * 4 * worker;
    for (int64_t group = begin; group < end; group++) {
        if (r->t->in.type == SPRAT_F64) {
            transform_group(r, true, group * r->t->width, work);
        } else {
            transform_group(r, false, group * r->t->width, work);
        }
    }
}

static status run_windowed(const step *s, const run_context *c, const void *window) {
    const transform *t = s->params;
    transform_run r = {t, s, window};
    pool_long_ranges(c->pool, ceil_div(t->signals, t->width), 16 * t->plane, transform_groups, &r);
    return SPRAT_OK;
}

static status run_dft(const step *s, const run_context *c) {
    return run_windowed(s, c, NULL);
}

static status run_stft(const step *s, const run_context *c) {
    const view *window = &s->in[STFT_WINDOW];
    return run_windowed(s, c, window->type == SPRAT_NONE ? NULL : window->data);
}

const op op_dft = {
    .name = "dft",
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(dft_attrs),
    .fields = (const field[]){FIELD(dft_attrs, inverse), FIELD(dft_attrs, one_sided), {0}},
    .value_inputs = 1 << DFT_AXIS | 1 << DFT_LENGTH,
    .infer = infer_dft,
    .arrange = arrange_any,
    .prepare = prepare_dft,
    .run = run_dft,
    .map_axis = map_dft_axis,
};

const op op_stft = {
    .name = "stft",
    .min_inputs = 2,
    .max_inputs = 4,
    .outputs = 1,
    .attrs_size = sizeof(stft_attrs),
    .fields = (const field[]){FIELD(stft_attrs, one_sided), {0}},
    .value_inputs = 1 << STFT_STEP | 1 << STFT_LENGTH,
    .infer = infer_stft,
    .arrange = arrange_stft,
    .prepare = prepare_stft,
    .run = run_stft,
    .map_axis = map_stft_axis,
};
