#include "ops/sparse/segment.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

status check_row_numbers(const fact *f, const char *name) {
    if (f->type != SPRAT_I64 || (f->rank != 1 && f->rank != RANK_UNKNOWN)) {
        return fail(SPRAT_ERROR_MODEL, "the %s must be a vector of int64", name);
    }
    return SPRAT_OK;
}

dim segment_count(const fact *bounds) {
    return dim_max(dim_sub(fact_dim(bounds, 0), dim_of(1)), dim_of(0));
}

status check_bounds(const view *bounds, int64_t rows) {
    const int64_t *at = bounds->data;
    int64_t count = bounds->shape[0];
    bool valid = count > 0 && at[0] == 0 && at[count - 1] == rows;
    for (int64_t i = 1; i < count; i++) {
        valid &= at[i - 1] <= at[i];
    }
    return valid ? SPRAT_OK
                 : fail(SPRAT_ERROR_SHAPE, "the bounds must rise from 0 to %" PRId64, rows);
}

/* A merge sort, because qsort() allocates. */
void sort_by_key(keyed_index *items, keyed_index *spare, int64_t count) {
    if (count < 2) {
        return;
    }
    int64_t half = count / 2;
    sort_by_key(items, spare, half);
    sort_by_key(items + half, spare, count - half);
    memcpy(spare, items, (size_t)half * sizeof *items);
    for (int64_t left = 0, right = half, to = 0; left < half; to++) {
        double a = spare[left].key, b = right < count ? items[right].key : NAN;
        bool takes_right = b < a || (isnan(a) && !isnan(b));
        items[to] = takes_right ? items[right] : spare[left];
        right += takes_right;
        left += !takes_right;
    }
}

static status infer_rows(inference *c) {
    TRY(check_row_numbers(c->in[1], "bounds"));
    return c->in[0]->rank == 0 ? fail(SPRAT_ERROR_SHAPE, "the input needs an axis") : SPRAT_OK;
}

static void reserve_sorting(step *s) {
    s->scratch_bytes = 2 * (size_t)s->in[0].shape[0] * sizeof(keyed_index);
}

/* ---- Reducing ---- */

static status infer_reduce(inference *c) {
    TRY(infer_rows(c));
    if (c->in[0]->type != SPRAT_F32 && c->in[0]->type != SPRAT_F64) {
        return fail(SPRAT_ERROR_MODEL, "the input must be float32 or float64");
    }
    fact_copy_shape(c->out, c->in[0]);
    c->out->shape[0] = segment_count(c->in[1]);
    return SPRAT_OK;
}

static status prepare_reduce(step *s, arena *plan) {
    (void)plan;
    if (((const segment_reduce_attrs *)s->attrs)->kind == SEGMENT_MEDIAN) {
        reserve_sorting(s);
    }
    return SPRAT_OK;
}

/* Part of one column of the input. */
typedef struct column {
    const void *data;
    bool wide;
    int64_t first, count, stride;
} column;

ALWAYS_INLINE double element_of(column c, int64_t i) {
    int64_t at = c.first + i * c.stride;
    return c.wide ? ((const double *)c.data)[at] : ((const float *)c.data)[at];
}

static double median_of(column c, keyed_index *items) {
    for (int64_t i = 0; i < c.count; i++) {
        items[i] = (keyed_index){element_of(c, i), i};
    }
    sort_by_key(items, items + c.count, c.count);
    double low = items[(c.count - 1) / 2].key, high = items[c.count / 2].key;
    return isnan(items[c.count - 1].key) ? NAN : c.count % 2 ? low : (low + high) / 2;
}

static double reduce_column(segment_kind kind, column c) {
    double result = element_of(c, 0);
    for (int64_t i = 1; kind <= SEGMENT_MEAN && i < c.count; i++) {
        result += element_of(c, i);
    }
    for (int64_t i = 1; kind > SEGMENT_MEAN && i < c.count; i++) {
        double x = element_of(c, i);
        bool wins = isnan(x) || (kind == SEGMENT_MIN ? x < result : x > result);
        result = kind == SEGMENT_PRODUCT ? result * x : wins ? x : result;
    }
    return kind == SEGMENT_MEAN ? result / (double)c.count : result;
}

static void reduce_range(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    segment_kind kind = ((const segment_reduce_attrs *)s->attrs)->kind;
    const int64_t *bounds = s->in[1].data;
    int64_t width = view_span(s->out, 1, s->out->rank);
    bool wide = s->out->type == SPRAT_F64;
    for (int64_t i = begin; i < end; i++) {
        for (int64_t k = 0; k < width; k++) {
            column c = {.data = s->in[0].data,
                        .wide = wide,
                        .first = bounds[i] * width + k,
                        .count = bounds[i + 1] - bounds[i],
                        .stride = width};
            double result = c.count == 0 ? 0
                            : kind == SEGMENT_MEDIAN
                                ? median_of(c, (keyed_index *)s->scratch + 2 * bounds[i])
                                : reduce_column(kind, c);
            if (wide) {
                ((double *)s->out->data)[i * width + k] = result;
            } else {
                ((float *)s->out->data)[i * width + k] = (float)result;
            }
        }
    }
}

static status run_reduce(const step *s, const run_context *c) {
    TRY(check_bounds(&s->in[1], s->in[0].shape[0]));
    int64_t count = s->out->shape[0];
    pool_ranges(c->pool, count, 8 + 4 * view_count(&s->in[0]) / count, reduce_range, (void *)s);
    return SPRAT_OK;
}

static int map_reduce_axis(const inference *c, int input, int axis, int output) {
    (void)c, (void)output;
    return input == 0 && axis > 0 ? axis : AXIS_NONE;
}

static const char *const kind_names[] = {"sum", "mean", "product", "min", "max", "median", NULL};

const op op_segment_reduce = {
    .name = "segment_reduce",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(segment_reduce_attrs),
    .fields = (const field[]){ENUM_FIELD(segment_reduce_attrs, kind, kind_names), {0}},
    .infer = infer_reduce,
    .prepare = prepare_reduce,
    .run = run_reduce,
    .map_axis = map_reduce_axis,
};

/* ---- A number for each row ---- */

static status infer_numbers(inference *c) {
    c->out->type = SPRAT_I64;
    TRY(infer_rows(c));
    TRY(fact_set_rank(c->out, 1));
    c->out->shape[0] = fact_dim(c->in[0], 0);
    return SPRAT_OK;
}

static status infer_rank(inference *c) {
    TRY(infer_numbers(c));
    bool fits = c->in[0]->type == SPRAT_F64 && c->in[0]->rank <= 1;
    return fits ? SPRAT_OK : fail(SPRAT_ERROR_MODEL, "the input must be a vector of float64");
}

static status prepare_rank(step *s, arena *plan) {
    (void)plan;
    reserve_sorting(s);
    return SPRAT_OK;
}

static status run_rank(const step *s, const run_context *c) {
    (void)c;
    TRY(check_bounds(&s->in[1], s->in[0].shape[0]));
    double sign = ((const segment_rank_attrs *)s->attrs)->largest_first ? -1 : 1;
    const double *x = s->in[0].data;
    const int64_t *bounds = s->in[1].data;
    keyed_index *items = s->scratch;
    for (int64_t segment = 0; segment + 1 < s->in[1].shape[0]; segment++) {
        int64_t first = bounds[segment], count = bounds[segment + 1] - first;
        for (int64_t i = 0; i < count; i++) {
            items[i] = (keyed_index){sign * x[first + i], first + i};
        }
        sort_by_key(items, items + count, count);
        for (int64_t i = 0; i < count; i++) {
            ((int64_t *)s->out->data)[items[i].index] = i;
        }
    }
    return SPRAT_OK;
}

const op op_segment_rank = {
    .name = "segment_rank",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(segment_rank_attrs),
    .fields = (const field[]){FIELD(segment_rank_attrs, largest_first), {0}},
    .infer = infer_rank,
    .prepare = prepare_rank,
    .run = run_rank,
};

static status run_owner(const step *s, const run_context *c) {
    (void)c;
    TRY(check_bounds(&s->in[1], s->in[0].shape[0]));
    const int64_t *bounds = s->in[1].data;
    int64_t *owners = s->out->data;
    for (int64_t segment = 0; segment + 1 < s->in[1].shape[0]; segment++) {
        for (int64_t row = bounds[segment], end = bounds[segment + 1]; row < end; row++) {
            owners[row] = segment;
        }
    }
    return SPRAT_OK;
}

static void arrange_owner(step *s) {
    view_set_order(&s->in[1], NULL);
}

const op op_segment_owner = {
    .name = "segment_owner",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_numbers,
    .arrange = arrange_owner,
    .run = run_owner,
};
