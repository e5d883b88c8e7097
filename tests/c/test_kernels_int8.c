/* The 8-bit tiles and conversions, against plain loops. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "isa_setting.h"
#include "kernels/conv/depthwise_int8.h"
#include "kernels/matrix/gemm.h"
#include "testing.h"

enum { MAX_ROWS = 31, MAX_COLUMNS = 140, MAX_SEGMENTS = 9, MAX_LENGTH = 90, PITCH = 160 };

typedef struct problem {
    gemm g;
    int64_t length; /* of a segment */
    bool depthwise;
    uint8_t a[MAX_ROWS][MAX_SEGMENTS][PITCH];
    int8_t b[MAX_SEGMENTS * MAX_LENGTH][MAX_COLUMNS];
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
    static const unary_kind activations[] = {UNARY_IDENTITY, UNARY_RELU, UNARY_ABS};
    p->depthwise = random_between(seed, 0, 3) == 0;
    p->length = p->depthwise ? 1 : random_between(seed, 1, MAX_LENGTH);
    p->g = (gemm){
        .rows = random_between(seed, 1, MAX_ROWS),
        .a = {.data = p->a,
              .pitch = sizeof p->a[0],
              .segments = random_between(seed, 1, p->depthwise ? MAX_SEGMENTS : 3),
              .segment_offsets = offsets},
        .b.columns = random_between(seed, 1, MAX_COLUMNS),
        .zeros = {.a = random_byte(seed), .b = random_between(seed, 0, 1) ? p->zeros : NULL},
        .out_pitch = PITCH,
        .epilogue = {.gains = p->scales,
                     .bias = p->bias,
                     .residual = random_between(seed, 0, 1) ? p->residual[0] : NULL,
                     .residual_pitch = PITCH,
                     .activation = {.kind = activations[random_bits(seed) % 3]},
                     .output = (gemm_output)random_between(seed, GEMM_TO_FLOATS, GEMM_TO_SUMS),
                     .code = {.scale = 0.5F,
                              .zero = random_byte(seed),
                              .highest = 255,
                              .flip = random_between(seed, 0, 1) ? 0x80 : 0}},
    };
    p->g.zeros.flip = !p->depthwise && random_between(seed, 0, 1) ? 0x80 : 0;
}

static int32_t plain_sum(const problem *p, int64_t m, int64_t n) {
    const gemm *g = &p->g;
    int32_t sum = 0;
    for (int64_t s = 0; s < g->a.segments; s++) {
        for (int64_t k = 0; k < p->length; k++) {
            sum += ((p->a[m][s][p->depthwise ? n : k] ^ g->zeros.flip) - g->zeros.a) *
                   (p->b[s * p->length + k][n] - (g->zeros.b ? p->zeros[n] : 0));
        }
    }
    return sum;
}

static uint8_t plain_code(byte_code code, float x) {
    float steps = fminf(fmaxf(rintf(x / code.scale) + (float)code.zero, 0), (float)code.highest);
    return (uint8_t)((int)steps ^ code.flip);
}

static void multiply_plainly(const problem *p, void *out) {
    const gemm_epilogue *e = &p->g.epilogue;
    for (int64_t m = 0; m < p->g.rows; m++) {
        for (int64_t n = 0; n < p->g.b.columns; n++) {
            int32_t sum = plain_sum(p, m, n);
            float x =
                (float)sum * p->scales[n] + p->bias[n] + (e->residual ? p->residual[m][n] : 0);
            unary_kind kind = e->activation.kind;
            x = kind == UNARY_ABS ? fabsf(x) : kind == UNARY_RELU && x < 0 ? 0 : x;
            if (e->output == GEMM_TO_SUMS) {
                ((int32_t *)out)[m * PITCH + n] = sum;
            } else if (e->output == GEMM_TO_FLOATS) {
                ((float *)out)[m * PITCH + n] = x;
            } else {
                ((uint8_t *)out)[m * PITCH + n] = plain_code(e->code, x);
            }
        }
    }
}

static void multiply(const problem *p, void *out) {
    gemm g = p->g;
    gemm_request request = {.weights = {.type = SPRAT_I8,
                                        .data = p->b,
                                        .depth = g.a.segments * p->length,
                                        .columns = g.b.columns,
                                        .row_stride = MAX_COLUMNS,
                                        .column_stride = 1}};
    g.b = gemm_b_choose(&request, NULL);
    g.b.data = mem_alloc_aligned(g.b.bytes);
    gemm_b_pack(&g.b, &request.weights);
    g.out = out;
    void *scratch = mem_alloc_aligned(gemm_scratch_bytes(&g.b, g.rows));
    gemm_run(&g, scratch, NULL);
    mem_free(g.b.data);
    mem_free(scratch);
}

static void convolve_depthwise(const problem *p, void *out) {
    const gemm *g = &p->g;
    int64_t pitch = round_up(g->b.columns, DEPTHWISE_INT8_CHANNELS), taps = g->a.segments;
    int32_t *weights = mem_calloc((size_t)((taps + 1) * pitch), sizeof(int32_t));
    for (int64_t i = 0; i < taps * g->b.columns; i++) {
        int64_t tap = i / g->b.columns, channel = i % g->b.columns;
        weights[tap * pitch + channel] = (int32_t)p->b[tap][channel];
        weights[taps * pitch + channel] += p->b[tap][channel];
    }
    KERNELS(depthwise_int8_kernels)
        ->run(&(depthwise_int8_run){.rows = g->rows,
                                    .channels = g->b.columns,
                                    .a = g->a,
                                    .weights = weights,
                                    .zeros = g->zeros,
                                    .out = out,
                                    .out_pitch = PITCH,
                                    .epilogue = g->epilogue});
    mem_free(weights);
}

static void products_are_exact(void **state) {
    (void)state;
    static problem p;
    uint64_t seed = 1;
    for (int trial = 0; trial < 300; trial++) {
        make_problem(&p, &seed);
        int32_t expected[MAX_ROWS * PITCH] = {0}, actual[MAX_ROWS * PITCH] = {0};
        multiply_plainly(&p, expected);
        (p.depthwise ? convolve_depthwise : multiply)(&p, actual);
        assert_memory_equal(actual, expected, sizeof actual);
    }
}

static void check_conversions(const quantize_kernels *kernels, int64_t count, uint64_t *seed) {
    byte_code code = {
        .scale = 0.25F, .zero = random_byte(seed), .highest = 255, .flip = count % 2 ? 0x80 : 0};
    float x[PITCH], decoded[PITCH] = {0};
    uint8_t codes[PITCH] = {0}, squares[PITCH] = {0}, flipped[PITCH] = {0};
    float_range range = {0, 0}, expected = {0, 0};
    for (int64_t i = 0; i < count; i++) {
        x[i] = (float)random_between(seed, -500, 500) / 8;
    }
    kernels->encode(code, codes, x, count);
    kernels->decode(code, decoded, codes, count);
    kernels->combine(
        &(coded_binary){.a = code, .b = code, .out = code, .multiply = true, .floor = 1}, squares,
        codes, codes, count);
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
    for (int64_t count = 0; count < PITCH; count++) {
        check_conversions(KERNELS(quantize_kernels), count, &seed);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_exact),
        cmocka_unit_test(conversions_are_exact),
    };
    return setting_runs_here() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
