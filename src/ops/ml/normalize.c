#include <math.h>

#include "ops/math/arithmetic.h"
#include "ops/ml/tabular.h"

static status infer_normalize(inference *c) {
    if (c->in[0]->type != SPRAT_F32 && c->in[0]->type != SPRAT_F64) {
        return fail(SPRAT_ERROR_MODEL, "it takes float32 or float64");
    }
    return infer_rows(c, 0, fact_dim(c->in[0], -1));
}

ALWAYS_INLINE double include(row_norm norm, double total, double x) {
    if (norm == NORM_MAX) {
        return fabs(x) > total ? fabs(x) : total;
    }
    return total + (norm == NORM_L1 ? fabs(x) : x * x);
}

/* Sums in f64, where no square of an f32 overflows. */
ALWAYS_INLINE double norm_of(row_norm norm, bool wide, const void *x, int64_t begin, int64_t end) {
    double parts[4] = {0}, total = 0;
    for (; begin + 4 <= end; begin += 4) {
        for (int k = 0; k < 4; k++) {
            parts[k] = include(norm, parts[k], number_at(wide, x, begin + k));
        }
    }
    for (; begin < end; begin++) {
        total = include(norm, total, number_at(wide, x, begin));
    }
    for (int k = 0; k < 4; k++) {
        total = include(norm == NORM_MAX ? NORM_MAX : NORM_L1, total, parts[k]);
    }
    return norm == NORM_L2 ? sqrt(total) : total;
}

ALWAYS_INLINE void normalize_rows(const step *s, int64_t begin, int64_t end, bool wide) {
    row_norm kind = ((const normalize_attrs *)s->attrs)->norm;
    int64_t length = s->in->shape[s->in->rank - 1];
    const void *x = s->in->data;
    void *y = s->out->data;
    for (int64_t i = begin * length; i < end * length;) {
        int64_t stop = i + length;
        double norm = kind == NORM_L2   ? norm_of(NORM_L2, wide, x, i, stop)
                      : kind == NORM_L1 ? norm_of(NORM_L1, wide, x, i, stop)
                                        : norm_of(NORM_MAX, wide, x, i, stop);
        norm = norm == 0 ? 1 : norm;
        for (double scale = 1 / norm; i < stop; i++) {
            if (wide) {
                ((double *)y)[i] = number_at(wide, x, i) / norm;
            } else {
                ((float *)y)[i] = (float)(number_at(wide, x, i) * scale);
            }
        }
    }
}

static void normalize_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    if (s->in->type == SPRAT_F64) {
        normalize_rows(s, begin, end, true);
    } else {
        normalize_rows(s, begin, end, false);
    }
}

static status run_normalize(const step *s, const run_context *c) {
    int64_t length = s->in->shape[s->in->rank - 1];
    pool_ranges(c->pool, view_count(s->in) / length, 8 + 4 * length, normalize_range, (void *)s);
    return SPRAT_OK;
}

static const char *const norm_names[] = {"max", "l1", "l2", NULL};

const op op_normalize = {
    .name = "normalize",
    .flags = OP_IN_PLACE,
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(normalize_attrs),
    .fields = (const field[]){ENUM_FIELD(normalize_attrs, norm, norm_names), {0}},
    .infer = infer_normalize,
    .run = run_normalize,
    .map_axis = map_axis_of_rows,
};
