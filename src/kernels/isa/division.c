/* No vector unit divides integers. But a quotient of doubles under 2^51 is nearer to the true one
 * than that is to any other whole number, so truncating it is exact. */
#include "kernels/isa/division.h"

#include "kernels/isa/vec_f64.h"

/* `y` is not 0. */
static int64_t divide(binary_kind kind, bool is_unsigned, int64_t x, int64_t y) {
    if (is_unsigned) {
        uint64_t dividend = (uint64_t)x, divisor = (uint64_t)y;
        return (int64_t)(kind == BINARY_DIV ? dividend / divisor : dividend % divisor);
    }
    if (y == -1) { /* the lowest number would trap */
        return kind == BINARY_DIV ? (int64_t)(0 - (uint64_t)x) : 0;
    }
    if (kind == BINARY_DIV) {
        return x / y;
    }
    int64_t r = x % y;
    return kind == BINARY_MOD && r != 0 && (r < 0) != (y < 0) ? r + y : r;
}

ALWAYS_INLINE vl divide_small(binary_kind kind, vl dividend, vl divisor) {
    vd x = vd_from_small(dividend), y = vd_from_small(divisor), q = x / y;
    q = kind == BINARY_MOD ? vd_floor(q) : vd_flip_sign(vd_floor(vd_abs(q)), q);
    return vl_from_small(kind == BINARY_DIV ? q : x - q * y);
}

ALWAYS_INLINE int64_t element_of(bool wide, operand x, int64_t i) {
    i = x.repeats ? 0 : i;
    return wide ? ((const int64_t *)x.data)[i] : ((const int32_t *)x.data)[i];
}

ALWAYS_INLINE vl load_lanes(bool wide, operand x, int64_t i) {
    if (x.repeats) {
        return element_of(wide, x, 0) - (vl){0};
    }
    if (wide) {
        return (vl)vf_load((const int64_t *)x.data + i);
    }
    vi_half narrow;
    memcpy(&narrow, (const int32_t *)x.data + i, sizeof narrow);
    return __builtin_convertvector(narrow, vl);
}

/* Goes on from `i` while the numbers are small and no divisor is 0, and gives where it stopped. */
ALWAYS_INLINE int64_t divide_vectors(binary_kind kind, sprat_dtype type, bool wide, void *to,
                                     operand a, operand b, int64_t i, int64_t count) {
    const uint64_t limit = (uint64_t)1 << 50, offset = type == SPRAT_U64 ? 0 : limit / 2;
    for (; i + DOUBLES <= count; i += DOUBLES) {
        vl x = load_lanes(wide, a, i), y = load_lanes(wide, b, i);
        vl large = ((((vul)x + offset) | ((vul)y + offset)) & -limit) != 0;
        if (vl_any(wide ? large | (y == 0) : y == 0)) {
            break;
        }
        vl result = divide_small(kind, x, y);
        if (wide) {
            vf_store((int64_t *)to + i, (vf)result);
        } else {
            vi narrow = vi_from_low_words(result, result);
            memcpy((int32_t *)to + i, &narrow, sizeof narrow / 2);
        }
    }
    return i;
}

bool ISA_NAME(divide_integers)(binary_kind kind, sprat_dtype type, void *to, operand a, operand b,
                               int64_t count) {
    enum { SCALAR_RUN = 32 }; /* large numbers seldom come alone */
    bool wide = type != SPRAT_I32;
    for (int64_t i = 0; i < count;) {
        i = wide ? divide_vectors(kind, type, true, to, a, b, i, count)
                 : divide_vectors(kind, type, false, to, a, b, i, count);
        for (int64_t end = min_i64(i + SCALAR_RUN, count); i < end; i++) {
            int64_t y = element_of(wide, b, i);
            if (y == 0) {
                return false;
            }
            int64_t result = divide(kind, type == SPRAT_U64, element_of(wide, a, i), y);
            if (wide) {
                ((int64_t *)to)[i] = result;
            } else {
                ((uint32_t *)to)[i] = (uint32_t)result;
            }
        }
    }
    return true;
}
