/* RNN, GRU and LSTM. */
#include "ops/nn/recurrent.h"

#include <string.h>

#include "base/text.h"
#include "formats/onnx/import.h"
#include "ops/math/elementwise.h"
#include "ops/quant/quantize.h"
#include "ops/shape/shape.h"

typedef struct activation {
    const char *name;
    cell_function function; /* with the defaults of the ONNX operator of that name */
    int parameters;
} activation;

static const activation activations[] = {
    {.name = "Sigmoid", .function = {.kind = CELL_SIGMOID}},
    {.name = "Tanh", .function = {.kind = CELL_TANH}},
    {.name = "Relu", .function = {.kind = CELL_RELU}},
    {"HardSigmoid", {.kind = CELL_HARD_SIGMOID, .alpha = 0.2F, .beta = 0.5F}, 2},
    {"Affine", {.kind = CELL_AFFINE, .alpha = 1, .beta = 0}, 2},
    {"ScaledTanh", {.kind = CELL_SCALED_TANH, .alpha = 1, .beta = 1}, 2},
    {"LeakyRelu", {.kind = CELL_LEAKY_RELU, .alpha = 0.01F}, 1},
    {"ThresholdedRelu", {.kind = CELL_THRESHOLDED_RELU, .alpha = 1}, 1},
    {"Elu", {.kind = CELL_ELU, .alpha = 1}, 1},
    {.name = "Softsign", .function = {.kind = CELL_SOFTSIGN}},
    {.name = "Softplus", .function = {.kind = CELL_SOFTPLUS}},
};

static const activation *find_activation(onnx_node *n, sprat_string name) {
    for (size_t i = 0; i < COUNT_OF(activations); i++) {
        if (strlen(activations[i].name) == name.size &&
            same_letters_within(activations[i].name, name.data, name.size)) {
            return &activations[i];
        }
    }
    builder_fail(n->b, SPRAT_ERROR_MODEL, "there is no activation '%.*s'",
                 (int)min_i64((int64_t)name.size, 40), name.data);
    return activations;
}

/* Each activation takes the next alpha and the next beta, if it has such a parameter. */
static void read_activations(onnx_node *n, recurrent_attrs *attrs) {
    size_t each = attrs->cell == CELL_LSTM ? 3 : attrs->cell == CELL_GRU ? 2 : 1;
    size_t needed = each * (size_t)recurrent_directions(attrs);
    const sprat_string *names = NULL;
    const float *alphas = NULL, *betas = NULL;
    size_t count = onnx_strings(n, "activations", &names);
    size_t alpha_count = onnx_floats(n, "activation_alpha", &alphas), alphas_taken = 0;
    size_t beta_count = onnx_floats(n, "activation_beta", &betas), betas_taken = 0;
    /* The standard's default for RNN lists two, whatever the direction. */
    if (count != 0 && count != needed && !(attrs->cell == CELL_RNN && count == 2)) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "'activations' must have %zu items", needed);
        return;
    }
    for (size_t i = 0; i < needed; i++) {
        size_t at = i / each * CELL_FUNCTIONS + i % each;
        if (count == 0) {
            attrs->activations[at] = each > 1 && i % each == CELL_GATE ? CELL_SIGMOID : CELL_TANH;
            continue;
        }
        const activation *a = find_activation(n, names[i]);
        bool has_alpha = a->parameters > 0 && alphas_taken < alpha_count;
        bool has_beta = a->parameters > 1 && betas_taken < beta_count;
        attrs->activations[at] = a->function.kind;
        attrs->alphas[at] = has_alpha ? alphas[alphas_taken++] : a->function.alpha;
        attrs->betas[at] = has_beta ? betas[betas_taken++] : a->function.beta;
    }
}

static recurrent_attrs read_attributes(onnx_node *n) {
    recurrent_attrs attrs = {
        .cell = (cell_kind)n->variant,
        .direction = onnx_choice(n, "direction", recurrent_direction_names, RECURRENT_FORWARD),
        .clip = onnx_float(n, "clip", 0),
        .coupled = n->variant == CELL_LSTM && onnx_flag(n, "input_forget", false),
        .linear_before_reset = n->variant == CELL_GRU && onnx_flag(n, "linear_before_reset", false),
    };
    read_activations(n, &attrs);
    if (n->opset < 7) {
        onnx_accept(n, "output_sequence");
    }
    dim units = fact_dim(&n->in[RECURRENT_STATE_WEIGHTS]->fact, 2);
    if (onnx_has(n, "hidden_size") && dim_differ(units, dim_of(onnx_int(n, "hidden_size", 0)))) {
        builder_fail(n->b, SPRAT_ERROR_MODEL, "'hidden_size' differs from that of the weights, %s",
                     dim_label(units).text);
    }
    return attrs;
}

static value *swap_batch(builder *b, value *x) {
    return x ? emit_transpose(b, x, ORDER(1, 0, 2)) : NULL;
}

static void import_recurrent(onnx_node *n) {
    builder *b = n->b;
    recurrent_attrs attrs = read_attributes(n);
    bool batch_first = n->opset >= 14 && onnx_flag(n, "layout", false);
    value *in[RECURRENT_INPUTS], *out[3] = {0};
    for (int i = 0; i < RECURRENT_INPUTS; i++) {
        bool batched = i == RECURRENT_X || i == RECURRENT_STATE || i == RECURRENT_MEMORY;
        in[i] = batch_first && batched ? swap_batch(b, n->in[i]) : n->in[i];
    }
    int count = recurrent_output_count(&attrs);
    emit_node(b,
              &(node_spec){.op = &op_recurrent,
                           .attrs = &attrs,
                           .inputs = in,
                           .input_count = RECURRENT_INPUTS,
                           .output_count = count},
              out);
    n->out[0] = batch_first ? emit_transpose(b, out[0], ORDER(2, 0, 1, 3)) : out[0];
    for (int i = 1; i < count; i++) {
        n->out[i] = batch_first ? swap_batch(b, out[i]) : out[i];
    }
}

/* Unsigned codes and zero points both move down by 128. */
static value *as_signed(builder *b, value *codes, dtype to) {
    if (codes->fact.type != SPRAT_U8) {
        return emit_cast(b, codes, to);
    }
    return emit_cast(b, emit_binary_scalar(b, BINARY_SUB, emit_cast(b, codes, SPRAT_I32), 128), to);
}

/* From one number for each direction, or for each gate, to one for each gate. */
static value *by_gate(builder *b, value *parameter, value *weights) {
    return emit_expand(b, emit_reshape_to(b, parameter, I64S(0, -1)),
                       emit_shape_range(b, weights, 0, 2));
}

static bool is_all_zero(const value *v) {
    const tensor *t = v->constant;
    for (int64_t i = 0; t && i < t->count; i++) {
        if (element_i64(t->type, t->data, i) != 0) {
            return false;
        }
    }
    return t != NULL;
}

/* Its weights are transposed, and their scales and zero points follow an LSTM's inputs. */
static void import_quantized_lstm(onnx_node *n) {
    builder *b = n->b;
    value *scales[2], *zeros[2];
    bool centred = true;
    for (int i = 0; i < 2; i++) {
        value **weights = &n->in[RECURRENT_INPUT_WEIGHTS + i];
        value *scale = n->in[RECURRENT_SCALES + 2 * i], *zero = n->in[RECURRENT_ZEROS + 2 * i];
        if (!scale || !zero || !dtype_is_int8(zero->fact.type) ||
            zero->fact.type != (*weights)->fact.type) {
            builder_fail(b, SPRAT_ERROR_MODEL, "the weights need a scale and an 8-bit zero point");
            return;
        }
        *weights = emit_transpose(b, as_signed(b, *weights, SPRAT_I8), ORDER(0, 2, 1));
        zero = as_signed(b, zero, SPRAT_I32);
        centred &= is_all_zero(zero);
        scales[i] = by_gate(b, scale, *weights);
        zeros[i] = by_gate(b, zero, *weights);
    }
    n->in[RECURRENT_SCALES] = emit_concat(b, 1, scales, 2);
    n->in[RECURRENT_ZEROS] = centred ? NULL : emit_concat(b, 1, zeros, 2);
    import_recurrent(n);
}

static const onnx_op ops[] = {
    {"RNN", .since = 1, .inputs = {3, 6}, .import = import_recurrent, .flags = ONNX_WIDEN,
     .variant = CELL_RNN},
    {"GRU", .since = 1, .inputs = {3, 6}, .import = import_recurrent, .flags = ONNX_WIDEN,
     .variant = CELL_GRU},
    {"LSTM", .since = 1, .inputs = {3, 8}, .import = import_recurrent, .flags = ONNX_WIDEN,
     .variant = CELL_LSTM},
    {0},
};

static const onnx_op microsoft_ops[] = {
    {"DynamicQuantizeLSTM", .since = 1, .inputs = {3, 12}, .import = import_quantized_lstm,
     .variant = CELL_LSTM},
    {0},
};

const onnx_op_table onnx_recurrent_ops = {"", ops};
const onnx_op_table onnx_microsoft_recurrent_ops = {"com.microsoft", microsoft_ops};
