/* Runs op_best_similarity, on the kernels of kernels/similarity/. */
#include <math.h>

#include "cpu/backend.h"
#include "kernels/similarity/similarity.h"
#include "ops/math/best_similarity.h"
#include "ops/sparse/segment.h"

static size_t row_bytes(const view *v) {
    return (size_t)v->shape[v->rank - 1] * dtype_size(v->type);
}

static vector_set set_at(const void *context, int64_t index) {
    const view *in = ((const step *)context)->in, *vectors = &in[SIMILARITY_VECTORS];
    const char *data = vectors->data;
    if (vectors->rank == 3) {
        int64_t first = vectors->shape[0] == 1 ? 0 : index * vectors->shape[1];
        return (vector_set){.data = data + (size_t)first * row_bytes(vectors),
                            .count = vectors->shape[1]};
    }
    const int64_t *bounds = (const int64_t *)in[SIMILARITY_BOUNDS].data +
                            (in[SIMILARITY_BOUNDS].shape[0] > 2 ? index : 0);
    if (in[SIMILARITY_ORDER].type != SPRAT_NONE) {
        const int64_t *order = in[SIMILARITY_ORDER].data;
        return (vector_set){
            .data = data, .count = bounds[1] - bounds[0], .rows = order + bounds[0]};
    }
    return (vector_set){.data = data + (size_t)bounds[0] * row_bytes(vectors),
                        .count = bounds[1] - bounds[0]};
}

static similarity describe(const step *s) {
    const best_similarity_attrs *attrs = s->attrs;
    const view *queries = &s->in[SIMILARITY_QUERIES], *vectors = &s->in[SIMILARITY_VECTORS];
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
    const view *order = &s->in[SIMILARITY_ORDER];
    int64_t rows = s->in[SIMILARITY_VECTORS].shape[0];
    if (order->type != SPRAT_NONE) {
        for (int64_t i = 0; i < order->shape[0]; i++) {
            if ((uint64_t)((const int64_t *)order->data)[i] >= (uint64_t)rows) {
                return fail(SPRAT_ERROR_SHAPE, "the order names a row that does not exist");
            }
        }
        rows = order->shape[0];
    }
    TRY(s->in[SIMILARITY_BOUNDS].type != SPRAT_NONE ? check_bounds(&s->in[SIMILARITY_BOUNDS], rows)
                                                    : SPRAT_OK);
    similarity task = describe(s);
    similarity_run(&task, s->scratch, c->pool);
    return SPRAT_OK;
}

const implementation cpu_best_similarity = {.prepare = prepare, .run = run};
