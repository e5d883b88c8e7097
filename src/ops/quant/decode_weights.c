#include "ops/quant/decode_weights.h"

#include "base/memory.h"
#include "kernels/rotation.h"

static status check_vector(const fact *vector, dim count, const char *name) {
    if (vector->type != SPRAT_F32 || dim_differ(fact_count(vector), count)) {
        return fail(SPRAT_ERROR_MODEL, "the %s must be %s elements of float32", name,
                    dim_label(count).text);
    }
    return SPRAT_OK;
}

static status infer(inference *c) {
    const decode_weights_attrs *attrs = c->attrs;
    const fact *codes = c->in[DECODE_CODES];
    c->out->type = SPRAT_F32;
    bool are_bytes = (attrs->bits == 7 || attrs->bits == 8) && codes->type == SPRAT_I8;
    if (!are_bytes && !(attrs->bits == 16 && codes->type == SPRAT_I16)) {
        return fail(SPRAT_ERROR_MODEL, "it takes int8 codes of 7 or 8 bits, or int16 codes of 16");
    }
    if (codes->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    if (codes->rank < 2) {
        return fail(SPRAT_ERROR_SHAPE, "the codes need an axis for outputs and one for inputs");
    }
    dim inputs = codes->shape[1];
    if (are_bytes && dim_is_fixed(inputs) && inputs.value % ROTATION_UNIT != 0) {
        return fail(SPRAT_ERROR_SHAPE, "the inputs must be a multiple of %d", ROTATION_UNIT);
    }
    TRY(check_vector(c->in[DECODE_SCALES], codes->shape[0], "scales"));
    TRY(check_vector(c->in[DECODE_FACTORS], inputs, "factors"));
    fact_copy_shape(c->out, codes);
    return SPRAT_OK;
}

/* The scratch has a row of ones, and then a row for each worker. */
static int64_t row_floats(const step *s) {
    return s->out->shape[1] + ROTATION_SLACK;
}

static status prepare(step *s, arena *plan) {
    (void)plan;
    s->scratch_bytes = (size_t)((1 + s->threads) * row_floats(s)) * sizeof(float);
    return SPRAT_OK;
}

static void decode_outputs(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    const view *codes = &s->in[DECODE_CODES];
    const float *scales = s->in[DECODE_SCALES].data, *factors = s->in[DECODE_FACTORS].data;
    int64_t inputs = codes->shape[1], taps = view_span(codes, 2, codes->rank);
    rotation transform = {.factors = s->scratch, .channels = inputs};
    float *row = (float *)s->scratch + (1 + worker) * row_floats(s), *weights = s->out->data;
    for (int64_t i = begin * taps; i < end * taps; i++) {
        int64_t output = i / taps, first = output * inputs * taps + i % taps;
        for (int64_t k = 0, at = first; k < inputs; k++, at += taps) {
            row[k] = codes->type == SPRAT_I8 ? (float)((const int8_t *)codes->data)[at]
                                             : (float)((const int16_t *)codes->data)[at];
        }
        if (codes->type == SPRAT_I8) {
            KERNELS(rotation_kernels)->rotate(row, row, &transform);
        }
        for (int64_t k = 0; k < inputs; k++) {
            weights[first + k * taps] = row[k] * factors[k] * scales[output];
        }
    }
}

static status run(const step *s, const run_context *c) {
    for (int64_t k = 0; k < row_floats(s); k++) {
        ((float *)s->scratch)[k] = 1;
    }
    pool_ranges(c->pool, s->out->shape[0], 8 * view_span(s->out, 1, s->out->rank), decode_outputs,
                (void *)s);
    return SPRAT_OK;
}

const op op_decode_weights = {
    .name = "decode_weights",
    .flags = OP_FOLD_LATE,
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .attrs_size = sizeof(decode_weights_attrs),
    .fields = (const field[]){FIELD(decode_weights_attrs, bits), {0}},
    .infer = infer,
    .prepare = prepare,
    .run = run,
};

/* ---- Weights that need not be kept ---- */

typedef struct weight_recipe {
    tensor *codes, *scales, *factors;
    float *weights;
} weight_recipe;

static void follow_recipe(const void *form) {
    const weight_recipe *r = form;
    const int16_t *codes = r->codes->data;
    const float *scales = r->scales->data, *factors = r->factors->data;
    int64_t inputs = r->codes->shape[1], depth = r->codes->count / r->codes->shape[0];
    int64_t taps = depth / inputs;
    for (int64_t output = 0; output < r->codes->shape[0]; output++, codes += depth) {
        float *to = r->weights + output * depth;
        for (int64_t tap = 0; tap < taps; tap++) {
            for (int64_t k = 0; k < inputs; k++) {
                to[k * taps + tap] = (float)codes[k * taps + tap] * factors[k] * scales[output];
            }
        }
    }
}

static status keep_recipe(void *context, void **form) {
    weight_recipe *r = *form = mem_alloc(sizeof *r);
    if (!r) {
        return fail_memory();
    }
    *r = *(const weight_recipe *)context;
    tensor_retain(r->codes);
    tensor_retain(r->scales);
    tensor_retain(r->factors);
    return SPRAT_OK;
}

static void free_recipe(void *form) {
    weight_recipe *r = form;
    tensor_release(r->codes);
    tensor_release(r->scales);
    tensor_release(r->factors);
    mem_free(r);
}

static bool always_holds_all(const void *form) {
    (void)form;
    return true;
}

status decode_droppable_weights(tensor *codes, tensor *scales, tensor *factors, tensor **result) {
    static const packing how = {.build = keep_recipe,
                                .destroy = free_recipe,
                                .holds_all = always_holds_all,
                                .restore = follow_recipe};
    TRY(tensor_create(SPRAT_F32, codes->rank, codes->shape, result));
    weight_recipe recipe = {
        .codes = codes, .scales = scales, .factors = factors, .weights = (*result)->data};
    follow_recipe(&recipe);
    return tensor_packed(*result, &how, NULL, 0, &recipe, &(const void *){NULL});
}
