#include "kernels/distances.h"
#include "kernels/isa/vec.h"

enum { ROWS = 8 };

/* The vectors of this file hold the bits of doubles if `wide`. */
typedef double vd __attribute__((vector_size(sizeof(vf))));

ALWAYS_INLINE vf add_square(bool wide, vf sum, vf points, const void *x, int64_t i) {
    if (wide) {
        vd difference = (vd)points - ((const double *)x)[i];
        return (vf)((vd)sum + difference * difference);
    }
    vf difference = points - ((const float *)x)[i];
    return vf_fma(difference, difference, sum);
}

/* One vector of columns. `first` and `lanes` count floats. */
ALWAYS_INLINE void measure_strip(bool wide, int rows, distance_tile t, int64_t row, int64_t first,
                                 int64_t lanes) {
    int64_t pitch = t.pitch << wide;
    vf sums[ROWS] = {0};
    for (int64_t k = 0; k < t.depth; k++) {
        vf points = vf_load_n((const float *)t.points + k * pitch + first, lanes);
#pragma GCC unroll 8
        for (int r = 0; r < rows; r++) {
            sums[r] = add_square(wide, sums[r], points, t.x, (row + r) * t.depth + k);
        }
    }
#pragma GCC unroll 8
    for (int r = 0; r < rows; r++) {
        vf_store_n((float *)t.to + (row + r) * pitch + first, sums[r], lanes);
    }
}

ALWAYS_INLINE void measure(bool wide, distance_tile t) {
    for (int64_t first = 0, width = t.columns << wide; first < width; first += LANES) {
        int64_t lanes = min_i64(LANES, width - first), row = 0;
        for (; row + ROWS <= t.rows; row += ROWS) {
            measure_strip(wide, ROWS, t, row, first, lanes);
        }
        for (; row < t.rows; row++) {
            measure_strip(wide, 1, t, row, first, lanes);
        }
    }
}

static void measure_f32(const distance_tile *t) {
    measure(false, *t);
}

static void measure_f64(const distance_tile *t) {
    measure(true, *t);
}

const distance_kernels ISA_NAME(distance_kernels) = {.f32 = measure_f32, .f64 = measure_f64};
