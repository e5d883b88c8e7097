/* Between floats and integer codes of up to 8 bits, one in each byte. */
#pragma once

#include "kernels/dispatch.h"

enum { QUAD = 4 }; /* the bytes that a dot product takes in one step */

/* A byte stands for ((byte ^ flip) - zero) * scale. Flipping the sign bit makes every signed type
 * an unsigned one with a higher zero, so the kernels know only unsigned codes. */
typedef struct byte_code {
    float scale;
    int zero, highest, flip;
} byte_code;

typedef struct float_range {
    float low, high;
} float_range;

/* out = encode(max(floor, decode(a) + decode(b))), or with their product. */
typedef struct coded_binary {
    byte_code a, b, out;
    bool multiply;
    float floor;
} coded_binary;

typedef struct quantize_kernels {
    /* Divides, rounds ties to even, and saturates. */
    void (*encode)(byte_code code, uint8_t *to, const float *from, int64_t count);
    void (*decode)(byte_code code, float *to, const uint8_t *from, int64_t count);
    /* Widens a range to take in the numbers. NaNs are passed over. */
    void (*widen)(float_range *range, const float *from, int64_t count);
    void (*combine)(const coded_binary *f, uint8_t *to, const uint8_t *a, const uint8_t *b,
                    int64_t count);
    /* to = from ^ 0x80, perhaps in place. */
    void (*flip)(uint8_t *to, const uint8_t *from, int64_t count);
} quantize_kernels;
DECLARE_KERNELS(quantize_kernels);
