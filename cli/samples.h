/* Sound that is read as it comes, as one channel of samples between -1 and 1. */
#pragma once

#include "options.h"
#include "sound_file.h"

extern const option_group sample_options;

typedef struct sample_source {
    sound_file file; /* without a path for raw samples on standard input */
    int channels;    /* of raw samples, like the rest */
    bool floats, started;
} sample_source;

/* "-" is standard input. */
sample_source open_samples(const char *path);

/* Waits for `count` samples, and returns fewer only at the end. */
int64_t read_samples(sample_source *source, float *samples, int64_t count);
