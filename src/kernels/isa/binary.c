#include "kernels/isa/division.h"
#include "kernels/isa/vec_typed.h"

/* ---- f32, which has loops of its own for the sake of short rows ---- */

/* `kind` is a constant wherever this is inlined. */
ALWAYS_INLINE void map_floats(binary_kind kind, float *to, cursor a, cursor b, int64_t count) {
#pragma GCC unroll 2
    for (; count >= LANES; count -= LANES, to += LANES) {
        vf_store(to, typed_combine(kind, SPRAT_F32, cursor_next(&a), cursor_next(&b)));
    }
    if (count > 0) {
        vf last = typed_combine(kind, SPRAT_F32, vf_load_n(a.at, count), vf_load_n(b.at, count));
        vf_store_n(to, last, count);
    }
}

static double floored_remainder(double x, double y) {
    double r = fmod(x, y);
    if (r == 0) {
        return copysign(0, y);
    }
    return (r < 0) != (y < 0) ? r + y : r;
}

/* In doubles, whose errors vanish when the result is rounded. */
static vf power_of_floats(vf x, vf y) {
    vi ordinary = (vf_abs(x) < INFINITY) & (vf_abs(y) < INFINITY) & (x != 0);
    vf base = vf_select(ordinary, vf_abs(x), vf_splat(1));
    vd halves[2];
    for (int half = 0; half < 2; half++) {
        vd logarithm = ISA_NAME(vd_log)(vd_from_floats(base, half));
        halves[half] = ISA_NAME(vd_exp)(logarithm * vd_from_floats(y, half));
    }
    vf result = vf_from_doubles(halves[0], halves[1]);
    vi whole = vf_floor(y) == y, odd = whole & (vf_floor(y * 0.5F) * 2 != y);
    result = vf_select((x < 0) & ~whole, vf_splat(NAN), vf_select((x < 0) & odd, -result, result));
    for (int lane = 0; vi_any(~ordinary) && lane < LANES; lane++) {
        result[lane] = ordinary[lane] ? result[lane] : powf(x[lane], y[lane]);
    }
    return result;
}

static void map_rare_floats(binary_kind kind, float *to, cursor a, cursor b, int64_t count) {
    if (kind == BINARY_POW) {
        for (; count > 0; count -= LANES, to += LANES, a.at += a.advance, b.at += b.advance) {
            int64_t n = min_i64(count, LANES);
            vf_store_n(to,
                       power_of_floats(vf_keep_first(vf_load_n(a.at, n), n, 1), vf_load_n(b.at, n)),
                       n);
        }
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        float x = a.at[a.advance ? i : 0], y = b.at[b.advance ? i : 0];
        to[i] = kind == BINARY_ATAN2  ? atan2f(x, y)
                : kind == BINARY_FMOD ? fmodf(x, y)
                                      : (float)floored_remainder(x, y);
    }
}

#define FLOAT_CASE(kind)                   \
    case kind:                             \
        map_floats(kind, to, x, y, count); \
        break

static void binary_f32(binary_kind kind, float *to, operand a, operand b, int64_t count) {
    vf room[2];
    cursor x = cursor_of(a, &room[0]), y = cursor_of(b, &room[1]);
    switch (kind) {
        FLOAT_CASE(BINARY_ADD);
        FLOAT_CASE(BINARY_SUB);
        FLOAT_CASE(BINARY_MUL);
        FLOAT_CASE(BINARY_DIV);
        FLOAT_CASE(BINARY_MIN);
        FLOAT_CASE(BINARY_MAX);
        FLOAT_CASE(BINARY_PRELU);
    default:
        map_rare_floats(kind, to, x, y, count);
    }
}

/* ---- The other types, a vector at a time ---- */

typedef struct vector_rows {
    char *to;
    cursor a, b;
    int64_t bytes;
} vector_rows;

ALWAYS_INLINE void map_vectors(binary_kind kind, sprat_dtype type, vector_rows v) {
    for (int64_t i = 0; i < v.bytes; i += sizeof(vf)) {
        vf_store(v.to + i, typed_combine(kind, type, cursor_next(&v.a), cursor_next(&v.b)));
    }
}

#define KIND_CASE(kind, type)        \
    case kind:                       \
        map_vectors(kind, type, *v); \
        break

ALWAYS_INLINE void map_extremes(binary_kind kind, sprat_dtype type, const vector_rows *v) {
    if (kind == BINARY_MIN) {
        map_vectors(BINARY_MIN, type, *v);
    } else {
        map_vectors(BINARY_MAX, type, *v);
    }
}

ALWAYS_INLINE void map_sized(binary_kind kind, bool is_signed, sprat_dtype signed_type,
                             sprat_dtype type, const vector_rows *v) {
    switch (kind) {
        KIND_CASE(BINARY_ADD, type);
        KIND_CASE(BINARY_SUB, type);
        KIND_CASE(BINARY_MUL, type);
    default:
        if (is_signed) {
            map_extremes(kind, signed_type, v);
        } else {
            map_extremes(kind, type, v);
        }
    }
}

static void map_whole(binary_kind kind, sprat_dtype type, const vector_rows *v) {
    switch (kind) {
        KIND_CASE(BINARY_AND, SPRAT_U32);
        KIND_CASE(BINARY_OR, SPRAT_U32);
        KIND_CASE(BINARY_XOR, SPRAT_U32);
        KIND_CASE(BINARY_DIV, SPRAT_F64);
        KIND_CASE(BINARY_PRELU, SPRAT_F64);
        KIND_CASE(BINARY_SHIFT_LEFT, SPRAT_U64);
    case BINARY_SHIFT_RIGHT:
        if (type == SPRAT_U64) {
            map_vectors(BINARY_SHIFT_RIGHT, SPRAT_U64, *v);
        } else {
            map_vectors(BINARY_SHIFT_RIGHT, SPRAT_I64, *v);
        }
        break;
    default:
        if (type == SPRAT_F64) {
            map_sized(kind, false, SPRAT_F64, SPRAT_F64, v);
        } else if (number_size(type) == 8) {
            map_sized(kind, type == SPRAT_I64, SPRAT_I64, SPRAT_U64, v);
        } else if (number_size(type) == 4) {
            map_sized(kind, type == SPRAT_I32, SPRAT_I32, SPRAT_U32, v);
        } else if (number_size(type) == 2) {
            map_sized(kind, type == SPRAT_I16, SPRAT_I16, SPRAT_U16, v);
        } else {
            map_sized(kind, type == SPRAT_I8, SPRAT_I8, SPRAT_U8, v);
        }
    }
}

static void map_rows(binary_kind kind, sprat_dtype type, char *to, operand a, operand b,
                     int64_t count) {
    int64_t size = number_size(type), tail = count * size % (int64_t)sizeof(vf);
    vf room[2], last;
    vector_rows v = {.to = to,
                     .a = typed_cursor(size, a, &room[0]),
                     .b = typed_cursor(size, b, &room[1]),
                     .bytes = count * size - tail};
    map_whole(kind, type, &v);
    if (tail > 0) {
        vector_rows rest = {.to = (char *)&last,
                            .a = padded_cursor(v.a, v.bytes, tail, &room[0], 1),
                            .b = padded_cursor(v.b, v.bytes, tail, &room[1], 1),
                            .bytes = tail};
        map_whole(kind, type, &rest);
        memcpy(to + v.bytes, &last, (size_t)tail);
    }
}

/* ---- What is left, an element at a time ---- */

static void map_rare_doubles(binary_kind kind, double *to, operand a, operand b, int64_t count) {
    double (*function)(double, double) = kind == BINARY_MOD    ? floored_remainder
                                         : kind == BINARY_FMOD ? fmod
                                         : kind == BINARY_POW  ? pow
                                                               : atan2;
    const double *x = a.data, *y = b.data;
    for (int64_t i = 0; i < count; i++, x += !a.repeats, y += !b.repeats) {
        to[i] = function(*x, *y);
    }
}

/* A negative power truncates, like a division. */
static int64_t power(bool is_unsigned, int64_t x, int64_t y) {
    if (y < 0 && !is_unsigned && x != 1 && x != -1) {
        return 0;
    }
    uint64_t result = 1, square = (uint64_t)x;
    for (uint64_t bits = (uint64_t)y; bits != 0; bits >>= 1, square *= square) {
        result *= bits & 1 ? square : 1;
    }
    return (int64_t)result;
}

static bool map_rare_integers(binary_kind kind, bool is_unsigned, int64_t *to, operand a, operand b,
                              int64_t count) {
    const int64_t *left = a.data, *right = b.data;
    for (int64_t i = 0; i < count; i++, left += !a.repeats, right += !b.repeats) {
        int64_t x = *left, y = *right;
        if (kind == BINARY_PRELU) {
            to[i] = x < 0 && !is_unsigned ? (int64_t)((uint64_t)x * (uint64_t)y) : x;
        } else if (x == 0 && y < 0 && !is_unsigned) {
            return false;
        } else {
            to[i] = power(is_unsigned, x, y);
        }
    }
    return true;
}

static bool arithmetic(binary_kind kind, sprat_dtype type, void *to, operand a, operand b,
                       int64_t count) {
    bool is_cheap = kind <= BINARY_MUL || kind == BINARY_MIN || kind == BINARY_MAX;
    if (type == SPRAT_F32) {
        binary_f32(kind, to, a, b, count);
    } else if (is_cheap || kind >= BINARY_AND ||
               (type == SPRAT_F64 && (kind == BINARY_DIV || kind == BINARY_PRELU))) {
        map_rows(kind, type, to, a, b, count);
    } else if (type == SPRAT_F64) {
        map_rare_doubles(kind, to, a, b, count);
    } else if (binary_divides(kind)) {
        return ISA_NAME(divide_integers)(kind, type, to, a, b, count);
    } else {
        return map_rare_integers(kind, type == SPRAT_U64, to, a, b, count);
    }
    return true;
}

/* ---- Two steps in one pass ---- */

ALWAYS_INLINE void multiply_add_as(sprat_dtype type, float *to, const operand from[3],
                                   int64_t count) {
    vf room[3];
    int64_t size = number_size(type), words = count * size / 4;
    cursor a = typed_cursor(size, from[0], &room[0]), b = typed_cursor(size, from[1], &room[1]),
           c = typed_cursor(size, from[2], &room[2]);
    for (; words >= LANES; words -= LANES, to += LANES) {
        vf product = typed_combine(BINARY_MUL, type, cursor_next(&a), cursor_next(&b));
        vf_store(to, typed_combine(BINARY_ADD, type, product, cursor_next(&c)));
    }
    if (words > 0) {
        vf product =
            typed_combine(BINARY_MUL, type, vf_load_n(a.at, words), vf_load_n(b.at, words));
        vf_store_n(to, typed_combine(BINARY_ADD, type, product, vf_load_n(c.at, words)), words);
    }
}

static void multiply_add(sprat_dtype type, void *to, const operand from[3], int64_t count) {
    if (type == SPRAT_F32) {
        multiply_add_as(SPRAT_F32, to, from, count);
    } else if (type == SPRAT_F64) {
        multiply_add_as(SPRAT_F64, to, from, count);
    } else if (number_size(type) == 4) {
        multiply_add_as(SPRAT_U32, to, from, count);
    } else {
        multiply_add_as(SPRAT_U64, to, from, count);
    }
}

/* The smaller of x and -x, as unsigned numbers. */
ALWAYS_INLINE int64_t magnitudes_as(sprat_dtype type, char *to, const char *from, int64_t count) {
    int64_t size = number_size(type), i = 0;
    for (; i + lanes_of(type) <= count; i += lanes_of(type)) {
        vf x = vf_load(from + i * size);
        vf_store(to + i * size,
                 typed_extreme(type, false, x, typed_combine(BINARY_SUB, type, vf_zero(), x)));
    }
    return i * size;
}

static void magnitudes(int64_t size, void *to, const void *from, int64_t count) {
    int64_t done = size == 1   ? magnitudes_as(SPRAT_U8, to, from, count)
                   : size == 2 ? magnitudes_as(SPRAT_U16, to, from, count)
                   : size == 4 ? magnitudes_as(SPRAT_U32, to, from, count)
                               : magnitudes_as(SPRAT_U64, to, from, count);
    if (done < count * size) {
        vf last = vf_zero();
        memcpy(&last, (const char *)from + done, (size_t)(count * size - done));
        magnitudes(size, &last, &last, (int64_t)sizeof last / size);
        memcpy((char *)to + done, &last, (size_t)(count * size - done));
    }
}

const binary_kernels ISA_NAME(binary_kernels) = {.f32 = binary_f32,
                                                 .multiply_add = multiply_add,
                                                 .magnitudes = magnitudes,
                                                 .arithmetic = arithmetic};
