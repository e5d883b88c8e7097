/* Products that may skip rows have a flag for each, or NULL if all are wanted. */
#pragma once

#include <string.h>

#include "kernels/window.h"

/* The first run of wanted rows in [begin, end). Past the last one, it begins at `end`. */
static inline interval next_wanted_rows(const bool *wanted, int64_t begin, int64_t end) {
    interval run = {begin, end};
    if (wanted) {
        while (run.begin < end && !wanted[run.begin]) {
            run.begin++;
        }
        for (run.end = run.begin; run.end < end && wanted[run.end]; run.end++) {
        }
    }
    return run;
}

static inline void clear_unwanted_rows(const bool *wanted, float *out, int64_t rows,
                                       int64_t columns) {
    for (int64_t row = 0; wanted && row < rows; row++) {
        if (!wanted[row]) {
            memset(out + row * columns, 0, (size_t)columns * sizeof(float));
        }
    }
}
