#include <math.h>
#include <string.h>

#include "ops/math/fourier.h"

enum { BANDS, DFT_LENGTH, SAMPLE_RATE, LOW_HERTZ, HIGH_HERTZ, INPUT_COUNT };

static status infer(inference *c) {
    c->out->type = SPRAT_F64;
    for (int i = 0; i < INPUT_COUNT; i++) {
        dtype type = c->in[i]->type;
        bool fits = i < LOW_HERTZ ? dtype_fits_int64(type) : type == SPRAT_F32 || type == SPRAT_F64;
        if (!fits || dim_differ(fact_count(c->in[i]), dim_of(1))) {
            return fail(SPRAT_ERROR_MODEL, "the inputs must be three int64s and two floats");
        }
    }
    dim bands = fact_item(c->in[BANDS], 0), length = fact_item(c->in[DFT_LENGTH], 0);
    if (dim_less(bands, dim_of(0)) || dim_less(length, dim_of(0))) {
        return fail(SPRAT_ERROR_SHAPE, "the number of bands and the length cannot be negative");
    }
    TRY(fact_set_rank(c->out, 2));
    c->out->shape[0] = dim_add(dim_div(length, dim_of(2)), dim_of(1));
    c->out->shape[1] = bands;
    return SPRAT_OK;
}

static double number(const step *s, int input) {
    return element_f64(s->in[input].type, s->in[input].data, 0);
}

static double to_mel(double hertz) {
    return 2595 * log10(1 + hertz / 700);
}

/* The bin at which triangle `index` starts, the one before it peaks and the one before that ends.
 */
static double corner(const step *s, int64_t index) {
    double low = to_mel(number(s, LOW_HERTZ)), high = to_mel(number(s, HIGH_HERTZ));
    double mel = low + (high - low) / (number(s, BANDS) + 2) * (double)index;
    double hertz = 700 * (pow(10, mel / 2595) - 1);
    return floor((number(s, DFT_LENGTH) + 1) * hertz / number(s, SAMPLE_RATE));
}

static status run(const step *s, const run_context *c) {
    (void)c;
    int64_t bins = s->out[0].shape[0], bands = s->out[0].shape[1];
    double *weights = s->out[0].data;
    memset(weights, 0, view_bytes(&s->out[0]));
    for (int64_t band = 0; band < bands; band++) {
        double start = corner(s, band), peak = corner(s, band + 1), end = corner(s, band + 2);
        if (!(0 <= start && start <= peak && peak < (double)bins && end <= (double)bins)) {
            return fail(SPRAT_ERROR_SHAPE, "the edges must rise from 0 to half the sample rate");
        }
        for (int64_t bin = (int64_t)start; bin <= (int64_t)peak || (double)bin < end; bin++) {
            double at = (double)bin;
            weights[bin * bands + band] = at < peak   ? (at - start) / (peak - start)
                                          : at > peak ? (end - at) / (end - peak)
                                                      : 1;
        }
    }
    return SPRAT_OK;
}

const op op_mel_weights = {
    .name = "mel_weights",
    .min_inputs = INPUT_COUNT,
    .max_inputs = INPUT_COUNT,
    .outputs = 1,
    .value_inputs = 1 << BANDS | 1 << DFT_LENGTH,
    .infer = infer,
    .run = run,
};
