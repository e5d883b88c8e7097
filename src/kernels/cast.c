#include "kernels/cast.h"

#include <string.h>

#include "kernels/masks.h"

/* Pairs that have no f32 side go through a wide type, this many elements at a time. */
enum { STAGE = 512 };

static bool is_narrow_float(sprat_dtype type) {
    return type == SPRAT_F16 || (type >= SPRAT_BF16 && type <= SPRAT_F8E5M2FNUZ) ||
           type == SPRAT_F4E2M1 || type == SPRAT_F8E8M0;
}

/* Rounds an integer that f64 cannot hold to the neighbour with an odd last bit, after which a
 * second rounding is exact. */
static int64_t round_to_odd(int64_t x, bool is_unsigned) {
    const int64_t exact = (int64_t)1 << 53, low_bits = 0x7FF;
    bool rounds = (x > exact || x < (is_unsigned ? 0 : -exact)) && (x & low_bits);
    return rounds ? (x & ~low_bits) | (low_bits + 1) : x;
}

static void from_f64(const cast_kernels *k, sprat_dtype type, void *to, const double *from,
                     int64_t count, cast_options options) {
    if (is_narrow_float(type)) {
        float floats[STAGE];
        k->to_odd_f32(floats, from, count);
        k->from_f32(type, to, floats, count, options);
    } else if (type == SPRAT_I32 || number_size(type) == 8) {
        k->from_f64(type, to, from, count);
    } else {
        int64_t integers[STAGE];
        sprat_dtype saturated = type == SPRAT_U32 ? SPRAT_I64 : SPRAT_I32;
        k->from_f64(saturated, integers, from, count);
        cast_row(type, to, saturated, integers, count);
    }
}

static void from_integers(const cast_kernels *k, sprat_dtype to_type, void *to,
                          sprat_dtype from_type, const void *from, int64_t count,
                          cast_options options) {
    int64_t integers[STAGE];
    k->to_i64(integers, from_type, from, count);
    bool is_unsigned = from_type == SPRAT_U64;
    if (to_type == SPRAT_F64) {
        k->to_f64(to, SPRAT_I64, integers, count);
    } else if (is_narrow_float(to_type)) {
        double doubles[STAGE];
        for (int64_t i = 0; i < count; i++) {
            integers[i] = round_to_odd(integers[i], is_unsigned);
        }
        k->to_f64(doubles, is_unsigned ? SPRAT_U64 : SPRAT_I64, integers, count);
        from_f64(k, to_type, to, doubles, count, options);
    } else {
        k->from_i64(to_type, to, integers, count);
    }
}

static void cast_staged(const cast_kernels *k, sprat_dtype to_type, void *to, sprat_dtype from_type,
                        const void *from, int64_t count, cast_options options) {
    if (from_type == SPRAT_F64) {
        from_f64(k, to_type, to, from, count, options);
    } else if (is_narrow_float(from_type) || to_type == SPRAT_F16) {
        /* An integer that f32 would round is past the range of f16. */
        float floats[STAGE];
        k->to_f32(floats, from_type, from, count);
        k->from_f32(to_type, to, floats, count, options);
    } else {
        from_integers(k, to_type, to, from_type, from, count, options);
    }
}

static bool is_integral(sprat_dtype type) {
    return type != SPRAT_F32 && type != SPRAT_F64 && !is_narrow_float(type);
}

void cast_row_with(sprat_dtype to_type, void *to, sprat_dtype from_type, const void *from,
                   int64_t count, cast_options options) {
    const cast_kernels *k = KERNELS(cast_kernels);
    if (count == 0) {
        return;
    }
    bool from_bytes = from_type == SPRAT_U8 || from_type == SPRAT_BOOL;
    if (to_type == from_type || (from_bytes && (to_type == SPRAT_U8 || to_type == SPRAT_I8))) {
        memcpy(to, from, (size_t)(count * number_size(to_type)));
    } else if (to_type == SPRAT_BOOL && binary_has_kernel(BINARY_NOT_EQUAL, from_type)) {
        operand zero = {&(int64_t){0}, true};
        KERNELS(mask_kernels)
            ->compare(BINARY_NOT_EQUAL, from_type, to, (operand){.data = from}, zero, count);
    } else if (to_type == SPRAT_F64 &&
               (from_bytes || from_type == SPRAT_I32 || number_size(from_type) == 8)) {
        k->to_f64(to, from_type, from, count);
    } else if (from_bytes && to_type == SPRAT_I32) {
        k->widen_bytes(to, from, count);
    } else if (from_type == SPRAT_I32 && (to_type == SPRAT_U8 || to_type == SPRAT_I8)) {
        k->narrow_to_bytes(to, from, count);
    } else if (to_type == SPRAT_F32) {
        k->to_f32(to, from_type, from, count);
    } else if (from_type == SPRAT_F32) {
        k->from_f32(to_type, to, from, count, options);
    } else if (to_type == SPRAT_I64 && is_integral(from_type)) {
        k->to_i64(to, from_type, from, count);
    } else if (from_type == SPRAT_I64 && is_integral(to_type)) {
        k->from_i64(to_type, to, from, count);
    } else {
        for (int64_t done = 0; done < count; done += STAGE) {
            cast_staged(k, to_type, (char *)to + done * number_size(to_type), from_type,
                        (const char *)from + done * number_size(from_type),
                        min_i64(STAGE, count - done), options);
        }
    }
}

void cast_row(sprat_dtype to_type, void *to, sprat_dtype from_type, const void *from,
              int64_t count) {
    cast_row_with(to_type, to, from_type, from, count, (cast_options){true, CAST_UP});
}
