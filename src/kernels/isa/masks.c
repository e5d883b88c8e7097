#include "kernels/masks.h"
#include "kernels/copy.h"
#include "kernels/isa/vec_typed.h"

/* ---- Comparing ---- */

typedef enum relation { EQUAL, LESS, LESS_OR_EQUAL } relation;

ALWAYS_INLINE vi relates(relation r, sprat_dtype type, cursor *a, cursor *b) {
    vf x = cursor_next(a), y = cursor_next(b);
    if (r == LESS_OR_EQUAL) { /* integers swap their sides instead */
        return type == SPRAT_F32 ? x <= y : (vi)((vd)x <= (vd)y);
    }
    return (vi)(r == EQUAL ? typed_equal(type, x, y) : typed_less(type, x, y));
}

/* The elements that a turn of the loop takes. */
ALWAYS_INLINE int64_t group_of(sprat_dtype type) {
    return number_size(type) == 1 ? (int64_t)sizeof(vf) : LANES;
}

typedef struct comparison {
    cursor a, b;
    bool opposite;
} comparison;

ALWAYS_INLINE void compare_groups(relation r, sprat_dtype type, uint8_t *to, comparison c,
                                  int64_t count) {
    int32_t flip = -(int32_t)c.opposite;
    for (int64_t i = 0; i < count; i += group_of(type)) {
        vi holds = relates(r, type, &c.a, &c.b);
        if (number_size(type) == 8) {
            holds = vi_from_low_words((vl)holds, (vl)relates(r, type, &c.a, &c.b));
        }
        if (number_size(type) == 1) {
            vf_store(to + i, (vf)((holds ^ flip) & 0x01010101));
        } else {
            vi_store_bytes(to + i, (holds ^ flip) & 1, LANES);
        }
    }
}

ALWAYS_INLINE void compare_as(sprat_dtype type, relation r, uint8_t *to, comparison c,
                              int64_t count) {
    if (r == EQUAL) {
        compare_groups(EQUAL, type, to, c, count);
    } else if (r == LESS) {
        compare_groups(LESS, type, to, c, count);
    } else if (type == SPRAT_F32 || type == SPRAT_F64) {
        compare_groups(LESS_OR_EQUAL, type, to, c, count);
    } else {
        compare_groups(LESS, type, to, (comparison){.a = c.b, .b = c.a, .opposite = true}, count);
    }
}

#define TYPE_CASE(type)                     \
    case type:                              \
        compare_as(type, r, to, *c, count); \
        break

static void compare_whole(sprat_dtype type, relation r, uint8_t *to, const comparison *c,
                          int64_t count) {
    switch (type) {
        TYPE_CASE(SPRAT_F32);
        TYPE_CASE(SPRAT_F64);
        TYPE_CASE(SPRAT_I8);
        TYPE_CASE(SPRAT_I32);
        TYPE_CASE(SPRAT_I64);
        TYPE_CASE(SPRAT_U64);
    default:
        compare_as(SPRAT_U8, r, to, *c, count);
    }
}

static void compare(binary_kind kind, sprat_dtype type, uint8_t *to, operand a, operand b,
                    int64_t count) {
    bool swapped = kind == BINARY_GREATER || kind == BINARY_GREATER_EQUAL;
    relation r = kind <= BINARY_NOT_EQUAL                        ? EQUAL
                 : kind == BINARY_LESS || kind == BINARY_GREATER ? LESS
                                                                 : LESS_OR_EQUAL;
    int64_t size = number_size(type), tail = count & (group_of(type) - 1), whole = count - tail;
    vf room[2][2], last;
    comparison c = {.a = typed_cursor(size, swapped ? b : a, room[0]),
                    .b = typed_cursor(size, swapped ? a : b, room[1]),
                    .opposite = kind == BINARY_NOT_EQUAL};
    compare_whole(type, r, to, &c, whole);
    if (tail > 0) {
        c.a = padded_cursor(c.a, whole * size, tail * size, room[0], 2);
        c.b = padded_cursor(c.b, whole * size, tail * size, room[1], 2);
        compare_whole(type, r, (uint8_t *)&last, &c, tail);
        memcpy(to + whole, &last, (size_t)tail);
    }
}

/* Being equal is being above the number before, and not above the number itself. */
#define TEST_BITS(type)                                                       \
    for (int64_t i = 0; i < count; i++) {                                     \
        type x;                                                               \
        memcpy(&x, (const type *)from + i, sizeof x);                         \
        x &= (type)test.mask;                                                 \
        to[i] = (x > (type)(test.bits - !test.above)) & (x <= (type)highest); \
    }

static void test_bits(int64_t size, bit_test test, uint8_t *restrict to, const void *restrict from,
                      int64_t count) {
    int64_t highest = test.above ? INT64_MAX >> (64 - 8 * size) : test.bits;
    if (size == 2) {
        TEST_BITS(int16_t)
    } else if (size == 4) {
        TEST_BITS(int32_t)
    } else {
        TEST_BITS(int64_t)
    }
}

static bool has_bits(const void *data, int64_t bytes, uint32_t bits) {
    const char *at = data;
    vu all = {0};
    for (; bytes >= (int64_t)sizeof all; bytes -= sizeof all, at += sizeof all) {
        all |= (vu)vf_load(at);
    }
    vu last = {0};
    if (bytes > 0) {
        memcpy(&last, at, (size_t)bytes);
    }
    return vi_any(((all | last) & bits) != 0);
}

/* ---- Selecting ---- */

/* A bool for each lane, as a comparison. */
ALWAYS_INLINE vf load_condition(int64_t size, const uint8_t *bools) {
    typedef uint8_t half_of_bytes __attribute__((vector_size(sizeof(vf) / 2)));
    static const uint64_t byte_of_lane[] = {1,          1 << 8,     1 << 16,    1 << 24,
                                            1ULL << 32, 1ULL << 40, 1ULL << 48, 1ULL << 56};
    half_of_bytes half;
    uint64_t word = 0;
    switch (size) {
    case 1:
        return (vf)((vub)vf_load(bools) != 0);
    case 2:
        memcpy(&half, bools, sizeof half);
        return (vf)(__builtin_convertvector(half, vus) != 0);
    case 4:
        return (vf)(vi_load_bytes(bools, LANES) != 0);
    default:
        memcpy(&word, bools, DOUBLES);
        return (vf)((word & (vul)vf_load(byte_of_lane)) != 0);
    }
}

ALWAYS_INLINE void select_vectors(sprat_dtype type, char *to, const uint8_t *condition, operand a,
                                  operand b, int64_t count) {
    int64_t size = number_size(type), i = 0;
    vf room[2];
    cursor x = typed_cursor(size, a, &room[0]), y = typed_cursor(size, b, &room[1]);
    for (; i + lanes_of(type) <= count; i += lanes_of(type)) {
        vf holds = load_condition(size, condition + i);
        vf_store(to + i * size, typed_select(type, holds, cursor_next(&x), cursor_next(&y)));
    }
    for (; i < count; i++) {
        memmove(to + i * size, operand_from(condition[i] ? a : b, size, i).data, (size_t)size);
    }
}

static void select_elements(int64_t size, void *to, operand condition, operand a, operand b,
                            int64_t count) {
    const uint8_t *bools = condition.data;
    if (condition.repeats) {
        operand chosen = *bools ? a : b;
        copy_block row = {.unit = (size_t)size,
                          .rows = 1,
                          .columns = count,
                          .to = {0, size},
                          .from = {0, chosen.repeats ? 0 : size}};
        if (chosen.data != to) {
            ISA_NAME(copy_kernels).block(to, chosen.data, &row);
        }
    } else if (size == 1) {
        select_vectors(SPRAT_U8, to, bools, a, b, count);
    } else if (size == 2) {
        select_vectors(SPRAT_U16, to, bools, a, b, count);
    } else if (size == 4) {
        select_vectors(SPRAT_U32, to, bools, a, b, count);
    } else if (size == 8) {
        select_vectors(SPRAT_U64, to, bools, a, b, count);
    } else {
        for (int64_t i = 0; i < count; i++) {
            memmove((char *)to + i * size, operand_from(bools[i] ? a : b, size, i).data,
                    (size_t)size);
        }
    }
}

const mask_kernels ISA_NAME(mask_kernels) = {
    .compare = compare, .test_bits = test_bits, .select = select_elements, .has_bits = has_bits};
