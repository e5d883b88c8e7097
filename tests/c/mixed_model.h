/* A model with a loop, a branch, trees, strings and a lookup, for tests of the C API.
 * Its inputs are x[N,WIDTH] and z[N,WIDTH], the number of turns, and words[M]. */
#pragma once

#include "testing.h"

#include "load_graph.h"
#include "ops/control/control.h"
#include "ops/math/elementwise.h"
#include "ops/ml/lookup.h"
#include "ops/ml/trees.h"
#include "ops/text/strings.h"

enum { MIXED_WIDTH = 8, MIXED_INPUTS = 4, MIXED_OUTPUTS = 4 };

static const sprat_string some_words[] = {{"Sprat", 5}, {"eel", 3}, {"HERRING", 7}, {"", 0}};

static inline value *add_port(builder *b, const char *name, dtype type, int rank,
                              const char *symbol) {
    fact f = fact_of_shape(type, rank, (int64_t[]){0, MIXED_WIDTH});
    if (rank > 0) {
        f.shape[0] = dim_fresh(b->graph->dims, symbol);
    }
    value *v = NULL;
    assert_ok(graph_add_input(b->graph, name, &f, &v));
    return v;
}

static inline graph *finish_graph(builder *b, value *const *outputs, int count) {
    assert_ok(b->status);
    for (int i = 0; i < count; i++) {
        assert_ok(graph_add_output(b->graph, (char[]){(char)('a' + i), 0}, outputs[i], NULL));
    }
    return b->graph;
}

static inline graph *unary_branch(const graph *parent, unary_kind kind) {
    builder b = {0};
    assert_ok(graph_create(parent, &b.graph));
    return finish_graph(&b, INPUTS(emit_unary(&b, kind, add_port(&b, "x", SPRAT_F32, 2, NULL))));
}

static inline graph *loop_body(const graph *parent) {
    builder b = {0};
    assert_ok(graph_create(parent, &b.graph));
    value *turn = add_port(&b, "turn", SPRAT_I64, 0, NULL);
    value *goes_on = add_port(&b, "goes_on", SPRAT_BOOL, 0, NULL);
    value *x = add_port(&b, "x", SPRAT_F32, 2, NULL);
    value *first = emit_binary(&b, BINARY_EQUAL, turn, emit_i64(&b, 0));
    node_spec branch = {
        .op = &op_if,
        .attrs = NULL,
        .inputs = INPUTS(first, x),
        .output_count = 1,
        .capture_count = 1,
        .bodies = {unary_branch(b.graph, UNARY_TANH), unary_branch(b.graph, UNARY_SIGMOID)}};
    emit_node(&b, &branch, &x);
    return finish_graph(&b, INPUTS(goes_on, x));
}

static inline value *emit_stump(builder *b, value *x) {
    return emit(
        b, &op_trees, &(trees_attrs){.targets = 1},
        INPUTS(x, emit_data(b, SPRAT_I32, 1, (int64_t[]){1}, (int32_t[]){0}),
               emit_data(
                   b, SPRAT_I32, 2, (int64_t[]){1, TREE_BRANCH_COLUMNS},
                   &(tree_branch){.feature = 3, .test = TREE_LESS, .if_true = -1, .if_false = -2}),
               emit_data(b, SPRAT_F32, 1, (int64_t[]){1}, (float[]){0}),
               emit_data(b, SPRAT_I32, 1, (int64_t[]){3}, (int32_t[]){0, 1, 2}),
               emit_data(b, SPRAT_I32, 1, (int64_t[]){2}, (int32_t[]){0, 0}),
               emit_data(b, SPRAT_F32, 1, (int64_t[]){2}, (float[]){-1, 1})));
}

static inline sprat_model *make_mixed_model(int threads) {
    builder b = {0};
    assert_ok(graph_create(NULL, &b.graph));
    value *x = add_port(&b, "x", SPRAT_F32, 2, "N");
    value *sum = emit_binary(&b, BINARY_ADD, x, add_port(&b, "z", SPRAT_F32, 2, "N"));
    value *turns = add_port(&b, "turns", SPRAT_I64, 0, NULL), *looped = NULL;
    value *words = add_port(&b, "words", SPRAT_STRING, 1, "M");
    emit_node(&b,
              &(node_spec){.op = &op_loop,
                           .attrs = NULL,
                           .inputs = INPUTS(turns, NULL, sum),
                           .output_count = 1,
                           .bodies = {loop_body(b.graph)}},
              &looped);
    value *lower = emit(&b, &op_letter_case, &(letter_case_attrs){0}, INPUTS(words));
    value *pattern = emit_data(&b, SPRAT_STRING, 0, NULL, &(sprat_string){"(h|s).*r.*", 10});
    value *keys = emit_data(&b, SPRAT_STRING, 1, (int64_t[]){COUNT_OF(some_words)}, some_words);
    finish_graph(&b, INPUTS(looped, emit_stump(&b, sum),
                            emit(&b, &op_full_match, NULL, INPUTS(lower, pattern)),
                            emit_reverse_lookup(&b, lower, keys, -1)));
    sprat_model *model = NULL;
    assert_ok(load_graph(b.graph, threads, &model));
    return model;
}
