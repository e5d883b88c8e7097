/* What all register tiles share. With constant sizes the sums stay in registers.
 *
 * The including file first defines MOST_VECTORS and MOST_ROWS(vectors, variant), and afterwards
 * multiply_fixed(). `variant` is a constant of its own, for a file with several kinds of tile. */
#pragma once

#include "kernels/isa/streaming.h"
#include "kernels/matrix/isa/f32.h"

/* The including file may name another type. Casts inside the loop would cost registers. */
#ifndef SUM_VECTOR
#define SUM_VECTOR vf
#endif
typedef SUM_VECTOR sum_vector;

ALWAYS_INLINE void clear_sums(sum_vector sums[][TILE_VECTORS], int rows, int vectors) {
    UNROLL for (int r = 0; r < rows; r++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[r][v] = (sum_vector){0};
        }
    }
}

/* Vector `v` of a step of B. */
typedef vf load_weights_fn(const char *step, int v);
/* sum + the step of A at `a` times each lane of b. */
typedef sum_vector multiply_add_fn(const char *a, vf b, sum_vector sum);
typedef vf add_fn(vf a, vf b);

ALWAYS_INLINE vf load_vector(const char *step, int v) {
    return vf_load(step + v * sizeof(vf));
}

ALWAYS_INLINE vf multiply_add_floats(const char *a, vf b, vf sum) {
    return vf_fma(vf_splat(*(const float *)a), b, sum);
}

ALWAYS_INLINE vf add_floats(vf a, vf b) {
    return a + b;
}

ALWAYS_INLINE vf add_integers(vf a, vf b) {
    return (vf)((vu)a + (vu)b);
}

/* Of A, in bytes. */
typedef struct input_sizes {
    int64_t element, step;
} input_sizes;

#define FLOAT_INPUT ((input_sizes){.element = sizeof(float), .step = sizeof(float)})

/* Sums the products of the rows from `starts` on. `prefetch` is a literal 0 for a tile that fetches
 * in its own way. */
ALWAYS_INLINE void accumulate(const tile *t, const void *const *starts, uintptr_t prefetch,
                              sum_vector sums[][TILE_VECTORS], int rows, int vectors,
                              input_sizes size, load_weights_fn *load_weights,
                              multiply_add_fn *multiply_add) {
    clear_sums(sums, rows, vectors);
    const char *a[TILE_ROWS], *b = t->b;
    UNROLL for (int r = 0; r < rows; r++) {
        a[r] = starts[r];
    }
    const int64_t *offset = t->a.offsets;
    const bool fetches = !__builtin_constant_p(prefetch);
    do {
        int64_t k = *offset * size.element + t->first_step * size.step;
        int64_t end = k + t->steps * size.step;
        do {
            vf weights[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) {
                weights[v] = load_weights(b, v);
            }
            if (fetches) {
                prefetch_to_l2(prefetch);
            }
            __asm__("" : "+r"(k)); /* or each row gets a pointer of its own to advance */
            UNROLL for (int r = 0; r < rows; r++) {
                UNROLL for (int v = 0; v < vectors; v++) {
                    sums[r][v] = multiply_add(a[r] + k, weights[v], sums[r][v]);
                }
            }
            prefetch += t->prefetch_step;
            b += t->b_pitch;
        } while ((k += size.step) < end);
    } while (++offset < t->a.offsets + t->a.segments);
}

ALWAYS_INLINE void store_sums(const tile *t, sum_vector sums[][TILE_VECTORS], int rows, int vectors,
                              add_fn *add) {
    char *to = t->sums;
    int64_t pitch = t->sums_pitch;
    if (t->add) {
        UNROLL for (int r = 0; r < rows; r++) {
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[r][v] = (sum_vector)add((vf)sums[r][v], load_vector(to + r * pitch, v));
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++, to += pitch) {
        __asm__("" : "+r"(to)); /* or every address above is kept, in a register of its own */
        UNROLL for (int v = 0; v < vectors; v++) {
            vf_store(to + v * sizeof(vf), (vf)sums[r][v]);
        }
    }
}

ALWAYS_INLINE void multiply_fixed(const tile *t, int rows, int vectors, int variant);

ALWAYS_INLINE void multiply_if_it_fits(const tile *t, int rows, int vectors, int variant) {
    if (vectors <= MOST_VECTORS && rows <= MOST_ROWS(vectors, variant)) {
        multiply_fixed(t, rows, vectors, variant);
    }
}

ALWAYS_INLINE void multiply_rows(const tile *t, int rows, int vectors, int variant) {
    switch (rows) {
    case 1:
        multiply_if_it_fits(t, 1, vectors, variant);
        break;
    case 2:
        multiply_if_it_fits(t, 2, vectors, variant);
        break;
    case 3:
        multiply_if_it_fits(t, 3, vectors, variant);
        break;
    case 4:
        multiply_if_it_fits(t, 4, vectors, variant);
        break;
    case 5:
        multiply_if_it_fits(t, 5, vectors, variant);
        break;
    case 6:
        multiply_if_it_fits(t, 6, vectors, variant);
        break;
    case 7:
        multiply_if_it_fits(t, 7, vectors, variant);
        break;
    default:
        multiply_if_it_fits(t, TILE_ROWS, vectors, variant);
    }
}

/* Calls the copy of multiply_fixed() that is made for this size. */
ALWAYS_INLINE void multiply_any(const tile *t, int rows, int vectors, int variant) {
    if (vectors == 4) {
        multiply_rows(t, rows, 4, variant);
    } else if (vectors == 3) {
        multiply_rows(t, rows, 3, variant);
    } else if (vectors == 2) {
        multiply_rows(t, rows, 2, variant);
    } else {
        multiply_rows(t, rows, 1, variant);
    }
}
