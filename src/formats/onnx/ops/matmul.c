/* Matrix products, distances and inverses. */
#include "ops/math/matmul.h"

#include <math.h>

#include "formats/onnx/ops/operands.h"
#include "ops/math/einsum.h"
#include "ops/math/elementwise.h"
#include "ops/math/elimination.h"
#include "ops/math/squared_distances.h"
#include "ops/ml/tabular.h"
#include "ops/shape/shape.h"

static void import_matmul(onnx_node *n) {
    n->out[0] = emit_matmul(n->b, n->in[0], n->in[1]);
}

/* Integers that meet a fraction become doubles, which the caller turns back. */
static value *scaled(builder *b, value *x, float factor, bool in_doubles) {
    x = in_doubles ? emit_cast(b, x, SPRAT_F64) : x;
    if (factor == 1) {
        return x;
    }
    dtype type = x->fact.type;
    return emit_binary(b, BINARY_MUL, x,
                       dtype_is_integer(type) ? emit_wrapped(b, type, factor)
                                              : emit_scalar(b, type, factor));
}

static value *with_rank_two(builder *b, value *x, const char *name) {
    if (x->fact.rank != RANK_UNKNOWN && x->fact.rank != 2) {
        return builder_fail(b, SPRAT_ERROR_SHAPE, "%s must have two axes, but has %d", name,
                            x->fact.rank);
    }
    return x->fact.rank == 2 ? x : emit_transpose(b, x, ORDER(0, 1));
}

/* C broadcasts to the product, and never the other way. */
static void check_addend(builder *b, const fact *c, const fact *y) {
    bool widens = y->rank != RANK_UNKNOWN && c->rank > y->rank;
    for (int axis = -1; !widens && axis >= -c->rank; axis--) {
        widens = dim_is(fact_dim(y, axis), 1) && dim_differ(fact_dim(c, axis), dim_of(1));
    }
    if (widens) {
        builder_fail(b, SPRAT_ERROR_SHAPE, "C is %s, which does not broadcast to %s",
                     fact_label(c).text, fact_label(y).text);
    }
}

static void import_gemm(onnx_node *n) {
    builder *b = n->b;
    matmul_attrs attrs = {.transpose_a = onnx_flag(n, "transA", false),
                          .transpose_b = onnx_flag(n, "transB", false)};
    float alpha = onnx_float(n, "alpha", 1), beta = onnx_float(n, "beta", 1);
    if (n->opset < 7) {
        onnx_accept(n, "broadcast");
    }
    dtype type = n->in[0]->fact.type;
    bool in_doubles = dtype_is_integer(type) && (alpha != floorf(alpha) || beta != floorf(beta));
    value *a = n->opset < 29 ? with_rank_two(b, n->in[0], "A") : n->in[0];
    value *y = emit(b, &op_matmul, &attrs, INPUTS(a, with_rank_two(b, n->in[1], "B")));
    y = scaled(b, y, alpha, in_doubles);
    if (n->in[2] && beta != 0) {
        check_addend(b, &n->in[2]->fact, &y->fact);
        y = emit_binary(b, BINARY_ADD, y, scaled(b, n->in[2], beta, in_doubles));
    }
    n->out[0] = emit_cast(b, y, type);
}

static void import_einsum(onnx_node *n) {
    for (int i = 0; i < n->input_count; i++) {
        if (!n->in[i]) {
            builder_fail(n->b, SPRAT_ERROR_MODEL, "operand %d is missing", i);
            return;
        }
    }
    onnx_require(n, "equation");
    n->out[0] = emit_einsum(n->b, onnx_string(n, "equation", ""), n->in, n->input_count);
}

static void import_fused_matmul(onnx_node *n) {
    builder *b = n->b;
    matmul_attrs attrs = {.transpose_a = onnx_flag(n, "transA", false),
                          .transpose_b = onnx_flag(n, "transB", false)};
    value *x = onnx_flag(n, "transBatchA", false) ? emit_move_axis(b, n->in[0], 0, -2) : n->in[0];
    value *y = onnx_flag(n, "transBatchB", false) ? emit_move_axis(b, n->in[1], 0, -2) : n->in[1];
    n->out[0] =
        scaled(b, emit(b, &op_matmul, &attrs, INPUTS(x, y)), onnx_float(n, "alpha", 1), false);
}

static void import_fused_gemm(onnx_node *n) {
    static const char *const names[] = {"Celu",
                                        "Elu",
                                        "HardSigmoid",
                                        "LeakyRelu",
                                        "ParametricSoftplus",
                                        "Relu",
                                        "ScaledTanh",
                                        "Selu",
                                        "Sigmoid",
                                        "Softplus",
                                        "Softsign",
                                        "Tanh",
                                        "ThresholdedRelu",
                                        NULL};
    import_gemm(n);
    onnx_require(n, "activation");
    const char *activation = names[onnx_choice(n, "activation", names, 0)];
    n->out[0] = onnx_apply_fused(n, activation, "activation_", n->out[0]);
    /* The schema gives every activation all three. */
    onnx_accept(n, "activation_alpha");
    onnx_accept(n, "activation_beta");
    onnx_accept(n, "activation_gamma");
}

static void import_distances(onnx_node *n) {
    static const char *const metrics[] = {"sqeuclidean", "euclidean", NULL};
    builder *b = n->b;
    value *points = emit_transpose(b, with_rank_two(b, n->in[1], "B"), ORDER(1, 0));
    value *squares = emit(b, &op_squared_distances, NULL, INPUTS(n->in[0], emit_table(b, points)));
    n->out[0] = onnx_choice(n, "metric", metrics, 0) ? emit_unary(b, UNARY_SQRT, squares) : squares;
}

static void import_inverse(onnx_node *n) {
    n->out[0] = emit(n->b, &op_inverse, NULL, n->in, 1);
}

static const onnx_op ops[] = {
    {"Einsum", .since = 12, .inputs = {1, VARIADIC}, .import = import_einsum, .flags = ONNX_WIDEN},
    {"Gemm", .since = 1, .inputs = {2, 3}, .import = import_gemm, .flags = ONNX_WIDEN},
    {"MatMul", .since = 1, .inputs = {2, 2}, .import = import_matmul, .flags = ONNX_WIDEN},
    {0},
};

static const onnx_op microsoft_ops[] = {
    {"CDist", .since = 1, .inputs = {2, 2}, .import = import_distances},
    {"FusedGemm", .since = 1, .inputs = {2, 3}, .import = import_fused_gemm, .flags = ONNX_WIDEN},
    {"FusedMatMul", .since = 1, .inputs = {2, 2}, .import = import_fused_matmul,
     .flags = ONNX_WIDEN},
    {"Inverse", .since = 1, .inputs = {1, 1}, .import = import_inverse, .flags = ONNX_WIDEN},
    {"TransposeMatMul", .since = 1, .inputs = {2, 2}, .import = import_fused_matmul,
     .flags = ONNX_WIDEN},
    {0},
};

const onnx_op_table onnx_matmul_ops = {"", ops};
const onnx_op_table onnx_microsoft_matmul_ops = {"com.microsoft", microsoft_ops};
