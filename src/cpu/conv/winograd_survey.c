/* Which weights Winograd's algorithm may take. It spreads each input's rounding error over a whole
 * tile, so it has no exact sums, no certain signs, and no taps without effect. */
#include <math.h>

#include "cpu/conv/winograd.h"
#include "kernels/survey.h"

enum {
    /* A pixel in a corner meets a single tap, so the error of its whole window must not swamp that
     * tap's product. No tap of an input channel may have this many times less than their mean
     * energy. */
    WEAKEST_TAP = 1024,
};

/* `energies` is [channels, taps]. */
static bool taps_are_even(const float *energies, int64_t channels, int64_t taps) {
    for (int64_t c = 0; c < channels; c++, energies += taps) {
        double total = 0, least = INFINITY;
        for (int64_t t = 0; t < taps; t++) {
            total += energies[t];
            least = fmin(least, energies[t]);
        }
        /* Below this the squares underflow: the channel is all but dead, as trained ones can be. */
        bool negligible = total < 0x1p-100;
        if (!negligible && !(isfinite(total) && least * (double)taps * WEAKEST_TAP >= total)) {
            return false;
        }
    }
    return true;
}

static status build_verdict(void *context, void **form) {
    const view *w = context;
    const survey_kernels *kernels = KERNELS(survey_kernels);
    int64_t outputs = w->shape[0], depth = view_span(w, 1, w->rank);
    float *energies = mem_calloc((size_t)depth, sizeof(float));
    bool *suits = *form = energies ? mem_alloc(sizeof(bool)) : NULL;
    weight_survey survey = {0};
    for (int64_t k = 0; suits && k < outputs; k++) {
        const float *column = (const float *)w->data + k * depth;
        kernels->add_columns(
            &survey,
            &(weight_columns){.data = column, .depth = depth, .columns = 1, .row_stride = 1});
        kernels->add_squares(energies, column, depth);
    }
    /* An input under a lone zero has the effect of one just outside the window. */
    if (suits) {
        *suits = !survey.integers && !survey.one_signed &&
                 has_few_zeros(&survey, outputs * depth) &&
                 taps_are_even(energies, w->shape[1], depth / w->shape[1]);
    }
    mem_free(energies);
    return suits ? SPRAT_OK : fail_memory();
}

status winograd_suits_weights(const view *weights, bool *suits) {
    static const packing how = {.build = build_verdict};
    view_key key = view_key_of(weights);
    const void *verdict = NULL;
    TRY(tensor_packed(weights->constant, &how, &key, sizeof key, (void *)weights, &verdict));
    *suits = *(const bool *)verdict;
    return SPRAT_OK;
}
