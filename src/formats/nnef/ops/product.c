/* Matrix products and Einstein sums, of floats and of quantised integers. */
#include <string.h>

#include "formats/nnef/operation.h"
#include "formats/nnef/tensor_file.h"
#include "ops/math/einsum.h"
#include "ops/math/elementwise.h"
#include "ops/math/matmul.h"
#include "ops/shape/shape.h"

/* Weights in blocks stay packed only if the product reads them as they are. */
static value *as_matrix(builder *b, value *v, int other_rank) {
    const node *reshape = value_from(v, &op_reshape);
    if (reshape && fact_same_shape(&reshape->inputs[0]->fact, &v->fact)) {
        return reshape->inputs[0];
    }
    value *fewer = other_rank >= v->fact.rank ? without_leading_axes(b, v, 2) : v;
    return fewer == v ? v : as_matrix(b, fewer, 0);
}

static datum load_matmul(call *c) {
    value *x = tensor_argument(c, "A");
    value *y = emit_cast(c->b, tensor_argument(c, "B"), x->fact.type);
    y = as_matrix(c->b, y, x->fact.rank);
    x = as_matrix(c->b, x, y->fact.rank);
    matmul_attrs attrs = {.transpose_a = integer_argument(c, "transposeA"),
                          .transpose_b = integer_argument(c, "transposeB")};
    return give(c, emit(c->b, &op_matmul, &attrs, INPUTS(x, y)));
}

static bool save_matmul(writer *w, const node *n, const operation *row) {
    (void)row;
    const matmul_attrs *attrs = n->attrs;
    if (n->inputs[0]->fact.rank < 2 || n->inputs[1]->fact.rank < 2) {
        return false;
    }
    bool swap = attrs->transpose_result;
    return write_node(w, "matmul(%s, transposeA = %s, transposeB = %s)", swap ? "@1, @0" : "@0, @1",
                      logical_text(swap ? !attrs->transpose_b : attrs->transpose_a),
                      logical_text(swap ? !attrs->transpose_a : attrs->transpose_b));
}

/* ---- Einstein sums ---- */

/* Term `index` of the inputs; past the last of them, the result's. */
static sprat_string term_of(const char *equation, int index) {
    const char *arrow = strstr(equation, "->");
    const char *start = equation;
    for (int i = 0; i < index && start; i++) {
        start = strchr(start, ',');
        start = start ? start + 1 : NULL;
    }
    start = start ? start : arrow ? arrow + 2 : "";
    return (sprat_string){start, strcspn(start, ",-")};
}

/* In tract, a letter that only the result has is an axis of size 1. */
static value *sum_to(call *c, sprat_string inputs, sprat_string result, value **operands,
                     int count) {
    text equation = {0};
    text_format(&equation, "%.*s->", (int)inputs.size, inputs.data);
    for (size_t i = 0; i < result.size; i++) {
        text_append(&equation, &result.data[i],
                    memchr(inputs.data, result.data[i], inputs.size) != NULL);
    }
    builder_check(c->b, equation.failed ? fail_memory() : SPRAT_OK);
    value *sum = emit_einsum(c->b, text_string(&equation), operands, count);
    text_free(&equation);
    for (size_t i = 0; i < result.size && c->b->status == SPRAT_OK; i++) {
        if (!memchr(inputs.data, result.data[i], inputs.size)) {
            sum = emit_unsqueeze(c->b, sum, (int)i);
        }
    }
    return sum;
}

static datum load_einsum(call *c) {
    const datum *inputs = list_argument(c, "inputs");
    const char *equation = string_argument(c, "expr");
    dtype sums = type_argument(c, "acc");
    dtype result = string_argument(c, "output")[0] ? type_argument(c, "output") : sums;
    if (inputs->count == 0 || !strstr(equation, "->")) {
        refuse_argument(c, "expr", "an equation with inputs and a result");
    }
    value **operands = call_new(c, value *, inputs->count);
    if (!operands) {
        return datum_integer(0);
    }
    for (size_t i = 0; i < inputs->count; i++) {
        value *x = datum_value(c->level, &inputs->items[i], SPRAT_NONE);
        operands[i] = emit_cast(c->b, as_matrix(c->b, x, 0), sums == SPRAT_F16 ? SPRAT_F32 : sums);
    }
    sprat_string terms = {equation, strcspn(equation, "-")};
    value *sum = sum_to(c, terms, term_of(equation, INT32_MAX), operands, (int)inputs->count);
    return give(c, sums == SPRAT_F16 && result == sums ? emit_narrow(c->b, sum, result)
                                                       : emit_cast(c->b, sum, result));
}

/* ---- Quantised products ---- */

datum requantise(call *c, value *sums, value *factor, value *zero, const char *type_name) {
    builder *b = c->b;
    dtype type = SPRAT_I32;
    bool quantised = is_quantised_type(type_name);
    if (type_name[0]) {
        builder_check(b, quantised ? quantised_type_codes(c->r, type_name, &type)
                                   : tract_type_named(type_name, &type));
    } else {
        dtype listed = SPRAT_NONE;
        builder_check(b, quantised_type(c->r, c->r->target, &listed));
        type = listed == SPRAT_NONE ? type : listed;
    }
    value *codes = emit_binary(b, BINARY_MUL, emit_cast(b, sums, SPRAT_F64), factor);
    codes = emit_binary(b, BINARY_ADD, emit_unary(b, UNARY_ROUND, codes), zero);
    if (dtype_is_integer(type) && dtype_bits(type) < 32) {
        double top = (1 << (dtype_bits(type) - dtype_is_signed(type))) - 1;
        codes = emit_binary_scalar(b, BINARY_MIN, codes, top);
        codes = emit_binary_scalar(b, BINARY_MAX, codes, dtype_is_signed(type) ? -top - 1 : 0);
    }
    datum result = give(c, emit_cast(b, codes, type));
    return quantised && b->status == SPRAT_OK
               ? give_checked(c, quantise_as(c->r, type_name, &result), &result)
               : result;
}

/* The equation has a term for each of these. */
enum { A, B, BIAS, A_ZERO, A_SCALE, B_ZERO, B_SCALE, C_ZERO, C_SCALE, RESULT };

/* A parameter with its axes where those of the term `like` are. */
static value *parameter_like(call *c, int which, int like, dtype type) {
    static const char *const names[] = {[BIAS] = "bias", "a0", "a_scale", "b0",
                                        "b_scale",       "c0", "c_scale"};
    const char *equation = string_argument(c, "expr");
    value *x = typed_argument(c, names[which], type);
    sprat_string own = term_of(equation, which);
    return x->fact.rank == 0 ? x : sum_to(c, own, term_of(equation, like), &x, 1);
}

static datum load_quantised_einsum(call *c) {
    builder *b = c->b;
    const datum *inputs = list_argument(c, "inputs");
    const char *equation = string_argument(c, "expr");
    if (inputs->count != 2 || !strchr(equation, ',')) {
        refuse_argument(c, "inputs", "two tensors, each with its term");
        return datum_integer(0);
    }
    value *centred[2];
    for (int i = A; i <= B; i++) {
        const datum *x = &inputs->items[i];
        value *codes = x->kind == DATUM_TENSOR && x->codes
                           ? level_borrow(c->level, x->level, x->codes)
                           : datum_value(c->level, x, SPRAT_NONE);
        centred[i] = emit_binary(b, BINARY_SUB, emit_cast(b, codes, SPRAT_I32),
                                 parameter_like(c, i == A ? A_ZERO : B_ZERO, i, SPRAT_I32));
    }
    sprat_string second = term_of(equation, B);
    sprat_string both = {equation, (size_t)(second.data + second.size - equation)};
    value *sums = sum_to(c, both, term_of(equation, RESULT), centred, 2);
    sums = emit_binary(b, BINARY_ADD, sums, parameter_like(c, BIAS, RESULT, SPRAT_I32));
    value *factor = parameter_like(c, A_SCALE, RESULT, SPRAT_F64);
    factor = emit_binary(b, BINARY_MUL, factor, parameter_like(c, B_SCALE, RESULT, SPRAT_F64));
    factor = emit_binary(b, BINARY_DIV, factor, parameter_like(c, C_SCALE, RESULT, SPRAT_F64));
    return requantise(c, sums, factor, parameter_like(c, C_ZERO, RESULT, SPRAT_F64),
                      string_argument(c, "output"));
}

static value *single_argument(call *c, const char *name, dtype type) {
    value *x = typed_argument(c, name, type);
    if (!dim_is(fact_count(&x->fact), 1)) {
        refuse_argument(c, name, "one number");
    }
    return emit_reshape_to(c->b, x, (int64_t[]){0}, 0);
}

static datum centred_argument(call *c, const char *name, const char *zero) {
    value *codes = emit_cast(c->b, codes_argument(c, name), SPRAT_I32);
    return give(c, emit_binary(c->b, BINARY_SUB, codes, single_argument(c, zero, SPRAT_I32)));
}

static datum load_quantised_matmul(call *c) {
    builder *b = c->b;
    datum left = centred_argument(c, "A", "a0");
    datum operands[] = {left, centred_argument(c, "B", "b0"), *argument(c, "axes")};
    datum product = datum_integer(0);
    if (b->status != SPRAT_OK ||
        !builder_check(b, invoke_builtin(c->r, "tract_core_matmul", operands, 3, &product))) {
        return product;
    }
    value *sums = datum_value(c->level, &product, SPRAT_NONE);
    value *bias = typed_argument(c, "bias", SPRAT_I32);
    if (bias->fact.rank != 0 && bias->fact.rank != sums->fact.rank) {
        refuse_argument(c, "bias", "one number, or of the result's rank");
    }
    value *factor = single_argument(c, "a_scale", SPRAT_F64);
    factor = emit_binary(b, BINARY_MUL, factor, single_argument(c, "b_scale", SPRAT_F64));
    factor = emit_binary(b, BINARY_DIV, factor, single_argument(c, "c_scale", SPRAT_F64));
    sums = emit_binary(b, BINARY_ADD, sums, bias);
    return requantise(c, sums, factor, single_argument(c, "c0", SPRAT_F64),
                      string_argument(c, "output_type"));
}

const operation product_operations[] = {
    {"matmul(A, B, transposeA = false, transposeB = false)", .load = load_matmul, .flags = WIDENS,
     .op = &op_matmul, .save = save_matmul},
    {.definition = "linear(input, filter, bias = 0.0) -> (y) {"
                   "  product = matmul(input, filter, transposeB = true);"
                   "  y = add(product, bias); }"},
    {"tract_core_einsum(inputs, expr, acc, output = '')", .load = load_einsum},
    {"tract_core_einsum_q(inputs, expr, acc, output = '', bias = 0, a0 = 0, a_scale = 1.0, b0 = 0,"
     "                    b_scale = 1.0, c0 = 0, c_scale = 1.0)",
     .load = load_quantised_einsum},
    {.definition = "tract_onnx_einsum(inputs, expr) = tract_core_einsum(inputs, expr, 'f32')"},

    /* An older form: the axes are where m and k lie in A, k and n in B, and m and n in the result.
     */
    {.definition =
         "tract_core_matmul(A, B, axes) -> (y) {"
         "  rows = sprat_move_axis(A, from = axes[0], to = -1);"
         "  left = sprat_move_axis(rows, from = axes[1] - integer(axes[1] > axes[0]), to = -1);"
         "  depth = sprat_move_axis(B, from = axes[2], to = -1);"
         "  right = sprat_move_axis(depth, from = axes[3] - integer(axes[3] > axes[2]), to = -1);"
         "  placed = sprat_move_axis(matmul(left, right), from = -2,"
         "                           to = axes[4] - integer(axes[4] > axes[5]));"
         "  y = sprat_move_axis(placed, from = -1, to = axes[5]); }"},
    {"tract_core_qmatmul(A, B, bias = 0, axes, a0 = 0, a_scale = 1.0, b0 = 0, b_scale = 1.0,"
     "                   c0 = 0, c_scale = 1.0, output_type = '')",
     .load = load_quantised_matmul},
    {0},
};
