#include <math.h>

#include "kernels/cast.h"
#include "ops/math/arithmetic.h"
#include "ops/math/random.h"

static status draw_infer(inference *c) {
    const fact *logits = c->in[0];
    const fact *chances = c->in[1];
    c->out[0].type = SPRAT_I64;
    if ((logits->type != SPRAT_F32 && logits->type != SPRAT_F64) || chances->type != SPRAT_F64) {
        return fail(SPRAT_ERROR_MODEL, "the logits must be floats, and the chances float64");
    }
    if ((logits->rank != RANK_UNKNOWN && logits->rank != 2) ||
        (chances->rank != RANK_UNKNOWN && chances->rank != 2) ||
        dim_differ(fact_dim(logits, 0), fact_dim(chances, 0)) || dim_is(fact_dim(logits, 1), 0)) {
        return fail(SPRAT_ERROR_SHAPE, "the logits must be [batch, classes], with a class or more");
    }
    fact_copy_shape(&c->out[0], chances);
    return SPRAT_OK;
}

static status draw_prepare(step *s, arena *plan) {
    (void)plan;
    s->scratch_bytes = (size_t)s->in[0].shape[1] * sizeof(double);
    return SPRAT_OK;
}

/* Stores the running total of a row's weights, and gives their sum. */
static double accumulate_weights(const view *logits, int64_t row, double *totals) {
    int64_t classes = logits->shape[1];
    double largest = -INFINITY;
    cast_row(SPRAT_F64, totals, logits->type, element_at(logits->type, logits->data, row * classes),
             classes);
    for (int64_t i = 0; i < classes; i++) {
        largest = totals[i] > largest ? totals[i] : largest;
    }
    binary_row(BINARY_SUB, SPRAT_F64, totals, (operand){.data = totals}, (operand){&largest, true},
               classes);
    unary_row(&(unary_function){.kind = UNARY_EXP}, SPRAT_F64, totals, totals, classes);
    double sum = 0;
    for (int64_t i = 0; i < classes; i++) {
        totals[i] = sum += totals[i];
    }
    return sum;
}

static int64_t first_above(const double *totals, int64_t count, double x) {
    int64_t low = 0;
    for (int64_t high = count - 1; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (totals[middle] > x) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

static status draw_run(const step *s, const run_context *c) {
    (void)c;
    const view *logits = &s->in[0];
    const double *chances = s->in[1].data;
    int64_t *classes = s->out[0].data;
    int64_t samples = s->out[0].shape[1];
    for (int64_t row = 0; row < logits->shape[0]; row++) {
        double sum = accumulate_weights(logits, row, s->scratch);
        if (isnan(sum)) {
            return fail(SPRAT_ERROR_SHAPE, "a row of logits has a NaN, or no finite maximum");
        }
        for (int64_t i = row * samples; i < (row + 1) * samples; i++) {
            classes[i] = first_above(s->scratch, logits->shape[1], chances[i] * sum);
        }
    }
    return SPRAT_OK;
}

const op op_draw = {
    .name = "draw",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = draw_infer,
    .prepare = draw_prepare,
    .run = draw_run,
};
