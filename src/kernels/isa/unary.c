#include "kernels/unary.h"
#include "kernels/isa/unary_f64.h"
#include "kernels/isa/vec_math.h"

ALWAYS_INLINE vf hard_sigmoid(vf x, unary_function f) {
    return vf_clamp(x * f.alpha + f.beta, 0.0F, 1.0F);
}

/* `f.kind` is a constant wherever this is inlined. */
ALWAYS_INLINE vf evaluate(unary_function f, vf x) {
    switch (f.kind) {
    case UNARY_ABS:
        return vf_abs(x);
    case UNARY_NEGATE:
        return -x;
    case UNARY_SIGN:
        return vf_select(vf_abs(x) > 0.0F, vf_flip_sign(vf_splat(1.0F), x), x);
    case UNARY_FLOOR:
        return vf_floor(x);
    case UNARY_CEIL:
        return -vf_floor(-x);
    case UNARY_ROUND:
        return vf_round(x);
    case UNARY_RECIPROCAL:
        return 1.0F / x;
    case UNARY_SQRT:
        return vf_sqrt(x);
    case UNARY_RSQRT:
        return 1.0F / vf_sqrt(x);
    case UNARY_EXP:
        return vf_exp(x);
    case UNARY_LOG:
        return vf_log(x);
    case UNARY_ERF:
        return vf_erf(x);
    case UNARY_SIN:
        return vf_sin(x);
    case UNARY_COS:
        return vf_cos(x);
    case UNARY_TAN:
        return vf_sin(x) / vf_cos(x);
    case UNARY_ASIN:
        return vf_asin(x);
    case UNARY_ACOS:
        return vf_acos(x);
    case UNARY_ATAN:
        return vf_atan(x);
    case UNARY_TANH:
        return vf_tanh(x);
    case UNARY_RELU:
        return vf_max(vf_zero(), x);
    case UNARY_CLIP:
        return vf_clamp(x, f.alpha, f.beta);
    case UNARY_LEAKY_RELU:
        return vf_select(x < 0.0F, x * f.alpha, x);
    case UNARY_ELU:
        return vf_select(x < 0.0F, vf_expm1_nonpositive(x) * f.alpha, x * f.beta);
    case UNARY_SIGMOID:
        return vf_sigmoid(x);
    case UNARY_HARD_SIGMOID:
        return hard_sigmoid(x, f);
    case UNARY_HARD_SWISH:
        return x * hard_sigmoid(x, f);
    case UNARY_SWISH:
        return vf_swish(x, f.alpha);
    case UNARY_SOFTPLUS:
        return vf_softplus(x);
    case UNARY_GELU:
        return vf_gelu(x);
    case UNARY_GELU_TANH:
        return vf_gelu_tanh(x);
    default:
        return x;
    }
}

typedef struct row_block {
    float *to;
    const float *from;
    int64_t to_pitch, from_pitch, rows, columns;
} row_block;

ALWAYS_INLINE void map_vectors(unary_kind kind, const unary_function *function, row_block b) {
    unary_function f = {.kind = kind, .alpha = function->alpha, .beta = function->beta};
    for (int64_t r = 0; r < b.rows; r++) {
        float *to = b.to + r * b.to_pitch;
        const float *from = b.from + r * b.from_pitch;
        int64_t c = 0;
        for (; c + LANES <= b.columns; c += LANES) {
            vf_store(to + c, evaluate(f, vf_load(from + c)));
        }
        if (c < b.columns) {
            vf_store_n(to + c, evaluate(f, vf_load_n(from + c, b.columns - c)), b.columns - c);
        }
    }
}

static void map_through_f64(unary_kind kind, row_block b) {
    for (int64_t r = 0; r < b.rows; r++) {
        for (int64_t c = 0; c < b.columns; c += LANES) {
            int64_t n = min_i64(LANES, b.columns - c);
            vf x = vf_load_n(b.from + r * b.from_pitch + c, n);
            vf_store_n(b.to + r * b.to_pitch + c, ISA_NAME(unary_through_f64)(kind, x), n);
        }
    }
}

#define VECTOR_CASE(kind)        \
    case kind:                   \
        map_vectors(kind, f, b); \
        break

ALWAYS_INLINE void map_block(const unary_function *f, row_block b) {
    switch (f->kind) {
        VECTOR_CASE(UNARY_IDENTITY);
        VECTOR_CASE(UNARY_ABS);
        VECTOR_CASE(UNARY_NEGATE);
        VECTOR_CASE(UNARY_SIGN);
        VECTOR_CASE(UNARY_FLOOR);
        VECTOR_CASE(UNARY_CEIL);
        VECTOR_CASE(UNARY_ROUND);
        VECTOR_CASE(UNARY_RECIPROCAL);
        VECTOR_CASE(UNARY_SQRT);
        VECTOR_CASE(UNARY_RSQRT);
        VECTOR_CASE(UNARY_EXP);
        VECTOR_CASE(UNARY_LOG);
        VECTOR_CASE(UNARY_ERF);
        VECTOR_CASE(UNARY_SIN);
        VECTOR_CASE(UNARY_COS);
        VECTOR_CASE(UNARY_TAN);
        VECTOR_CASE(UNARY_ASIN);
        VECTOR_CASE(UNARY_ACOS);
        VECTOR_CASE(UNARY_ATAN);
        VECTOR_CASE(UNARY_TANH);
        VECTOR_CASE(UNARY_RELU);
        VECTOR_CASE(UNARY_CLIP);
        VECTOR_CASE(UNARY_LEAKY_RELU);
        VECTOR_CASE(UNARY_ELU);
        VECTOR_CASE(UNARY_SIGMOID);
        VECTOR_CASE(UNARY_HARD_SIGMOID);
        VECTOR_CASE(UNARY_HARD_SWISH);
        VECTOR_CASE(UNARY_SWISH);
        VECTOR_CASE(UNARY_SOFTPLUS);
        VECTOR_CASE(UNARY_GELU);
        VECTOR_CASE(UNARY_GELU_TANH);
    default:
        map_through_f64(f->kind, b);
    }
}

/* These make denormals of ordinary numbers, and keep them in a product's epilogue too. Looking at a
 * short row is quicker than changing the floating-point mode. */
static bool may_underflow(unary_kind kind, const float *x, int64_t rows, int64_t columns) {
    enum { SHORT_ROW = 256, HARMLESS = 80 }; /* exp(-80) is normal */
    if (kind != UNARY_EXP && kind != UNARY_SIGMOID && kind != UNARY_SOFTPLUS &&
        kind != UNARY_RECIPROCAL) {
        return false;
    }
    if (rows > 1 || columns > SHORT_ROW) {
        return true;
    }
    vi large = {0};
    for (int64_t c = 0; c < columns; c += LANES) {
        large |= vf_abs(vf_load_n(x + c, min_i64(LANES, columns - c))) > (float)HARMLESS;
    }
    return vi_any(large);
}

static void apply(const unary_function *f, float *to, int64_t to_pitch, const float *from,
                  int64_t from_pitch, int64_t rows, int64_t columns) {
    if (to_pitch == columns && from_pitch == columns) {
        columns *= rows;
        rows = 1;
    }
    bool switches = may_underflow(f->kind, from, rows, columns) && flushes_denormals();
    if (switches) {
        set_flushes_denormals(false);
    }
    map_block(f, (row_block){.to = to,
                             .from = from,
                             .to_pitch = to_pitch,
                             .from_pitch = from_pitch,
                             .rows = rows,
                             .columns = columns});
    if (switches) {
        set_flushes_denormals(true);
    }
}

const unary_kernels ISA_NAME(unary_kernels) = {.apply = apply, .f64 = ISA_NAME(unary_f64)};
