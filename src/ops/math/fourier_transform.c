#include <string.h>

#include "kernels/fft.h"
#include "ops/math/fourier_transform.h"

status fourier_check_signal(const fact *x) {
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

status fourier_check_positive(dim number, const char *name) {
    if (dim_is_fixed(number) && (number.value < 1 || number.value > MAX_ELEMENTS)) {
        return fail(SPRAT_ERROR_SHAPE, "the %s is %s, but must be from 1 to 2^40", name,
                    dim_label(number).text);
    }
    return SPRAT_OK;
}

dim one_sided_length(dim length) {
    return dim_add(dim_div(length, dim_of(2)), dim_of(1));
}

typedef struct transform_run {
    const transform *t;
    const step *s;
    const void *window;
} transform_run;

status fourier_prepare(step *s, arena *plan, transform t, int64_t length) {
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

int64_t fourier_integer_input(const step *s, int index, int64_t fallback) {
    const view *v = &s->in[index];
    return v->type == SPRAT_NONE ? fallback : element_i64(v->type, v->data, 0);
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

status fourier_run(const step *s, const run_context *c, const void *window) {
    const transform *t = s->params;
    transform_run r = {.t = t, .s = s, .window = window};
    pool_long_ranges(c->pool, ceil_div(t->signals, t->width), 16 * t->plane, transform_groups, &r);
    return SPRAT_OK;
}
