/* Every weight format, with every part of the epilogue, against sums in double. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "isa_setting.h"
#include "kernels/matrix/format.h"
#include "rotation_reference.h"
#include "testing.h"

/* A request that leads to a format. */
typedef struct format_case {
    const char *name;
    sprat_dtype type;
    int bits; /* that a float weight has after the point, if it has few */
    int rotated_bits;
    bool variable, transposed, shallow, ragged;
    gemm_accuracy accuracy;
    gemm_blocks blocks;
    int64_t most_rows;
    double tolerance; /* for each unit of a sum's spread */
} format_case;

static const format_case cases[] = {
    {.name = "bf16", .type = SPRAT_F32, .bits = 7, .most_rows = 3, .tolerance = 2e-6},
    {.name = "f16", .type = SPRAT_F32, .bits = 10, .most_rows = 3, .tolerance = 2e-6},
    {.name = "columns", .type = SPRAT_F32, .transposed = true, .most_rows = 1, .tolerance = 2e-6},
    {.name = "rows", .type = SPRAT_F32, .variable = true, .most_rows = 8, .tolerance = 2e-6},
    {.name = "columns_f64",
     .type = SPRAT_F64,
     .transposed = true,
     .most_rows = 1,
     .tolerance = 4e-15},
    {.name = "streamed",
     .type = SPRAT_F32,
     .variable = true,
     .ragged = true,
     .most_rows = 8,
     .tolerance = 2e-6},
    {.name = "streamed_f64",
     .type = SPRAT_F64,
     .variable = true,
     .ragged = true,
     .most_rows = 8,
     .tolerance = 4e-15},
    {.name = "paired16", .type = SPRAT_F32, .accuracy = GEMM_ROUNDED, .tolerance = 3e-3},
    {.name = "int16",
     .type = SPRAT_F32,
     .accuracy = GEMM_ROUNDED,
     .shallow = true,
     .tolerance = 3e-3},
    {.name = "paired", .type = SPRAT_F32, .accuracy = GEMM_FULL, .tolerance = 4e-6},
    {.name = "f32", .type = SPRAT_F32, .tolerance = 2e-6},
    {.name = "f64", .type = SPRAT_F64, .tolerance = 4e-15},
    {.name = "blocks", .type = SPRAT_U8, .blocks = {.size = 32, .bits = 4}, .tolerance = 2e-6},
    {.name = "blocks",
     .type = SPRAT_U8,
     .blocks = {.size = 32, .bits = 4, .rounds_input = true},
     .tolerance = 2e-2},
    {.name = "paired7", .type = SPRAT_I8, .rotated_bits = 7, .tolerance = 2e-2},
    {.name = "rotated", .type = SPRAT_I8, .rotated_bits = 8, .tolerance = 2e-2},
    {.name = "int8", .type = SPRAT_I8, .tolerance = 2e-6},
};

/* The operands as the product takes them, and the numbers that they stand for. */
typedef struct problem {
    const format_case *format;
    int64_t m, k, n;
    double *a, *b, spread;
    void *stored_a, *stored_b;
    float *scales;
    rotation rotation;
    sprat_dtype input, result;
} problem;

static void store(sprat_dtype type, void *data, int64_t index, double x) {
    if (type == SPRAT_F64) {
        ((double *)data)[index] = x;
    } else if (type == SPRAT_F32) {
        ((float *)data)[index] = (float)x;
    } else {
        ((uint8_t *)data)[index] = (uint8_t)(int)x;
    }
}

static double load(sprat_dtype type, const void *data, int64_t index) {
    return type == SPRAT_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

static double random_number(uint64_t *seed, sprat_dtype type, int bits) {
    double x = random_float(seed);
    return type == SPRAT_F64  ? x + random_float(seed) * 0x1p-25
           : type == SPRAT_I8 ? floor(x * 128)
           : type == SPRAT_U8 ? floor(x * 128) + 128
           : bits > 0         ? ldexp(round(ldexp(x, bits)), -bits)
                              : x;
}

static void make_weights(problem *p, uint64_t *seed) {
    const format_case *f = p->format;
    for (int64_t i = 0; i < p->k * p->n; i++) {
        int64_t k = i / p->n, n = i % p->n;
        if (f->blocks.size) {
            int code = (int)random_between(seed, 0, 15);
            float *scale = &p->scales[(n * p->k + k) / f->blocks.size];
            *scale = k % f->blocks.size ? *scale : random_float(seed) / 4;
            ((uint8_t *)p->stored_b)[(n * p->k + k) / 2] |= (uint8_t)(code << k % 2 * 4);
            p->b[i] = (double)*scale * (code - 8);
        } else {
            p->b[i] = random_number(seed, f->type, f->bits);
            p->b[i] = f->rotated_bits == 7 ? trunc(p->b[i] * 63 / 128) : p->b[i];
            store(f->type, p->stored_b, f->transposed ? n * p->k + k : i, p->b[i]);
        }
    }
}

/* What the weights multiply is then the rotated rows. The factors keep their lengths. */
static void rotate_rows(problem *p, uint64_t *seed) {
    p->rotation = (rotation){.factors = p->scales, .channels = p->k};
    for (int64_t k = 0; k < p->k; k++) {
        p->scales[k] = random_float(seed) / sqrtf((float)rotation_size_at(p->k, k));
    }
    for (int64_t row = 0; row < p->m; row++) {
        rotate_by_definition(p->a + row * p->k, (float *)p->stored_a + row * p->k, &p->rotation);
    }
}

static problem random_problem(const format_case *f, uint64_t *seed) {
    problem p = {.format = f,
                 .m = random_between(seed, 1, f->most_rows ? f->most_rows : 50),
                 .k = 32 * (f->shallow ? random_between(seed, 3, 5) : random_between(seed, 9, 27)),
                 .n = f->variable ? 128 + 3 * f->ragged : random_between(seed, 120, 150),
                 .input = f->blocks.size || f->rotated_bits ? SPRAT_F32
                          : f->type == SPRAT_I8             ? SPRAT_U8
                                                            : f->type,
                 .result = f->type == SPRAT_F64 ? SPRAT_F64 : SPRAT_F32};
    p.spread = sqrt((double)p.k) * (f->rotated_bits ? 128 : f->type == SPRAT_I8 ? 128 * 256 : 1);
    p.a = mem_calloc((size_t)(p.m * p.k), sizeof(double));
    p.b = mem_calloc((size_t)(p.k * p.n), sizeof(double));
    p.stored_a = mem_calloc((size_t)(p.m * p.k), sizeof(double));
    p.stored_b = mem_calloc((size_t)(p.k * p.n), sizeof(double));
    p.scales = mem_calloc((size_t)(p.k * p.n), sizeof(float));
    for (int64_t i = 0; i < p.m * p.k; i++) {
        p.a[i] = random_number(seed, p.input, 0);
        store(p.input, p.stored_a, i, p.a[i]);
    }
    make_weights(&p, seed);
    if (f->rotated_bits) {
        rotate_rows(&p, seed);
    }
    return p;
}

static void free_problem(problem *p) {
    void *blocks[] = {p->a, p->b, p->stored_a, p->stored_b, p->scales};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        mem_free(blocks[i]);
    }
}

/* Packs the weights, and then moves the bytes, as a cache of packed weights would. */
static gemm_b pack_and_move(const problem *p) {
    const format_case *f = p->format;
    gemm_request request = {.weights = {.type = f->type,
                                        .data = p->stored_b,
                                        .depth = p->k,
                                        .columns = p->n,
                                        .row_stride = f->transposed ? 1 : p->n,
                                        .column_stride = f->blocks.size  ? p->k / 2
                                                         : f->transposed ? p->k
                                                                         : 1,
                                        .blocks = f->blocks,
                                        .scales = p->scales,
                                        .rotated_bits = f->rotated_bits},
                            .constant = !f->variable,
                            .accuracy = f->accuracy,
                            .rows = f->most_rows ? p->m : GEMM_MANY_ROWS};
    gemm_b b = gemm_b_choose(&request, NULL);
    while (!gemm_b_holds(&b, &request.weights)) {
        b = gemm_b_choose(&request, &b);
    }
    if (gemm_b_is_in_place(&b)) {
        b.data = p->stored_b;
        return b;
    }
    void *first = b.data = mem_alloc_aligned(b.bytes);
    gemm_b_pack(&b, &request.weights);
    b.data = memcpy(mem_alloc_aligned(b.bytes), first, b.bytes);
    mem_free(memset(first, 0xFF, b.bytes));
    return b;
}

static double expected(const problem *p, const gemm_epilogue *e, int64_t row, int64_t column) {
    double x = 0;
    for (int64_t k = 0; k < p->k; k++) {
        x += p->a[row * p->k + k] * p->b[k * p->n + column];
    }
    x *= e->scale * (e->gains ? load(p->result, e->gains, e->one_gain ? 0 : column) : 1);
    x += e->bias ? load(p->result, e->bias, column) : 0;
    double residual = e->residual ? load(p->result, e->residual, row * p->n + column) : 0;
    x += e->residual_last ? 0 : residual;
    unary_kind kind = e->activation.kind;
    x = kind == UNARY_RELU ? fmax(x, 0) : kind == UNARY_TANH ? tanh(x) : x;
    return x + (e->residual_last ? residual : 0);
}

/* Threads may cut a product anywhere between rows and panels. */
static void check_same_bits_in_parts(const gemm *whole, size_t size, void *scratch, int64_t width) {
    size_t count = (size_t)(whole->rows * whole->out_pitch);
    gemm g = *whole;
    g.out = mem_calloc(count, size);
    for (int64_t row = 0; row < g.rows; row++) {
        for (int64_t column = 0; column < g.b.columns; column += width) {
            gemm_block(&g, row, row + 1, column, min_i64(column + width, g.b.columns), scratch);
        }
    }
    assert_memory_equal(g.out, whole->out, count * size);
    mem_free(g.out);
}

static void check_epilogue(const problem *p, const gemm_b *b, unsigned parts, uint64_t *seed) {
    static const unary_kind activations[] = {UNARY_IDENTITY, UNARY_RELU, UNARY_TANH};
    size_t size = p->result == SPRAT_F64 ? sizeof(double) : sizeof(float);
    char *terms = mem_calloc((size_t)((p->m + 2) * p->n), size);
    for (int64_t i = 0; i < (p->m + 2) * p->n; i++) {
        store(p->result, terms, i, random_float(seed));
    }
    gemm g = {.rows = p->m,
              .a = {.data = p->stored_a, .pitch = p->k},
              .b = *b,
              .rotation = p->rotation,
              .out = mem_calloc((size_t)(p->m * (p->n + 1)), size),
              .out_pitch = p->n + 1,
              .epilogue = {.scale = (float)(1 / p->spread),
                           .gains = parts & 1 ? terms : NULL,
                           .bias = parts & 2 ? terms + (size_t)p->n * size : NULL,
                           .residual = parts & 4 ? terms + 2 * (size_t)p->n * size : NULL,
                           .residual_pitch = p->n,
                           .one_gain = random_bits(seed) % 2,
                           .residual_last = parts & 8,
                           .activation = {.kind = activations[parts / 16]}}};
    void *scratch = mem_alloc_aligned(gemm_scratch_bytes(b, p->m));
    gemm_run(&g, scratch, NULL);
    for (int64_t row = 0; row < p->m; row++) {
        for (int64_t column = 0; column < p->n; column++) {
            double got = load(p->result, g.out, row * g.out_pitch + column);
            assert_true(fabs(got - expected(p, &g.epilogue, row, column)) <= p->format->tolerance);
        }
        assert_true(load(p->result, g.out, row * g.out_pitch + p->n) == 0);
    }
    check_same_bits_in_parts(&g, size, scratch, b->panel);
    check_same_bits_in_parts(&g, size, scratch, p->n);
    mem_free(terms);
    mem_free(g.out);
    mem_free(scratch);
}

/* The formats that need more than the instruction set. */
static bool is_expected_here(const char *name) {
    isa set = cpu()->isa;
    bool pairs = cpu_switch("paired") ? cpu_switch("paired") > 0 : cpu()->separate_add_pipes;
    bool pairs_integers = set == ISA_AVX512 && pairs && cpu()->vnni;
    bool gains_from_16 = set == ISA_AVX2 || (set == ISA_AVX512 && cpu()->vnni);
    return cpu_switch(name) < 0            ? false
           : strcmp(name, "paired") == 0   ? set == ISA_AVX512 && pairs
           : strcmp(name, "paired16") == 0 ? pairs_integers
           : strcmp(name, "paired7") == 0  ? pairs_integers
           : strcmp(name, "int16") == 0    ? gains_from_16
           : strcmp(name, "f16") == 0      ? set != ISA_PORTABLE
                                           : true;
}

static void test_every_format_has_the_whole_epilogue(void **state) {
    (void)state;
    uint64_t seed = 1;
    float_mode saved = float_mode_enter();
    set_flushes_denormals(true);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (unsigned parts = 0; parts < 48; parts += 8) {
            problem p = random_problem(&cases[i], &seed);
            gemm_b b = pack_and_move(&p);
            bool is_reached = strcmp(gemm_b_format_name(&b), cases[i].name) == 0;
            assert_true(is_reached == is_expected_here(cases[i].name));
            for (unsigned linear = 0; linear < 8 && is_reached; linear++) {
                check_epilogue(&p, &b, parts | linear, &seed);
            }
            mem_free(gemm_b_is_in_place(&b) ? NULL : b.data);
            free_problem(&p);
        }
    }
    float_mode_leave(saved);
}

static void test_every_format_has_a_case(void **state) {
    (void)state;
    for (const weight_format *const *row = KERNELS(matrix_kernels)->formats; *row; row++) {
        size_t i = 0;
        while (i < COUNT_OF(cases) && strcmp(cases[i].name, (*row)->name) != 0) {
            i++;
        }
        assert_true(i < COUNT_OF(cases));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_format_has_the_whole_epilogue),
        cmocka_unit_test(test_every_format_has_a_case),
    };
    return setting_runs_here() ? cmocka_run_group_tests(tests, NULL, NULL) : SKIPPED;
}
