#include <math.h>

#include "kernels/cast.h"
#include "ops/index/indices.h"
#include "ops/math/along.h"
#include "ops/math/arithmetic.h"
#include "ops/math/reduce.h"

enum { COLUMN_TILE = STAGE_ELEMENTS, NARROW = 4 /* fewer columns are walked one by one */ };

static status infer_cumulative(inference *c) {
    const fact *x = c->in[0], *axis = c->in[1];
    bool any_type = ((const cumulative_attrs *)c->attrs)->kind != CUMULATIVE_LOG_SUM_EXP;
    if (x->type != SPRAT_F64 && !(any_type && (x->type == SPRAT_F32 || x->type == SPRAT_I64))) {
        return fail(SPRAT_ERROR_MODEL, "cannot accumulate %s", dtype_label(x->type).text);
    }
    dim along;
    TRY(read_integer_operand(axis, "the axis", &along));
    fact_copy_shape(&c->out[0], x);
    int resolved;
    bool known = x->rank != RANK_UNKNOWN && dim_is_fixed(along);
    return known ? axis_resolve(along.value, x->rank, &resolved) : SPRAT_OK;
}

static int map_cumulative_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    dim along = fact_item(c->in[1], 0);
    if (input != 0 || !dim_is_fixed(along)) {
        return AXIS_NONE;
    }
    return axis_beside(axis, 1U << axis_from_front(along.value, c->in[0]->rank), true);
}

static void arrange_cumulative(step *s) {
    arrange_like_input(s, 0);
}

static double log_add_exp(double a, double b) {
    if (a == b) { /* infinities too */
        return a + M_LN2;
    }
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

/* The totals of `count` elements that lie `pitch` apart, of which there is at least one. */
#define SCAN(type, expression)                        \
    do {                                              \
        type total = ((const type *)from)[0];         \
        ((type *)to)[0] = total;                      \
        for (int64_t i = 1; i < count; i++) {         \
            type x = ((const type *)from)[i * pitch]; \
            total = (expression);                     \
            ((type *)to)[i * pitch] = total;          \
        }                                             \
    } while (0)

static void scan_line(cumulative_kind kind, dtype type, void *to, const void *from, int64_t pitch,
                      int64_t count) {
    bool sums = kind == CUMULATIVE_SUM;
    if (kind == CUMULATIVE_LOG_SUM_EXP) {
        SCAN(double, log_add_exp(total, x));
    } else if (type == SPRAT_F32) {
        SCAN(float, sums ? total + x : total *x);
    } else if (type == SPRAT_F64) {
        SCAN(double, sums ? total + x : total *x);
    } else {
        SCAN(uint64_t, sums ? total + x : total * x);
    }
}

static void scan_columns(cumulative_kind kind, dtype type, char *to, const char *from,
                         int64_t pitch, int64_t rows, int64_t columns) {
    int64_t size = (int64_t)dtype_size(type), bytes = pitch * size;
    if (columns < NARROW || kind == CUMULATIVE_LOG_SUM_EXP) {
        for (int64_t c = 0; c < columns; c++) {
            scan_line(kind, type, to + c * size, from + c * size, pitch, rows);
        }
        return;
    }
    cast_row(type, to, type, from, columns);
    for (int64_t r = 1; r < rows; r++) {
        binary_row(kind == CUMULATIVE_SUM ? BINARY_ADD : BINARY_MUL, type, to + r * bytes,
                   to + (r - 1) * bytes, from + r * bytes, columns);
    }
}

static axis_split split_of(const step *s) {
    return split_at_axis(&s->in[0], (int)element_i64(s->in[1].type, s->in[1].data, 0));
}

static void scan_tiles(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    static const double neutral[] = {
        [CUMULATIVE_SUM] = 0, [CUMULATIVE_PRODUCT] = 1, [CUMULATIVE_LOG_SUM_EXP] = -INFINITY};
    const step *s = context;
    const cumulative_attrs *attrs = s->attrs;
    dtype type = s->in[0].type;
    axis_split split = split_of(s);
    int64_t tiles = ceil_div(split.inner, COLUMN_TILE), rows = split.length - attrs->exclusive;
    int64_t pitch = attrs->reverse ? -split.inner : split.inner;
    for (int64_t task = begin; task < end; task++) {
        int64_t column = task % tiles * COLUMN_TILE;
        int64_t columns = min_i64(COLUMN_TILE, split.inner - column);
        int64_t row = task / tiles * split.length + (attrs->reverse ? split.length - 1 : 0);
        int64_t first = row * split.inner + column;
        for (int64_t c = 0; attrs->exclusive && c < columns; c++) {
            cast_row(type, element_at(type, s->out[0].data, first + c), SPRAT_F64,
                     &neutral[attrs->kind], 1);
        }
        if (rows > 0) {
            char *to = element_at(type, s->out[0].data, first + attrs->exclusive * pitch);
            scan_columns(attrs->kind, type, to, element_at(type, s->in[0].data, first), pitch, rows,
                         columns);
        }
    }
}

static status run_cumulative(const step *s, const run_context *c) {
    axis_split split = split_of(s);
    pool_ranges(c->pool, split.outer * ceil_div(split.inner, COLUMN_TILE),
                split.length * (2 * min_i64(split.inner, COLUMN_TILE) + 16), scan_tiles, (void *)s);
    return SPRAT_OK;
}

static const char *const cumulative_names[] = {"sum", "product", "log_sum_exp", NULL};

const op op_cumulative = {
    .name = "cumulative",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(cumulative_attrs),
    .fields = (const field[]){ENUM_FIELD(cumulative_attrs, kind, cumulative_names),
                              FIELD(cumulative_attrs, exclusive),
                              FIELD(cumulative_attrs, reverse),
                              {0}},
    .value_inputs = 1U << 1,
    .infer = infer_cumulative,
    .arrange = arrange_cumulative,
    .run = run_cumulative,
    .map_axis = map_cumulative_axis,
};
