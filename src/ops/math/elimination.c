#include <math.h>

#include "base/watch.h"
#include "kernels/cast.h"
#include "ops/math/arithmetic.h"
#include "ops/math/elimination.h"

enum { LARGE_SIDE = 256, LONG_ROW = 12 };

static bool inverts(const node *n) {
    return n->op == &op_inverse;
}

status elimination_infer(inference *c) {
    const fact *x = c->in[0];
    if (x->type != SPRAT_F32 && x->type != SPRAT_F64) {
        return fail(SPRAT_ERROR_MODEL, "the matrices must be floats");
    }
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    if (x->rank < 2 || dim_differ(fact_dim(x, -1), fact_dim(x, -2))) {
        return fail(SPRAT_ERROR_SHAPE, "the last two axes must hold square matrices");
    }
    fact_copy_shape(&c->out[0], x);
    c->out[0].rank -= inverts(c->node) ? 0 : 2;
    return SPRAT_OK;
}

static int64_t side_of(const step *s) {
    return s->in[0].shape[s->in[0].rank - 1];
}

/* For an inverse, the identity stands beside the matrix. */
static int64_t width_of(const step *s) {
    return side_of(s) * (inverts(s->node) ? 2 : 1);
}

status elimination_prepare(step *s, arena *plan) {
    (void)plan;
    s->scratch_bytes = (size_t)(side_of(s) * width_of(s) * s->threads + 1) * sizeof(double);
    return SPRAT_OK;
}

/* Swaps the row with the largest element of column k into row k. True if it was another. */
static bool bring_up_pivot(double *m, int64_t n, int64_t width, int64_t k) {
    int64_t best = k;
    double largest = fabs(m[k * width + k]);
    for (int64_t row = k + 1; row < n; row++) {
        double candidate = m[row * width + k];
        if (fabs(candidate) > largest || isnan(candidate)) {
            best = row;
            largest = fabs(candidate);
        }
    }
    for (int64_t i = k; best != k && i < width; i++) {
        double kept = m[k * width + i];
        m[k * width + i] = m[best * width + i];
        m[best * width + i] = kept;
    }
    return best != k;
}

static void subtract_row(double *to, const double *from, double factor, int64_t count) {
    if (count >= LONG_ROW) {
        operand terms[] = {{&(double){-factor}, true}, {.data = from}, {.data = to}};
        KERNELS(binary_kernels)->multiply_add(SPRAT_F64, to, terms, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        to[i] -= factor * from[i];
    }
}

/* Leaves the upper triangle in the first n columns, and gives their determinant. */
static double eliminate(double *m, int64_t n, int64_t width) {
    double product = 1;
    for (int64_t k = 0; k < n && !(n > LARGE_SIDE && watch_stops(n * width)); k++) {
        product = bring_up_pivot(m, n, width, k) ? -product : product;
        const double *pivot = &m[k * width + k];
        product *= *pivot;
        for (int64_t row = k + 1; *pivot != 0 && row < n; row++) {
            double *below = &m[row * width + k];
            /* A start that moves seldom lets each load take its data from one earlier store. What
             * that changes left of the diagonal is never read. */
            int64_t back = width - k > LONG_ROW ? k % 8 : -1;
            subtract_row(below - back, pivot - back, *below / *pivot, width - k + back);
        }
    }
    return product;
}

/* Solves the triangle for the n columns beside it, in their place. */
static void substitute(double *m, int64_t n) {
    for (int64_t k = n - 1; k >= 0 && !(n > LARGE_SIDE && watch_stops(n * n)); k--) {
        double *row = m + k * 2 * n;
        for (int64_t later = k + 1; later < n; later++) {
            subtract_row(row + n, m + later * 2 * n + n, row[later], n);
        }
        for (int64_t i = 0; i < n; i++) {
            row[n + i] /= row[k];
        }
    }
}

static void eliminate_range(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    const view *x = &s->in[0];
    int64_t n = side_of(s), width = width_of(s);
    double *m = (double *)s->scratch + worker * n * width;
    for (int64_t item = begin; item < end; item++) {
        for (int64_t row = 0; row < n; row++) {
            for (int64_t i = 0; i < width; i++) {
                m[row * width + i] =
                    i < n ? number_at(x->type == SPRAT_F64, x->data, (item * n + row) * n + i)
                          : i - n == row;
            }
        }
        double determinant = eliminate(m, n, width);
        if (!inverts(s->node)) {
            cast_row(x->type, element_at(x->type, s->out[0].data, item), SPRAT_F64, &determinant,
                     1);
            continue;
        }
        substitute(m, n);
        for (int64_t row = 0; row < n; row++) {
            cast_row(x->type, element_at(x->type, s->out[0].data, (item * n + row) * n), SPRAT_F64,
                     m + row * width + n, n);
        }
    }
}

status elimination_run(const step *s, const run_context *c) {
    int64_t n = side_of(s), matrices = view_span(&s->in[0], 0, s->in[0].rank - 2);
    pool_long_ranges(c->pool, matrices, (n + 16) * n * width_of(s) + 1, eliminate_range, (void *)s);
    return SPRAT_OK;
}

void elimination_cost(const inference *c, cost *total) {
    dim cubes = dim_mul(fact_count(c->in[0]), fact_dim(c->in[0], -1));
    total->multiply_adds = dim_div(dim_mul(cubes, dim_of(inverts(c->node) ? 4 : 1)), dim_of(3));
}

int elimination_map_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    return axis < c->in[input]->rank - 2 ? axis : AXIS_NONE;
}
