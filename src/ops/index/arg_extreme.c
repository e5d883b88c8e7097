#include "ops/index/arg_extreme.h"

#include "ops/index/sort_keys.h"
#include "ops/math/along.h"
#include "ops/math/arithmetic.h"
#include "ops/math/reduce.h"

enum { COLUMN_TILE = 512 };

static status infer_arg_extreme(inference *c) {
    const arg_extreme_attrs *attrs = c->attrs;
    const fact *x = c->in[0];
    fact *out = &c->out[0];
    int axis = attrs->axis;
    out->type = SPRAT_I64;
    TRY(check_ranked(x, &axis));
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    out->rank = 0;
    for (int i = 0; i < x->rank; i++) {
        if (i != axis || attrs->keep_axis) {
            out->shape[out->rank++] = i == axis ? dim_of(1) : x->shape[i];
        }
    }
    if (dim_is(x->shape[axis], 0) && dim_less(dim_of(0), fact_count(out))) {
        return fail(SPRAT_ERROR_SHAPE, "axis %d is empty, so it has no extreme", axis);
    }
    return SPRAT_OK;
}

static int map_arg_extreme_axis(const inference *c, int input, int axis, int output) {
    (void)input, (void)output;
    const arg_extreme_attrs *attrs = c->attrs;
    return axis_beside(axis, 1U << axis_from_front(attrs->axis, c->in[0]->rank), attrs->keep_axis);
}

static void arrange_arg_extreme(step *s) {
    view *x = &s->in[0];
    int axis = axis_from_front(((const arg_extreme_attrs *)s->attrs)->axis, x->rank);
    if (!locate_has_kernel(x->type) || x->shape[axis] > INT32_MAX) {
        put_innermost(x, axis);
    }
    avoid_narrow_columns(x, axis);
    arrange_like_input(s, 1U << axis);
}

static int64_t locate_by_keys(const arg_extreme_attrs *attrs, dtype type, const void *row,
                              int64_t length) {
    int64_t best = INT64_MIN, where = 0;
    bool floats = dtype_is_float(type);
    for (int64_t first = 0; first < length; first += STAGE_ELEMENTS) {
        int64_t count = min_i64(STAGE_ELEMENTS, length - first);
        stage keys;
        load_sort_keys(keys.i64, type, element_at(type, row, first), count, false);
        for (int64_t i = 0; i < count; i++) {
            int64_t key = keys.i64[i];
            key = attrs->smallest && !(floats && key == NAN_KEY) ? ~key : key;
            if (key > best || (key == best && attrs->last)) {
                best = key;
                where = first + i;
            }
        }
    }
    return where;
}

void locate_in_rows(const arg_extreme_attrs *attrs, int64_t *to, matrix_span m) {
    const locate_kernels *k = KERNELS(locate_kernels);
    if (!locate_has_kernel(m.type)) {
        for (int64_t r = 0; r < m.rows; r++) {
            to[r] =
                locate_by_keys(attrs, m.type, element_at(m.type, m.data, r * m.columns), m.columns);
        }
    } else if (m.columns > SHORT_LINE || m.rows < SHORT_LINE) {
        k->in_rows(to, &m, attrs->smallest, attrs->last);
    } else {
        for (int64_t r = 0; r < m.rows; r += COLUMN_STAGE) {
            column_stage room;
            matrix_span columns = rows_as_columns(&room, &m, r);
            k->in_columns(to + r, &columns, attrs->smallest, attrs->last);
        }
    }
}

static void locate_extremes(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const arg_extreme_attrs *attrs = s->attrs;
    const view *x = &s->in[0];
    axis_split split = split_at_axis(x, attrs->axis);
    int64_t *to = s->out[0].data, tiles = ceil_div(split.inner, COLUMN_TILE);
    if (split.inner == 1) {
        locate_in_rows(attrs, to + begin,
                       (matrix_span){.type = x->type,
                                     .data = element_at(x->type, x->data, begin * split.length),
                                     .rows = end - begin,
                                     .columns = split.length});
        return;
    }
    for (int64_t task = begin; task < end; task++) {
        int64_t outer = task / tiles, column = task % tiles * COLUMN_TILE;
        matrix_span tile = {
            .type = x->type,
            .data = element_at(x->type, x->data, outer * split.length * split.inner + column),
            .rows = split.length,
            .columns = min_i64(COLUMN_TILE, split.inner - column),
            .pitch = split.inner};
        KERNELS(locate_kernels)
            ->in_columns(to + outer * split.inner + column, &tile, attrs->smallest, attrs->last);
    }
}

static status run_arg_extreme(const step *s, const run_context *c) {
    axis_split split = split_at_axis(&s->in[0], ((const arg_extreme_attrs *)s->attrs)->axis);
    pool_ranges(c->pool, split.outer * ceil_div(split.inner, COLUMN_TILE),
                2 * split.length * min_i64(split.inner, COLUMN_TILE) + 32, locate_extremes,
                (void *)s);
    return SPRAT_OK;
}

const op op_arg_extreme = {
    .name = "arg_extreme",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .attrs_size = sizeof(arg_extreme_attrs),
    .fields = (const field[]){FIELD(arg_extreme_attrs, axis),
                              FIELD(arg_extreme_attrs, smallest),
                              FIELD(arg_extreme_attrs, last),
                              FIELD(arg_extreme_attrs, keep_axis),
                              {0}},
    .infer = infer_arg_extreme,
    .arrange = arrange_arg_extreme,
    .run = run_arg_extreme,
    .map_axis = map_arg_extreme_axis,
};
