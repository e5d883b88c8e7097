/* The 8-bit tiles and conversions of every instruction set, against plain loops. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/matrix/int8_gemm.h"
#include "testing.h"
#include "vnni.h"

enum { MAX_ROWS = 31, MAX_COLUMNS = 140, MAX_SEGMENTS = 9, MAX_LENGTH = 90, PITCH = 160 };

typedef struct problem {
    int8_gemm g;
    uint8_t a[MAX_ROWS][MAX_SEGMENTS][PITCH];
    int8_t b[MAX_SEGMENTS][MAX_LENGTH][MAX_COLUMNS];
    int32_t zeros[MAX_COLUMNS];
    float scales[MAX_COLUMNS], bias[MAX_COLUMNS], residual[MAX_ROWS][PITCH];
} problem;

/* Often an extreme, where an instruction would saturate. */
static uint8_t random_byte(uint64_t *seed) {
    static const uint8_t extremes[] = {0, 127, 128, 255};
    uint32_t bits = random_bits(seed);
    return bits & 0x100 ? extremes[bits % 4] : (uint8_t)bits;
}

static void make_problem(problem *p, uint64_t *seed) {
    static int64_t offsets[MAX_SEGMENTS];
    for (int64_t s = 0; s < MAX_SEGMENTS; s++) {
        offsets[s] = s * PITCH;
    }
    for (size_t i = 0; i < sizeof p->a; i++) {
        ((uint8_t *)p->a)[i] = random_byte(seed);
    }
    /* Pairs of weights either side of the largest sum at which 16 bits are enough. */
    bool borderline = random_bits(seed) % 2;
    for (size_t i = 0; i < sizeof p->b; i++) {
        uint32_t bits = random_bits(seed);
        int weight = (64 + (bits / 2 % 200 == 0)) * (bits % 2 ? 1 : -1);
        ((uint8_t *)p->b)[i] = borderline ? (uint8_t)weight : random_byte(seed);
    }
    for (int n = 0; n < MAX_COLUMNS; n++) {
        p->zeros[n] = random_byte(seed) - 128;
        p->scales[n] = random_float(seed) / 1000;
        p->bias[n] = random_float(seed);
        for (int m = 0; m < MAX_ROWS; m++) {
            p->residual[m][n] = random_float(seed);
        }
    }
    bool depthwise = random_between(seed, 0, 3) == 0;
    p->g = (int8_gemm){
        .rows = random_between(seed, 1, MAX_ROWS),
        .a = (const uint8_t *)p->a,
        .a_pitch = sizeof p->a[0],
        .segment_offsets = offsets,
        .a_zero = random_byte(seed),
        .b = {.segments = random_between(seed, 1, depthwise ? MAX_SEGMENTS : 3),
              .length = depthwise ? 1 : random_between(seed, 1, MAX_LENGTH),
              .columns = random_between(seed, 1, MAX_COLUMNS)},
        .b_zeros = random_between(seed, 0, 1) ? p->zeros : NULL,
        .depthwise = depthwise,
        .output = (int8_output)random_between(seed, INT8_TO_SUMS, INT8_TO_CODES),
        .a_scale = 1,
        .scales = p->scales,
        .bias = p->bias,
        .residual = random_between(seed, 0, 1) ? p->residual[0] : NULL,
        .activation = {(unary_kind[]){UNARY_IDENTITY, UNARY_RELU,
                                      UNARY_ABS}[random_bits(seed) % 3]},
        .code = {0.5F, random_byte(seed), 255, random_between(seed, 0, 1) ? 0x80 : 0},
        .out_pitch = PITCH,
    };
}

static int32_t plain_sum(const problem *p, int64_t m, int64_t n) {
    const int8_gemm *g = &p->g;
    int32_t sum = 0;
    for (int64_t s = 0; s < g->b.segments; s++) {
        for (int64_t k = 0; k < g->b.length; k++) {
            sum += (p->a[m][s][g->depthwise ? n : k] - g->a_zero) *
                   (p->b[s][k][n] - (g->b_zeros ? p->zeros[n] : 0));
        }
    }
    return sum;
}

static uint8_t plain_code(byte_code code, float x) {
    float steps = fminf(fmaxf(rintf(x / code.scale) + (float)code.zero, 0), (float)code.highest);
    return (uint8_t)((int)steps ^ code.flip);
}

static void multiply_plainly(const problem *p, void *out) {
    const int8_gemm *g = &p->g;
    for (int64_t m = 0; m < g->rows; m++) {
        for (int64_t n = 0; n < g->b.columns; n++) {
            int32_t sum = plain_sum(p, m, n);
            float x =
                (float)sum * p->scales[n] + p->bias[n] + (g->residual ? p->residual[m][n] : 0);
            unary_kind kind = g->activation.kind;
            x = kind == UNARY_ABS ? fabsf(x) : kind == UNARY_RELU && x < 0 ? 0 : x;
            if (g->output == INT8_TO_SUMS) {
                ((int32_t *)out)[m * PITCH + n] = sum;
            } else if (g->output == INT8_TO_FLOATS) {
                ((float *)out)[m * PITCH + n] = x;
            } else {
                ((uint8_t *)out)[m * PITCH + n] = plain_code(g->code, x);
            }
        }
    }
}

static void multiply_with(const problem *p, isa set, bool native, void *out) {
    int8_gemm g = p->g;
    size_t bytes = int8_b_bytes(g.b.segments, g.b.length, g.b.columns);
    void *packed = memset(aligned_alloc(CACHE_LINE, bytes), 0, bytes);
    g.b = int8_b_at(packed, g.b.segments, g.b.length, g.b.columns);
    g.b.kernels = KERNELS_FOR(int8_kernels, set);
    for (int64_t s = 0; s < g.b.segments; s++) {
        g.b.kernels->fill(&g.b,
                          &(int8_rows){s, 0, g.b.length, (const uint8_t *)p->b[s], MAX_COLUMNS, 1});
    }
    g.b.kernels->sum(&g.b);
    g.native = native;
    g.out = out;
    int8_gemm_run(&g, NULL);
    free(packed);
}

static void products_are_exact(void **state) {
    (void)state;
    static problem p;
    uint64_t seed = 1;
    for (int trial = 0; trial < 300; trial++) {
        make_problem(&p, &seed);
        int32_t expected[MAX_ROWS * PITCH] = {0};
        multiply_plainly(&p, expected);
        for (isa set = 0; set < ISA_COUNT; set++) {
            for (int native = 0; cpu_supports(set) && native <= has_vnni(set); native++) {
                int32_t actual[MAX_ROWS * PITCH] = {0};
                multiply_with(&p, set, native, actual);
                assert_memory_equal(actual, expected, sizeof actual);
            }
        }
    }
}

static void check_conversions(const quantize_kernels *kernels, int64_t count, uint64_t *seed) {
    byte_code code = {0.25F, random_byte(seed), 255, count % 2 ? 0x80 : 0};
    float x[PITCH], decoded[PITCH] = {0};
    uint8_t codes[PITCH] = {0}, squares[PITCH] = {0}, flipped[PITCH] = {0};
    float_range range = {0, 0}, expected = {0, 0};
    for (int64_t i = 0; i < count; i++) {
        x[i] = (float)random_between(seed, -500, 500) / 8;
    }
    kernels->encode(code, codes, x, count);
    kernels->decode(code, decoded, codes, count);
    kernels->combine(&(coded_binary){code, code, code, true, 1}, squares, codes, codes, count);
    kernels->flip(flipped, codes, count);
    kernels->widen(&range, x, count);
    for (int64_t i = 0; i < count; i++) {
        assert_int_equal(codes[i], plain_code(code, x[i]));
        assert_true(decoded[i] == (float)((codes[i] ^ code.flip) - code.zero) * code.scale);
        assert_int_equal(squares[i], plain_code(code, fmaxf(decoded[i] * decoded[i], 1)));
        assert_int_equal(flipped[i], codes[i] ^ 0x80);
        expected = (float_range){fminf(expected.low, x[i]), fmaxf(expected.high, x[i])};
    }
    assert_true(range.low == expected.low && range.high == expected.high);
    assert_true(!codes[count] && decoded[count] == 0 && !squares[count] && !flipped[count]);
}

static void conversions_are_exact(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (isa set = 0; set < ISA_COUNT; set++) {
        for (int64_t count = 0; cpu_supports(set) && count < PITCH; count++) {
            check_conversions(KERNELS_FOR(quantize_kernels, set), count, &seed);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_exact),
        cmocka_unit_test(conversions_are_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
