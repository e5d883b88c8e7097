/* A small network along time, [1, CHANNELS, T] in and out, for tests of the C API. */
#pragma once

#include "testing.h"

#include "load_graph.h"
#include "ops/math/elementwise.h"
#include "ops/nn/conv.h"
#include "ops/nn/recurrent.h"
#include "ops/shape/pad.h"
#include "ops/shape/shape.h"

enum { CHANNELS = 16, MAX_PUSH = 50 };

static float numbers[3 * CHANNELS * MAX_PUSH * CHANNELS];

static inline value *weights(builder *b, const int64_t *shape, int rank) {
    return emit_data(b, SPRAT_F32, rank, shape, numbers);
}

/* Reflected padding, a strided and a dilated convolution, a join, a GRU and a deconvolution. */
static inline status make_signal_model(int threads, sprat_model **model) {
    uint64_t seed = 4;
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        numbers[i] = random_float(&seed) / 4;
    }
    builder b = {0};
    TRY(graph_create(NULL, &b.graph));
    fact signal = fact_of_shape(SPRAT_F32, 3, (int64_t[]){1, CHANNELS, 0});
    signal.shape[2] = dim_fresh(b.graph->dims, "T");
    value *x = NULL, *outputs[2];
    builder_check(&b, graph_add_input(b.graph, "x", &signal, &x));
    value *w = weights(&b, I64S(CHANNELS, CHANNELS, 3));
    x = emit_pad_axis(&b, PAD_REFLECT, x, 2, 2, 2, NULL);
    x = emit(&b, &op_conv, &(conv_attrs){{.rank = 1, .stride = {2}}, 1}, INPUTS(x, w));
    conv_attrs dilated = {{.rank = 1, .dilation = {40}, .pad_before = {70}, .pad_after = {10}}, 1};
    x = emit_binary(&b, BINARY_ADD, x,
                    emit_unary(&b, UNARY_TANH, emit(&b, &op_conv, &dilated, INPUTS(x, w))));
    value *gates = weights(&b, I64S(1, 3 * (int64_t)CHANNELS, CHANNELS));
    recurrent_attrs gru = {.cell = CELL_GRU, .activations = {CELL_SIGMOID, CELL_TANH}};
    x = emit_transpose(&b, x, ORDER(2, 0, 1));
    emit_node(&b,
              &(node_spec){.op = &op_recurrent,
                           .attrs = &gru,
                           .inputs = INPUTS(x, gates, gates),
                           .output_count = 2},
              outputs);
    x = emit_transpose(&b, emit_squeeze(&b, outputs[0], 1), ORDER(1, 2, 0));
    x = emit(&b, &op_conv_transpose,
             &(conv_transpose_attrs){.window = {.rank = 1, .stride = {2}}, .groups = 1},
             INPUTS(x, w));
    if (b.status != SPRAT_OK || !builder_check(&b, graph_add_output(b.graph, "y", x, NULL))) {
        graph_free(b.graph);
        return b.status;
    }
    return load_graph(b.graph, threads, model);
}
