#include "ops/math/squared_distances.h"

#include "kernels/distances.h"
#include "ops/math/arithmetic.h"

enum { TILE_ROWS = 64, TILE_COLUMNS = 256 };

static status infer(inference *c) {
    const fact *x = c->in[0], *points = c->in[1];
    if ((x->type != SPRAT_F32 && x->type != SPRAT_F64) || points->type != x->type) {
        return fail(SPRAT_ERROR_MODEL, "both inputs must be float32, or both float64");
    }
    if ((x->rank != RANK_UNKNOWN && x->rank != 2) ||
        (points->rank != RANK_UNKNOWN && points->rank != 2) ||
        dim_differ(fact_dim(x, 1), fact_dim(points, 0))) {
        return fail(SPRAT_ERROR_SHAPE,
                    "the inputs must be matrices of points with equally many coordinates");
    }
    TRY(fact_set_rank(c->out, 2));
    c->out->shape[0] = fact_dim(x, 0);
    c->out->shape[1] = fact_dim(points, 1);
    return SPRAT_OK;
}

static void measure_tiles(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const step *s = context;
    const distance_kernels *kernels = KERNELS(distance_kernels);
    dtype type = s->out->type;
    int64_t rows = s->out->shape[0], columns = s->out->shape[1], depth = s->in[0].shape[1];
    int64_t across = ceil_div(columns, TILE_COLUMNS);
    for (int64_t i = begin; i < end; i++) {
        int64_t row = i / across * TILE_ROWS, column = i % across * TILE_COLUMNS;
        distance_tile tile = {
            .to = element_at(type, s->out->data, row * columns + column),
            .x = depth ? element_at(type, s->in[0].data, row * depth) : NULL,
            .points = depth ? element_at(type, s->in[1].data, column) : NULL,
            .rows = min_i64(TILE_ROWS, rows - row),
            .columns = min_i64(TILE_COLUMNS, columns - column),
            .depth = depth,
            .pitch = columns,
        };
        (type == SPRAT_F32 ? kernels->f32 : kernels->f64)(&tile);
    }
}

static status run(const step *s, const run_context *c) {
    int64_t rows = s->out->shape[0], columns = s->out->shape[1];
    int64_t work =
        min_i64(rows, TILE_ROWS) * min_i64(columns, TILE_COLUMNS) * (s->in[0].shape[1] / 4 + 1);
    pool_long_ranges(c->pool, ceil_div(rows, TILE_ROWS) * ceil_div(columns, TILE_COLUMNS), work,
                     measure_tiles, (void *)s);
    return SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    total->multiply_adds = dim_mul(fact_count(c->out), fact_dim(c->in[0], 1));
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)c;
    (void)output;
    return axis == input ? axis : AXIS_NONE;
}

const op op_squared_distances = {
    .name = "squared_distances",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer,
    .run = run,
    .cost = count_cost,
    .map_axis = map_axis,
};
