#include <math.h>

#include "kernels/cast.h"
#include "kernels/copy.h"
#include "ops/index/indices.h"
#include "ops/math/along.h"
#include "ops/math/arithmetic.h"
#include "ops/math/reduce.h"

enum { COLUMN_TILE = 1024, NARROW = 4 /* fewer columns are walked one by one */ };

static status infer_cumulative(inference *c) {
    const fact *x = c->in[0], *axis = c->in[1];
    bool any_type = ((const cumulative_attrs *)c->attrs)->kind != CUMULATIVE_LOG_SUM_EXP;
    if (x->type != SPRAT_F64 &&
        !(any_type && (x->type == SPRAT_F32 || x->type == SPRAT_I64 || x->type == SPRAT_I32))) {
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

/* Lines of `length` elements, at least one, that lie `pitch` apart. */
typedef struct line_set {
    int64_t count, spacing; /* from the start of one line to that of the next */
    int64_t length, pitch;
} line_set;

#define SCAN(type, expression)                                        \
    for (int64_t at = 0; at < l.count * l.spacing; at += l.spacing) { \
        type total = ((type *)to)[at] = ((const type *)from)[at];     \
        for (int64_t i = 1; i < l.length; i++) {                      \
            type x = ((const type *)from)[at + i * l.pitch];          \
            ((type *)to)[at + i * l.pitch] = total = (expression);    \
        }                                                             \
    }

static void scan_lines(cumulative_kind kind, dtype type, void *to, const void *from, line_set l) {
    bool sums = kind == CUMULATIVE_SUM;
    if (kind == CUMULATIVE_LOG_SUM_EXP) {
        SCAN(double, log_add_exp(total, x))
    } else if (type == SPRAT_F32) {
        SCAN(float, sums ? total + x : total *x)
    } else if (type == SPRAT_F64) {
        SCAN(double, sums ? total + x : total *x)
    } else if (type == SPRAT_I32) {
        SCAN(uint32_t, sums ? total + x : total * x)
    } else {
        SCAN(uint64_t, sums ? total + x : total * x)
    }
}

static void scan(const cumulative_attrs *attrs, dtype type, char *to, const char *from,
                 line_set l) {
    static const double neutral[] = {
        [CUMULATIVE_SUM] = 0, [CUMULATIVE_PRODUCT] = 1, [CUMULATIVE_LOG_SUM_EXP] = -INFINITY};
    int64_t size = (int64_t)dtype_size(type);
    if (attrs->reverse) {
        to += (l.length - 1) * l.pitch * size;
        from += (l.length - 1) * l.pitch * size;
        l.pitch = -l.pitch;
    }
    int64_t bytes = l.pitch * size;
    if (attrs->exclusive) {
        int64_t first;
        cast_row(type, &first, SPRAT_F64, &neutral[attrs->kind], 1);
        copy_strided((size_t)size, 1, &l.count, to, &l.spacing, &first, &(int64_t){0}, NULL);
        if (--l.length == 0) {
            return;
        }
        to += bytes;
    }
    if (l.spacing != 1 || l.count < NARROW || attrs->kind == CUMULATIVE_LOG_SUM_EXP) {
        scan_lines(attrs->kind, type, to, from, l);
        return;
    }
    cast_row(type, to, type, from, l.count);
    for (int64_t r = 1; r < l.length; r++) {
        binary_row(attrs->kind == CUMULATIVE_SUM ? BINARY_ADD : BINARY_MUL, type, to + r * bytes,
                   (operand){.data = to + (r - 1) * bytes}, (operand){.data = from + r * bytes},
                   l.count);
    }
}

static axis_split split_of(const step *s) {
    return split_at_axis(&s->in[0], (int)element_i64(s->in[1].type, s->in[1].data, 0));
}

static void scan_tiles(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    dtype type = s->in[0].type;
    axis_split split = split_of(s);
    int64_t tiles = ceil_div(split.inner, COLUMN_TILE);
    for (int64_t task = begin; task < end; task += split.inner == 1 ? end : 1) {
        int64_t column = task % tiles * COLUMN_TILE;
        int64_t first = task / tiles * split.length * split.inner + column;
        line_set rows = {
            .count = end - begin, .spacing = split.length, .length = split.length, .pitch = 1};
        line_set columns = {.count = min_i64(COLUMN_TILE, split.inner - column),
                            .spacing = 1,
                            .length = split.length,
                            .pitch = split.inner};
        scan(s->attrs, type, element_at(type, s->out[0].data, first),
             element_at(type, s->in[0].data, first), split.inner == 1 ? rows : columns);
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
