#include "ops/math/best_similarity.h"

#include "ops/sparse/segment.h"

static bool is_bytes(dtype type) {
    return type == SPRAT_I8 || type == SPRAT_U8;
}

static status check_types(const best_similarity_attrs *attrs, dtype queries, dtype vectors) {
    bool floats = vectors == SPRAT_F32 || dtype_is_half(vectors);
    bool fits = attrs->metric == SPRAT_METRIC_DOT
                    ? queries == SPRAT_F32 && (is_bytes(vectors) || (floats && !attrs->bits))
                    : is_bytes(queries) && is_bytes(vectors) && !attrs->bits;
    return fits ? SPRAT_OK : fail(SPRAT_ERROR_MODEL, "the metric does not take these types");
}

static status check_shapes(const inference *c) {
    const best_similarity_attrs *attrs = c->attrs;
    const fact *queries = c->in[SIMILARITY_QUERIES], *vectors = c->in[SIMILARITY_VECTORS];
    bool ragged = fact_is_present(c->in[SIMILARITY_BOUNDS]);
    TRY(ragged ? check_row_numbers(c->in[SIMILARITY_BOUNDS], "bounds") : SPRAT_OK);
    if (fact_is_present(c->in[SIMILARITY_ORDER])) {
        TRY(ragged ? check_row_numbers(c->in[SIMILARITY_ORDER], "order")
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
    const fact *queries = c->in[SIMILARITY_QUERIES];
    c->out->type = attrs->summed ? SPRAT_F64 : SPRAT_F32;
    TRY(check_types(attrs, queries->type, c->in[SIMILARITY_VECTORS]->type));
    TRY(check_shapes(c));
    TRY(fact_set_rank(c->out, 1));
    if (queries->rank != RANK_UNKNOWN) {
        c->out->shape[0] = fact_is_present(c->in[SIMILARITY_BOUNDS])
                               ? segment_count(c->in[SIMILARITY_BOUNDS])
                               : fact_dim(c->in[SIMILARITY_VECTORS], 0);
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
    const fact *queries = c->in[SIMILARITY_QUERIES], *vectors = c->in[SIMILARITY_VECTORS];
    if (queries->rank >= 2 && vectors->rank >= 2) {
        dim rows =
            vectors->rank == 3 ? dim_mul(c->out->shape[0], vectors->shape[1]) : vectors->shape[0];
        total->multiply_adds = dim_mul(rows, fact_span(queries, queries->rank - 2, queries->rank));
    }
}

static int map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    const best_similarity_attrs *attrs = c->attrs;
    if (input > SIMILARITY_VECTORS) {
        return AXIS_NONE;
    }
    if (c->in[input]->rank == 3 && axis == 0) {
        return 0;
    }
    return input == SIMILARITY_QUERIES && axis == c->in[SIMILARITY_QUERIES]->rank - 2 &&
                   !attrs->summed
               ? 1
               : AXIS_NONE;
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
    .cost = count_cost,
    .map_axis = map_axis,
};
