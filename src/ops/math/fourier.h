/* Fourier transforms, for f32 and f64. The last axis has size 1 for real numbers, and size 2 for
 * the real and imaginary parts of complex ones. */
#pragma once

#include "graph/builder.h"

/* (x, axis, length?): transforms x along an axis, cut or padded with zeros to `length`. */
extern const op op_dft;
typedef struct dft_attrs {
    bool inverse;
    bool one_sided; /* the spectrum has length / 2 + 1 bins, and the signal is real */
} dft_attrs;

/* (signal [batch, samples, parts], step, window?, length?) -> [batch, frames, bins, 2] */
extern const op op_stft;
typedef struct stft_attrs {
    bool one_sided;
} stft_attrs;

/* (bands, dft_length, sample_rate, low_hertz, high_hertz) -> f64 [dft_length / 2 + 1, bands]
 * Triangular filters on the mel scale, as ONNX places them. */
extern const op op_mel_weights;
