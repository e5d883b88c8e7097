#include "model/compare.h"

#include <math.h>
#include <string.h>

#include "ops/math/elementwise.h"

enum { CHUNK = 256 };

/* A norm, as scale * sqrt(sum), so that squares can neither overflow nor vanish. */
typedef struct norm {
    double scale, sum;
} norm;

static void add_square(norm *n, double x) {
    double size = fabs(x);
    if (size > n->scale) {
        *n = (norm){.scale = size, .sum = 1 + n->sum * (n->scale / size) * (n->scale / size)};
    } else if (size > 0) {
        n->sum += (size / n->scale) * (size / n->scale);
    }
}

static void widen(double *to, const sprat_tensor *t, size_t first, int64_t count) {
    convert_elements(SPRAT_F64, to, t->dtype, (const char *)t->data + first * dtype_size(t->dtype),
                     count);
}

static double relative_error(const sprat_tensor *actual, const sprat_tensor *expected) {
    norm difference = {0}, whole = {0};
    for (size_t first = 0, count = element_count(actual); first < count; first += CHUNK) {
        double a[CHUNK], b[CHUNK];
        int64_t size = min_i64((int64_t)(count - first), CHUNK);
        widen(a, actual, first, size);
        widen(b, expected, first, size);
        for (int64_t i = 0; i < size; i++) {
            if (isfinite(a[i]) && isfinite(b[i])) {
                add_square(&difference, a[i] / 2 - b[i] / 2);
                add_square(&whole, b[i]);
            } else if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i]))) {
                return INFINITY;
            }
        }
    }
    return whole.scale > 0 ? difference.scale / whole.scale * 2 * sqrt(difference.sum / whole.sum)
                           : difference.scale * 2 * sqrt(difference.sum);
}

static double element_error(const sprat_tensor *actual, const sprat_tensor *expected, size_t i) {
    if (dtype_is_container(actual->dtype)) {
        return tensor_error((const sprat_tensor *)actual->data + i,
                            (const sprat_tensor *)expected->data + i);
    }
    if (actual->dtype == SPRAT_BOOL) {
        bool a = ((const char *)actual->data)[i], b = ((const char *)expected->data)[i];
        return a == b ? 0 : INFINITY;
    }
    size_t size = dtype_size(actual->dtype);
    sprat_string a = {(const char *)actual->data + i * size, size};
    sprat_string b = {(const char *)expected->data + i * size, size};
    if (actual->dtype == SPRAT_STRING) {
        a = ((const sprat_string *)actual->data)[i];
        b = ((const sprat_string *)expected->data)[i];
    }
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0) ? 0 : INFINITY;
}

double tensor_error(const sprat_tensor *actual, const sprat_tensor *expected) {
    bool reals = dtype_is_float(actual->dtype) && dtype_is_float(expected->dtype);
    if ((!reals && actual->dtype != expected->dtype) || actual->rank != expected->rank) {
        return INFINITY;
    }
    for (int32_t axis = 0; axis < actual->rank; axis++) {
        if (actual->shape[axis] != expected->shape[axis]) {
            return INFINITY;
        }
    }
    if (reals) {
        return relative_error(actual, expected);
    }
    double worst = 0;
    for (size_t i = 0, count = element_count(actual); i < count; i++) {
        worst = fmax(worst, element_error(actual, expected, i));
    }
    return worst;
}
