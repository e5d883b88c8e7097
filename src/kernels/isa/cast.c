/* Plain loops, which the compiler vectorises for each instruction set. */
#include "kernels/cast.h"
#include "kernels/isa/vec_typed.h"
#include "kernels/saturate.h"

/* Sets each element of `to` to an expression of `x`, the matching element of `from`. */
#define CONVERT(to_type, from_type, expression)           \
    for (int64_t i = 0; i < count; i++) {                 \
        const from_type x = ((const from_type *)from)[i]; \
        ((to_type *)to)[i] = (to_type)(expression);       \
    }

ALWAYS_INLINE int32_t sign_extend(int32_t x, int bits) {
    int32_t sign = 1 << (bits - 1);
    return (x ^ sign) - sign;
}

ALWAYS_INLINE vi saturate_i32(vf x) {
    vi large = vf_abs(x) >= 0x1p31F, fits = vf_abs(x) < 0x1p31F;
    vi bound = ((vi)x >> 31) ^ INT32_MAX;
    return vi_from_float((vf)(fits & (vi)x)) | (large & bound);
}

/* To integers of up to four bytes. */
ALWAYS_INLINE void truncate_floats(int64_t size, int32_t mask, char *to, const float *from,
                                   int64_t count) {
    typedef uint16_t lane_halves __attribute__((vector_size(sizeof(vf) / 2)));
    int64_t i = 0;
    for (; size != 2 && i + LANES <= count; i += LANES) {
        vi x = saturate_i32(vf_load(from + i));
        if (size == 1) {
            vi_store_bytes(to + i, x & mask, LANES);
        } else {
            vf_store(to + i * size, (vf)x);
        }
    }
    for (; i < count; i += LANES) {
        int64_t n = min_i64(LANES, count - i);
        vi x = saturate_i32(vf_load_n(from + i, n));
        lane_halves halves = __builtin_convertvector(x, lane_halves);
        if (size == 1) {
            vi_store_bytes(to + i, x & mask, n);
        } else {
            memcpy(to + i * size, size == 2 ? (void *)&halves : &x, (size_t)(n * size));
        }
    }
}

ALWAYS_INLINE uint16_t round_to_bf16(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1), quiet = bits | 0x400000;
    return (uint16_t)((isnan(x) ? quiet : rounded) >> 16);
}

ALWAYS_INLINE float widen_bf16(uint16_t code) {
    uint32_t bits = (uint32_t)code << 16;
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static void widen_f16(float *to, const uint16_t *from, int64_t count) {
    int64_t i = 0;
#if defined(SPRAT_AVX512)
    for (; i + LANES <= count; i += LANES) {
        vf_store(to + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(from + i))));
    }
#endif
#if defined(SPRAT_AVX512) || defined(SPRAT_AVX2)
    for (; i + 8 <= count; i += 8) {
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
    }
#elif defined(SPRAT_NEON)
    for (; i + 4 <= count; i += 4) {
        vst1q_f32(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from + i))));
    }
#endif
    for (; i < count; i++) {
        to[i] = minifloat_decode(SPRAT_F16, from[i]);
    }
}

static void narrow_f16(uint16_t *to, const float *from, int64_t count) {
    int64_t i = 0;
#if defined(SPRAT_AVX512)
    for (; i + LANES <= count; i += LANES) {
        _mm256_storeu_si256((void *)(to + i),
                            _mm512_cvtps_ph(vf_load(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
#endif
#if defined(SPRAT_AVX512) || defined(SPRAT_AVX2)
    for (; i + 8 <= count; i += 8) {
        _mm_storeu_si128((void *)(to + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
#elif defined(SPRAT_NEON)
    for (; i + 4 <= count; i += 4) {
        vst1_u16(to + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from + i))));
    }
#endif
    for (; i < count; i++) {
        to[i] = (uint16_t)minifloat_encode(SPRAT_F16, from[i], false, CAST_NEAREST);
    }
}

static void to_f32(float *restrict to, sprat_dtype type, const void *restrict from, int64_t count) {
    switch (type) {
    case SPRAT_F32:
        CONVERT(float, float, x);
        break;
    case SPRAT_F64:
        CONVERT(float, double, x);
        break;
    case SPRAT_F16:
        widen_f16(to, from, count);
        break;
    case SPRAT_BF16:
        CONVERT(float, uint16_t, widen_bf16(x));
        break;
    case SPRAT_BOOL:
    case SPRAT_U2:
    case SPRAT_U4:
    case SPRAT_U8:
        CONVERT(float, uint8_t, x);
        break;
    case SPRAT_I2:
    case SPRAT_I4:
    case SPRAT_I8:
        CONVERT(float, uint8_t, sign_extend(x, type == SPRAT_I8 ? 8 : type == SPRAT_I4 ? 4 : 2));
        break;
    case SPRAT_U16:
        CONVERT(float, uint16_t, x);
        break;
    case SPRAT_I16:
        CONVERT(float, int16_t, x);
        break;
    case SPRAT_U32:
        CONVERT(float, uint32_t, x);
        break;
    case SPRAT_I32:
        CONVERT(float, int32_t, x);
        break;
    case SPRAT_U64:
        CONVERT(float, uint64_t, x);
        break;
    case SPRAT_I64:
        CONVERT(float, int64_t, x);
        break;
    default:
        CONVERT(float, uint8_t, minifloat_decode(type, x));
    }
}

/* The bits that carry the value of an integer that takes one byte. */
ALWAYS_INLINE uint8_t value_mask(sprat_dtype type) {
    if (type == SPRAT_U2 || type == SPRAT_I2) {
        return 0x3;
    }
    return type == SPRAT_U4 || type == SPRAT_I4 ? 0xF : 0xFF;
}

static void from_f32(sprat_dtype type, void *restrict to, const float *restrict from, int64_t count,
                     cast_options options) {
    uint8_t mask = value_mask(type);
    switch (type) {
    case SPRAT_F32:
        CONVERT(float, float, x);
        break;
    case SPRAT_F64:
        CONVERT(double, float, x);
        break;
    case SPRAT_F16:
        narrow_f16(to, from, count);
        break;
    case SPRAT_BF16:
        CONVERT(uint16_t, float, round_to_bf16(x));
        break;
    case SPRAT_BOOL:
        CONVERT(uint8_t, float, x != 0);
        break;
    case SPRAT_U2:
    case SPRAT_I2:
    case SPRAT_U4:
    case SPRAT_I4:
    case SPRAT_U8:
    case SPRAT_I8:
        truncate_floats(1, mask, to, from, count);
        break;
    case SPRAT_U16:
    case SPRAT_I16:
        truncate_floats(2, 0, to, from, count);
        break;
    case SPRAT_I32:
        truncate_floats(4, 0, to, from, count);
        break;
    case SPRAT_U32:
        CONVERT(uint32_t, float, saturate_i64(x));
        break;
    case SPRAT_I64:
        CONVERT(int64_t, float, saturate_i64(x));
        break;
    case SPRAT_U64:
        CONVERT(uint64_t, float, saturate_u64(x));
        break;
    default:
        CONVERT(uint8_t, float, minifloat_encode(type, x, options.saturate, options.rounding));
    }
}

static void to_i64(int64_t *restrict to, sprat_dtype type, const void *restrict from,
                   int64_t count) {
    switch (type) {
    case SPRAT_I2:
    case SPRAT_I4:
    case SPRAT_I8:
        CONVERT(int64_t, uint8_t, sign_extend(x, type == SPRAT_I8 ? 8 : type == SPRAT_I4 ? 4 : 2));
        break;
    case SPRAT_U16:
        CONVERT(int64_t, uint16_t, x);
        break;
    case SPRAT_I16:
        CONVERT(int64_t, int16_t, x);
        break;
    case SPRAT_U32:
        CONVERT(int64_t, uint32_t, x);
        break;
    case SPRAT_I32:
        CONVERT(int64_t, int32_t, x);
        break;
    case SPRAT_U64:
    case SPRAT_I64:
        CONVERT(int64_t, int64_t, x);
        break;
    default:
        CONVERT(int64_t, uint8_t, x);
    }
}

static void from_i64(sprat_dtype type, void *restrict to, const int64_t *restrict from,
                     int64_t count) {
    uint8_t mask = value_mask(type);
    switch (type) {
    case SPRAT_BOOL:
        CONVERT(uint8_t, int64_t, x != 0);
        break;
    case SPRAT_U16:
    case SPRAT_I16:
        CONVERT(uint16_t, int64_t, x);
        break;
    case SPRAT_U32:
    case SPRAT_I32:
        CONVERT(uint32_t, int64_t, x);
        break;
    case SPRAT_U64:
    case SPRAT_I64:
        CONVERT(int64_t, int64_t, x);
        break;
    default:
        CONVERT(uint8_t, int64_t, (x & mask));
    }
}

static void to_f64(double *restrict to, sprat_dtype type, const void *restrict from,
                   int64_t count) {
    if (type == SPRAT_I32) {
        CONVERT(double, int32_t, x);
    } else if (type == SPRAT_I64) {
        CONVERT(double, int64_t, x);
    } else if (type == SPRAT_U64) {
        CONVERT(double, uint64_t, x);
    } else {
        CONVERT(double, uint8_t, (int32_t)x);
    }
}

static void truncate_to_i32(int32_t *to, const double *from, int64_t count) {
    for (int64_t i = 0; i < count; i += DOUBLES) {
        int64_t n = min_i64(DOUBLES, count - i);
        vd x = n == DOUBLES ? vd_load(from + i) : vd_load_n(from + i, n);
        x = vd_select(vd_is_nan(x), vd_splat(0), vd_clamp(x, INT32_MIN, INT32_MAX));
        vi_half integers = __builtin_convertvector(x, vi_half);
        if (n == DOUBLES) {
            memcpy(to + i, &integers, sizeof integers);
        } else {
            memcpy(to + i, &integers, (size_t)n * sizeof *to);
        }
    }
}

static void from_f64(sprat_dtype type, void *restrict to, const double *restrict from,
                     int64_t count) {
    if (type == SPRAT_I32) {
        truncate_to_i32(to, from, count);
    } else if (type == SPRAT_I64) {
        CONVERT(int64_t, double, saturate_i64(x));
    } else {
        CONVERT(uint64_t, double, saturate_u64(x));
    }
}

ALWAYS_INLINE float round_to_odd(double x) {
    float nearest = (float)x;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    uint32_t outwards = fabsf(nearest) > fabs(x), inwards = fabsf(nearest) < fabs(x);
    bits = (bits - outwards) | outwards | inwards;
    memcpy(&nearest, &bits, sizeof bits);
    return nearest;
}

static void to_odd_f32(float *restrict to, const double *restrict from, int64_t count) {
    CONVERT(float, double, round_to_odd(x));
}

static void widen_bytes(int32_t *restrict to, const uint8_t *restrict from, int64_t count) {
    CONVERT(int32_t, uint8_t, x);
}

static void narrow_to_bytes(uint8_t *restrict to, const int32_t *restrict from, int64_t count) {
    CONVERT(uint8_t, int32_t, x);
}

const cast_kernels ISA_NAME(cast_kernels) = {
    .to_f32 = to_f32,
    .from_f32 = from_f32,
    .to_i64 = to_i64,
    .to_f64 = to_f64,
    .from_f64 = from_f64,
    .to_odd_f32 = to_odd_f32,
    .widen_bytes = widen_bytes,
    .narrow_to_bytes = narrow_to_bytes,
    .from_i64 = from_i64,
};
