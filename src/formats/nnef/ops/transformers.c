/* tract's operations for transformers. */
#include <math.h>

#include "formats/nnef/operation.h"
#include "ops/math/elementwise.h"
#include "ops/nn/attention.h"
#include "ops/nn/rotary.h"
#include "ops/shape/shape.h"

static datum load_sdpa(call *c) {
    value *inputs[ATTENTION_INPUTS] = {typed_argument(c, "q", SPRAT_F32)};
    inputs[ATTENTION_K] = typed_argument(c, "k", SPRAT_F32);
    inputs[ATTENTION_V] = typed_argument(c, "v", SPRAT_F32);
    if (has_argument(c, "mask")) {
        bool visible = datum_type(argument(c, "mask")) == SPRAT_BOOL;
        inputs[ATTENTION_MASK] = typed_argument(c, "mask", visible ? SPRAT_BOOL : SPRAT_F32);
    }
    bool scaled = has_argument(c, "scale");
    attention_attrs attrs = {.scale = scaled ? (float)scalar_argument(c, "scale") : 1,
                             .scale_by_depth = !scaled,
                             .left_window = WINDOW_OPEN,
                             .right_window = integer_argument(c, "is_causal") ? 0 : WINDOW_OPEN};
    return give(c, emit(c->b, &op_attention, &attrs, inputs, ATTENTION_INPUTS));
}

static datum load_composed(call *c) {
    value *inputs[ATTENTION_INPUTS] = {0};
    static const char *const names[] = {"q", "k", "v", "mask"};
    for (int i = 0; i < (argument(c, "mask")->kind == DATUM_TENSOR ? 4 : 3); i++) {
        inputs[i] = tensor_argument(c, names[i]);
    }
    attention_attrs attrs = {.scale = (float)scalar_argument(c, "scale"),
                             .left_window = WINDOW_OPEN,
                             .right_window = WINDOW_OPEN,
                             .empty_rows = (attention_empty_rows)c->row->kind};
    return give(c, emit(c->b, &op_attention, &attrs, inputs, ATTENTION_INPUTS));
}

/* tract's tables are as wide as the input. */
static value *halves_apart(call *c, const char *name, value *x) {
    builder *b = c->b;
    value *half = emit_binary_scalar(b, BINARY_DIV, emit_size_of_axis(b, x, -1), 2);
    return emit_reshape_last(b, typed_argument(c, name, x->fact.type),
                             emit_concat(b, 0, INPUTS(emit_i64s(b, I64S(2)), half)));
}

static datum load_rope(call *c) {
    value *x = tensor_argument(c, "input"), *sines = halves_apart(c, "sin", x);
    rotary_tables tables = {
        .cosines = halves_apart(c, "cos", x),
        .sines = {emit_slice(c->b, sines, -2, 0, 1), emit_slice(c->b, sines, -2, 1, 2)}};
    return give(c, emit_rotary(c->b, x, &tables));
}

/* Whether two products and a softmax say it all. */
static bool is_plain_attention(const node *n) {
    const attention_attrs *attrs = n->attrs;
    const fact *q = &n->inputs[ATTENTION_Q]->fact;
    bool plain = attrs->softcap == 0 && attrs->left_window == WINDOW_OPEN &&
                 attrs->right_window == WINDOW_OPEN && isfinite(attrs->scale) &&
                 !attrs->scale_by_depth && node_input_fact(n, ATTENTION_MASK)->type != SPRAT_BOOL;
    for (int i = ATTENTION_K; i <= ATTENTION_V; i++) {
        const fact *other = &n->inputs[i]->fact;
        plain = plain && other->rank == q->rank &&
                (q->rank < 3 || dim_equal(fact_dim(q, -3), fact_dim(other, -3)));
    }
    for (int i = ATTENTION_MASK + 1; i < ATTENTION_INPUTS; i++) {
        plain = plain && !n->inputs[i];
    }
    return plain && n->outputs[0]->fact.rank == q->rank;
}

static bool save_composed(writer *w, const node *n, const operation *row) {
    const attention_attrs *attrs = n->attrs;
    if ((int)attrs->empty_rows != row->kind || !is_plain_attention(n)) {
        return false;
    }
    define_fragment(w, row->definition);
    return write_node(w, "%.*s($0, $1, $2, %s, scale = %s, axis = %d)", OPERATION_NAME(row),
                      n->inputs[ATTENTION_MASK] ? "@3" : "0.0", scalar_text(w, attrs->scale),
                      n->outputs[0]->fact.rank - 1);
}

#define ATTENTION(name, weights)                                                              \
    COMPOSED_PREFIX name                                                                      \
        "(q: tensor<scalar>, k: tensor<scalar>, v: tensor<scalar>,\n"                         \
        "    mask: tensor<scalar>, scale: scalar, axis: integer) -> (y: tensor<scalar>)\n{\n" \
        "    w = softmax(matmul(q, k, transposeB = true) * scale + mask, axes = [axis]);\n"   \
        "    y = matmul(" weights ", v);\n}"

const operation transformer_operations[] = {
    {"tract_transformers_sdpa(q, k, v, mask = false, scale = false, datum_type = '',"
     "                        acc_datum_type = '', is_causal = false)",
     .load = load_sdpa, .flags = WIDENS},
    {ATTENTION("attention", "w"), .load = load_composed, .kind = EMPTY_ROWS_NAN,
     .op = &op_attention, .save = save_composed},
    {ATTENTION("attention_without_nan", "select(eq(w, w), w, 0.0)"), .load = load_composed,
     .kind = EMPTY_OR_NAN_ROWS_ZERO, .op = &op_attention, .save = save_composed},
    {.definition =
         "tract_transformers_scaled_masked_softmax(input, mask, scale, post_softmax_mask = false) "
         "-> "
         "(y) {"
         "  masked = select(mask, input * scale, -inf) if sprat_is_logical(mask) else input * "
         "scale + "
         "mask;"
         "  weights = softmax(masked, [-1]);"
         "  y = select(mask, weights, 0.0) if post_softmax_mask && sprat_is_logical(mask) else "
         "weights; }"},
    {"tract_transformers_apply_rope(input, cos, sin)", .load = load_rope, .flags = WIDENS},
    {.definition = "tract_core_clamped_swiglu(gate, up, alpha, limit) -> (y) {"
                   "  capped = min(sprat_widen(gate), limit);"
                   "  y = (clamp(sprat_widen(up), -limit, limit) + 1.0) * capped * sigmoid(capped "
                   "* alpha); }"},

    /* One frame of [..., channels] meets a state and weights of [channels, taps]. */
    {.definition =
         "tract_transformers_causal_conv1d_update(input, weight, initial_state) -> (output, state) "
         "{"
         "  frame = reshape(input, [shape_of(initial_state)[:-1], 1]);"
         "  state = concat([sprat_slice(initial_state, [1], [1073741824], [-1]), frame], -1);"
         "  taps = sprat_binary(sprat_widen(state), sprat_widen(weight), kind = 'mul');"
         "  output = sprat_cast_like(reshape(silu(sum_reduce(taps, [-1])), shape_of(input)), "
         "input); "
         "}"},

    /* One step of the gated delta rule, on a state of [..., key depth, value depth]. */
    {.definition = "sprat_unit_rows(x, depth) -> (y) {"
                   "  rows = reshape(sprat_widen(x), [-1, 1, depth]);"
                   "  y = rows * rsqrt(sum_reduce(sqr(rows), [2]) + 1e-6); }"},
    {.definition =
         "tract_transformers_gdn_recurrent(query, key, value, log_decay, beta, initial_state)"
         "    -> (output, state) {"
         "  [depth, width] = shape_of(initial_state)[-2:];"
         "  k = sprat_unit_rows(key, depth);"
         "  heads = shape_of(k)[0];"
         "  decay = exp(reshape(sprat_widen(log_decay), [heads]));"
         "  faded = reshape(sprat_widen(initial_state), [heads, depth, width]) * decay;"
         "  error = reshape(sprat_widen(value), [heads, 1, width]) - matmul(k, faded);"
         "  next = faded + matmul(k, error * reshape(sprat_widen(beta), [heads]), transposeA = "
         "true);"
         "  read = matmul(sprat_unit_rows(query, depth), next) * scalar(depth) ^ -0.5;"
         "  output = sprat_cast_like(reshape(read, shape_of(value)), value);"
         "  state = sprat_cast_like(reshape(next, shape_of(initial_state)), initial_state); }"},
    {0},
};
