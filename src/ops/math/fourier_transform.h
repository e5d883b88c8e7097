/* What dft and stft share. */
#pragma once

#include "kernels/fft.h"
#include "ops/math/fourier.h"

enum { DFT_AXIS = 1, DFT_LENGTH };
enum { STFT_STEP = 1, STFT_WINDOW, STFT_LENGTH };

status fourier_check_signal(const fact *x);

status fourier_check_positive(dim number, const char *name);

dim one_sided_length(dim length);

/* Both operators transform the signals of a strided view along one of its axes. */
typedef struct transform {
    fft_plan fft;
    view in, out; /* their data is the step's */
    int axis;
    bool inverse;
    int64_t signals, width;
    int64_t plane; /* doubles in each of a worker's four arrays */
} transform;

status fourier_prepare(step *s, arena *plan, transform t, int64_t length);

int64_t fourier_integer_input(const step *s, int index, int64_t fallback);

status fourier_run(const step *s, const run_context *c, const void *window);
