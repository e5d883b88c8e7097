/* Making rows of bools, and choosing by them. `to` may be an operand whose elements have its size.
 */
#pragma once

#include "kernels/binary.h"

/* Of a float's bits, read as a signed integer: (x & mask) == bits, or > bits. */
typedef struct bit_test {
    int64_t mask, bits;
    bool above;
} bit_test;

typedef struct mask_kernels {
    /* For the types of binary_has_kernel(). */
    void (*compare)(binary_kind kind, sprat_dtype type, uint8_t *to, operand a, operand b,
                    int64_t count);
    /* For elements of 2, 4 or 8 bytes. */
    void (*test_bits)(int64_t size, bit_test test, uint8_t *to, const void *from, int64_t count);
    /* `a` where the condition holds, else `b`, for elements of any size. */
    void (*select)(int64_t size, void *to, operand condition, operand a, operand b, int64_t count);
    /* Whether any four bytes, or the last few, have one of these bits. */
    bool (*has_bits)(const void *data, int64_t bytes, uint32_t bits);
} mask_kernels;
DECLARE_KERNELS(mask_kernels);
