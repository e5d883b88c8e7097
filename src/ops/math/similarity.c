#include "ops/math/similarity.h"

#include <math.h>

#include "ops/sparse/segment.h"

enum { QUERIES, VECTORS, BOUNDS, ORDER_OF_ROWS };

static bool is_bytes(dtype type) {
    return type == SPRAT_I8 || type == SPRAT_U8;
}

static status check_types(const best_similarity_attrs *attrs, dtype queries, dtype vectors) {
    bool floats = vectors == SPRAT_F32 || vectors == SPRAT_F16 || vectors == SPRAT_BF16;
    bool fits = attrs->metric == SPRAT_METRIC_DOT
                    ? queries == SPRAT_F32 && (is_bytes(vectors) || (floats && !attrs->bits))
                    : is_bytes(queries) && is_bytes(vectors) && !attrs->bits;
    return fits ? SPRAT_OK : fail(SPRAT_ERROR_MODEL, "the metric does not take these types");
}

static status check_shapes(const inference *c) {
    const best_similarity_attrs *attrs = c->attrs;
    const fact *queries = c->in[QUERIES], *vectors = c->in[VECTORS];
    bool ragged = fact_is_present(c->in[BOUNDS]);
    TRY(ragged ? check_row_numbers(c->in[BOUNDS], "bounds") : SPRAT_OK);
    if (fact_is_present(c->in[ORDER_OF_ROWS])) {
        TRY(ragged ? check_row_numbers(c->in[ORDER_OF_ROWS], "order")
                   : fail(SPRAT_ERROR_MODEL, "an order needs bounds"));
    }
    if ((vectors->rank != RANK_UNKNOWN && vectors->rank != (ragged ? 2 : 3)) ||
        (queries->rank != RANK_UNKNOWN && queries->rank != 2 && queries->rank != 3)) {
        return fail(SPRAT_ERROR_SHAPE, "the queries or the vectors have the wrong number of axes");
    }
    dim depth = fact_dim(queries, -1);
    if (dim_differ(depth, dim_mul(fact_dim(vectors, -1), dim_of(attrs->bits ? 8 : 1)))) {
        return fail(SPRAT_ERROR_SHAPE, "the queries and the vectors must have one size");
    }
    if (dim_is(depth, 0) || dim_less(dim_of(MOST_SIMILARITY_DEPTH), depth)) {
        return fail(SPRAT_ERROR_LIMIT, "vectors must have from 1 to %d elements",
                    MOST_SIMILARITY_DEPTH);
    }
    return SPRAT_OK;
}

static status infer(inference *c) {
    const best_similarity_attrs *attrs = c->attrs;
    const fact *queries = c->in[QUERIES];
    c->out->type = attrs->summed ? SPRAT_F64 : SPRAT_F32;
    TRY(check_types(attrs, queries->type, c->in[VECTORS]->type));
    TRY(check_shapes(c));
    TRY(fact_set_rank(c->out, 1));
    if (queries->rank != RANK_UNKNOWN) {
        c->out->shape[0] = fact_is_present(c->in[BOUNDS]) ? segment_count(c->in[BOUNDS])
                                                          : fact_dim(c->in[VECTORS], 0);
    }
    if (queries->rank == 3) {
        fact sets = *queries;
        sets.rank = 1;
        TRY(fact_broadcast(c->out, &sets));
    }
    if (!attrs->summed) {
        c->out->shape[c->out->rank++] = fact_dim(queries, -2);
    }
    return SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    const fact *queries = c->in[QUERIES], *vectors = c->in[VECTORS];
    if (queries->rank >= 2 && vectors->rank >= 2) {
        dim rows =
            vectors->rank == 3 ? dim_mul(c->out->shape[0], vectors->shape[1]) : vectors->shape[0];
        total->multiply_adds = dim_mul(rows, fact_span(queries, queries->rank - 2, queries->rank));
    }
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    const best_similarity_attrs *attrs = c->attrs;
    if (input > VECTORS) {
        return AXIS_NONE;
    }
    if (c->in[input]->rank == 3 && axis == 0) {
        return 0;
    }
    return input == QUERIES && axis == c->in[QUERIES]->rank - 2 && !attrs->summed ? 1 : AXIS_NONE;
}

static size_t row_bytes(const view *v) {
    return (size_t)v->shape[v->rank - 1] * dtype_size(v->type);
}

static vector_set set_at(const void *context, int64_t index) {
    const view *in = ((const step *)context)->in, *vectors = &in[VECTORS];
    const char *data = vectors->data;
    if (vectors->rank == 3) {
        int64_t first = vectors->shape[0] == 1 ? 0 : index * vectors->shape[1];
        return (vector_set){data + (size_t)first * row_bytes(vectors), vectors->shape[1]};
    }
    const int64_t *bounds =
        (const int64_t *)in[BOUNDS].data + (in[BOUNDS].shape[0] > 2 ? index : 0);
    if (in[ORDER_OF_ROWS].type != SPRAT_NONE) {
        const int64_t *order = in[ORDER_OF_ROWS].data;
        return (vector_set){data, bounds[1] - bounds[0], order + bounds[0]};
    }
    return (vector_set){data + (size_t)bounds[0] * row_bytes(vectors), bounds[1] - bounds[0]};
}

static similarity describe(const step *s) {
    const best_similarity_attrs *attrs = s->attrs;
    const view *queries = &s->in[QUERIES], *vectors = &s->in[VECTORS];
    return (similarity){
        .metric = attrs->metric,
        .depth = queries->shape[queries->rank - 1],
        .queries = queries->data,
        .query_count = queries->shape[queries->rank - 2],
        .own_queries = queries->rank == 3 && queries->shape[0] > 1,
        .set_count = s->out->shape[0],
        .vector_count =
            vectors->rank == 3 ? s->out->shape[0] * vectors->shape[1] : vectors->shape[0],
        .set_at = set_at,
        .context = s,
        .set_type = vectors->type,
        .row_bytes = row_bytes(vectors),
        .bits = attrs->bits,
        .keeps_nan = attrs->keeps_nan,
        .empty = attrs->empty_is_zero ? 0 : -INFINITY,
        .best = attrs->summed ? NULL : s->out->data,
        .sums = attrs->summed ? s->out->data : NULL,
    };
}

static status prepare(step *s, arena *plan) {
    (void)plan;
    similarity task = describe(s);
    s->scratch_bytes = similarity_scratch_bytes(&task) * (size_t)s->threads;
    return SPRAT_OK;
}

static status run(const step *s, const run_context *c) {
    const view *order = &s->in[ORDER_OF_ROWS];
    int64_t rows = s->in[VECTORS].shape[0];
    if (order->type != SPRAT_NONE) {
        for (int64_t i = 0; i < order->shape[0]; i++) {
            if ((uint64_t)((const int64_t *)order->data)[i] >= (uint64_t)rows) {
                return fail(SPRAT_ERROR_SHAPE, "the order names a row that does not exist");
            }
        }
        rows = order->shape[0];
    }
    TRY(s->in[BOUNDS].type != SPRAT_NONE ? check_bounds(&s->in[BOUNDS], rows) : SPRAT_OK);
    similarity task = describe(s);
    similarity_run(&task, s->scratch, c->pool);
    return SPRAT_OK;
}

static const char *const metric_names[] = {"dot", "hamming", "inverse_hamming", NULL};
static const char *const bit_order_names[] = {"none", "big", "little", NULL};

const op op_best_similarity = {
    .name = "best_similarity",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 2,
    .max_inputs = 4,
    .outputs = 1,
    .attrs_size = sizeof(best_similarity_attrs),
    .fields = (const field[]){ENUM_FIELD(best_similarity_attrs, metric, metric_names),
                              ENUM_FIELD(best_similarity_attrs, bits, bit_order_names),
                              FIELD(best_similarity_attrs, keeps_nan),
                              FIELD(best_similarity_attrs, empty_is_zero),
                              FIELD(best_similarity_attrs, summed),
                              {0}},
    .infer = infer,
    .prepare = prepare,
    .run = run,
    .cost = count_cost,
    .map_axis = map_axis,
};
