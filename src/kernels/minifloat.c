#include "kernels/minifloat.h"

#include <math.h>
#include <string.h>

enum { F32_MANTISSA = 23, F32_BIAS = 127, F32_INFINITY = 0x7F800000 };
enum { E8M0_LARGEST = 0xFE, E8M0_NAN = 0xFF, E8M0_SMALLEST_AS_F32 = 0x400000 };

typedef struct format {
    int mantissa_bits, bias;
    uint32_t sign;     /* the sign bit */
    uint32_t largest;  /* the code of the largest finite number */
    uint32_t overflow; /* the code of what is larger */
    uint32_t nan;      /* the sign bit alone where NaN takes the place of -0 */
} format;

static format format_of(sprat_dtype type) {
    switch (type) {
    case SPRAT_F16:
        return (format){.mantissa_bits = 10,
                        .bias = 15,
                        .sign = 0x8000,
                        .largest = 0x7BFF,
                        .overflow = 0x7C00,
                        .nan = 0x7E00};
    case SPRAT_F8E4M3FN:
        return (format){.mantissa_bits = 3,
                        .bias = 7,
                        .sign = 0x80,
                        .largest = 0x7E,
                        .overflow = 0x7F,
                        .nan = 0x7F};
    case SPRAT_F8E4M3FNUZ:
        return (format){.mantissa_bits = 3,
                        .bias = 8,
                        .sign = 0x80,
                        .largest = 0x7F,
                        .overflow = 0x80,
                        .nan = 0x80};
    case SPRAT_F8E5M2:
        return (format){.mantissa_bits = 2,
                        .bias = 15,
                        .sign = 0x80,
                        .largest = 0x7B,
                        .overflow = 0x7C,
                        .nan = 0x7E};
    case SPRAT_F8E5M2FNUZ:
        return (format){.mantissa_bits = 2,
                        .bias = 16,
                        .sign = 0x80,
                        .largest = 0x7F,
                        .overflow = 0x80,
                        .nan = 0x80};
    default: /* SPRAT_F4E2M1, which has no NaN: ONNX's reference gives a zero for it */
        return (format){.mantissa_bits = 1,
                        .bias = 1,
                        .sign = 0x8,
                        .largest = 0x7,
                        .overflow = 0x7,
                        .nan = 0x0};
    }
}

static float float_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static float power_of_two(int exponent) {
    return float_from_bits((uint32_t)(exponent + F32_BIAS) << F32_MANTISSA);
}

float minifloat_decode(sprat_dtype type, uint32_t code) {
    if (type == SPRAT_F8E8M0) {
        uint32_t bits = code == 0 ? E8M0_SMALLEST_AS_F32 : code << F32_MANTISSA;
        return code == E8M0_NAN ? NAN : float_from_bits(bits);
    }
    format f = format_of(type);
    uint32_t magnitude = code & (f.sign - 1);
    float x;
    if (code == f.sign && f.nan == f.sign) {
        x = NAN;
    } else if (magnitude > f.largest) {
        x = magnitude == f.overflow && f.overflow != f.nan ? INFINITY : NAN;
    } else if (magnitude >> f.mantissa_bits == 0) {
        x = (float)magnitude * power_of_two(1 - f.bias - f.mantissa_bits);
    } else {
        x = float_from_bits((magnitude << (F32_MANTISSA - f.mantissa_bits)) +
                            ((uint32_t)(F32_BIAS - f.bias) << F32_MANTISSA));
    }
    return code & f.sign ? -x : x;
}

static uint32_t encode_exponent(uint32_t magnitude, bool saturate, cast_rounding rounding) {
    if (magnitude > F32_INFINITY) {
        return E8M0_NAN;
    }
    if (magnitude <= E8M0_SMALLEST_AS_F32) {
        return saturate || magnitude == E8M0_SMALLEST_AS_F32 ? 0 : E8M0_NAN;
    }
    uint32_t half = 1U << (F32_MANTISSA - 1);
    uint32_t carry = rounding == CAST_UP ? 2 * half - 1 : rounding == CAST_NEAREST ? half : 0;
    uint32_t code = (magnitude + carry) >> F32_MANTISSA;
    if (code > E8M0_LARGEST) {
        return saturate ? E8M0_LARGEST : E8M0_NAN;
    }
    return code;
}

/* The result may lie past the format's largest code. */
static uint32_t round_magnitude(format f, uint32_t magnitude) {
    uint32_t rebias = (uint32_t)(F32_BIAS - f.bias) << F32_MANTISSA;
    if (magnitude < rebias + (1U << F32_MANTISSA)) {
        float steps = float_from_bits(magnitude) * power_of_two(f.bias + f.mantissa_bits - 1);
        return (uint32_t)rintf(steps);
    }
    int dropped = F32_MANTISSA - f.mantissa_bits;
    uint32_t odd = (magnitude >> dropped) & 1;
    return (magnitude - rebias + (1U << (dropped - 1)) - 1 + odd) >> dropped;
}

uint32_t minifloat_encode(sprat_dtype type, float x, bool saturate, cast_rounding rounding) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    uint32_t magnitude = bits & INT32_MAX;
    if (type == SPRAT_F8E8M0) {
        return encode_exponent(magnitude, saturate, rounding);
    }
    format f = format_of(type);
    uint32_t sign = bits == magnitude ? 0 : f.sign;
    if (magnitude > F32_INFINITY) {
        return sign | f.nan;
    }
    uint32_t code = round_magnitude(f, magnitude);
    if (code > f.largest) {
        code = saturate ? f.largest : f.overflow;
    }
    return code == 0 && f.nan == f.sign ? 0 : sign | code;
}
