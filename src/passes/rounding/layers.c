/* Finding the layers that have weights, and giving them rounded ones. */
#include <math.h>
#include <string.h>

#include "base/watch.h"
#include "graph/rewrite.h"
#include "ops/index/gather.h"
#include "ops/math/elementwise.h"
#include "ops/math/exactness.h"
#include "ops/math/matmul.h"
#include "ops/nn/conv.h"
#include "ops/quant/block_matmul.h"
#include "ops/quant/decode_weights.h"
#include "ops/shape/shape.h"
#include "passes/rounding/rounding.h"
#include "passes/simplify/rules.h"

enum {
    LEAST_WEIGHTS = 1024,
    LEAST_TABLE = 1 << 16,
    MOST_FOLDED_NODES = 32,
    LARGE_WEIGHTS = 1 << 18, /* these are freed at once, and smaller ones at the end */
};

/* ---- Finding ---- */

/* Weights that a file holds quantised are left as they are. */
static bool follows_from_constants(const value *v, int *nodes_left) {
    const node *n = v ? v->producer : NULL;
    if (!n) {
        return !v || v->constant;
    }
    bool follows = --*nodes_left >= 0 && !n->bodies[0] && !(n->op->flags & OP_FOLD_LATE);
    for (int i = 0; follows && i < n->input_count; i++) {
        follows = follows_from_constants(n->inputs[i], nodes_left);
    }
    return follows;
}

static void fold_producers(builder *b, node *n) {
    for (int i = 0; i < n->input_count; i++) {
        if (n->inputs[i] && n->inputs[i]->producer) {
            fold_producers(b, n->inputs[i]->producer);
        }
    }
    if (!n->removed) {
        fold_node(b, n);
    }
}

/* The f32 constant that an input is, or NULL. */
static const value *constant_input(builder *b, const node *n, int input) {
    const value *v = n->inputs[input];
    int nodes_left = MOST_FOLDED_NODES;
    if (v->producer && v->fact.type == SPRAT_F32 && follows_from_constants(v, &nodes_left)) {
        fold_producers(b, v->producer);
        v = n->inputs[input];
    }
    return v->constant && v->fact.type == SPRAT_F32 && v->constant->count >= LEAST_WEIGHTS ? v
                                                                                           : NULL;
}

static const value *find_product(builder *b, const node *n, weight_layer *l) {
    const node *transpose = value_from(n->inputs[1], &op_transpose);
    int order[MAX_RANK];
    bool swaps = transpose && n->inputs[1]->fact.rank == 2 &&
                 permutation_of(transpose, 2, order) == SPRAT_OK && order[0] == 1;
    const value *weights = swaps ? constant_input(b, transpose, 0) : constant_input(b, n, 1);
    l->by_inputs = swaps == ((const matmul_attrs *)n->attrs)->transpose_b;
    return weights && weights->fact.rank == 2 ? weights : NULL;
}

static const value *find_table(builder *b, const node *n) {
    bool by_rows = n->inputs[0]->fact.rank == 2 && ((const gather_attrs *)n->attrs)->axis == 0;
    const value *table = by_rows && !n->inputs[1]->constant ? constant_input(b, n, 0) : NULL;
    return table && table->constant->count >= LEAST_TABLE ? table : NULL;
}

/* Rounding would spoil exact sums and certain signs, and only finite weights have a scale. */
static bool find_layer(builder *b, node *n, weight_layer *l) {
    *l = (weight_layer){.graph = b->graph, .node = n};
    const value *weights = NULL;
    if (n->op == &op_matmul) {
        l->kind = LAYER_PRODUCT;
        weights = find_product(b, n, l);
    } else if (n->op == &op_conv) {
        l->kind = LAYER_CONV;
        l->in_groups = ((const conv_attrs *)n->attrs)->groups != 1;
        weights = constant_input(b, n, 1);
    } else if (n->op == &op_gather) {
        l->kind = LAYER_TABLE;
        weights = find_table(b, n);
    }
    if (!weights || weights->fact.rank < 2) {
        return false;
    }
    l->weights = weights->constant;
    l->outputs = l->weights->shape[l->by_inputs];
    l->inputs = l->weights->shape[!l->by_inputs];
    l->taps = l->weights->count / l->outputs / l->inputs;
    weight_survey survey = l->kind == LAYER_CONV ? survey_conv(n->op, n->attrs, weights)
                                                 : survey_matmul(weights, !l->by_inputs);
    return !survey.integers && !survey.one_signed && survey.largest < 1e15F &&
           tensor_is_finite(l->weights);
}

static status visit_graph(graph *g, visit_layer_fn *visit, void *context) {
    for (node *n = g->first, *next = NULL; n; n = next) {
        TRY(watch_spend(NODE_WORK));
        next = n->next;
        for (int i = 0; i < MAX_BODIES && n->bodies[i]; i++) {
            TRY(visit_graph(n->bodies[i], visit, context));
        }
        builder b = {.graph = g, .before = n, .name = n->name};
        weight_layer layer;
        bool found = find_layer(&b, n, &layer);
        TRY(b.status);
        TRY(found ? visit(context, &layer) : SPRAT_OK);
    }
    graph_release_constants(g);
    return SPRAT_OK;
}

status visit_layers(graph *g, visit_layer_fn *visit, void *context) {
    TRY(allow_folding(g));
    return visit_graph(g, visit, context);
}

/* ---- Patching ---- */

static void replace_result(builder *b, const node *n, value *result) {
    const char *name = n->outputs[0]->name;
    builder_replace(b, n->outputs[0], result);
    if (name && b->status == SPRAT_OK) {
        builder_check(b, graph_name_value(b->graph, name, result));
    }
}

static value *emit_rows(builder *b, value *codes, value *scales, value *indices) {
    value *rows = emit_cast(b, emit_gather(b, codes, indices, 0), SPRAT_F32);
    return emit_binary(b, BINARY_MUL, rows,
                       emit_unsqueeze(b, emit_gather(b, scales, indices, 0), -1));
}

static value *emit_block_product(builder *b, const weight_layer *l, value *codes, value *scales) {
    block_matmul_attrs attrs = {.depth = l->inputs,
                                .columns = l->outputs,
                                .block = 2 * codes->fact.shape[2].value,
                                .bits = 4,
                                .rounds_input = true};
    return emit(b, &op_block_matmul, &attrs, INPUTS(l->node->inputs[0], codes, scales));
}

status layer_take_weights(const weight_layer *l, const rounded_weights *rounded) {
    node *n = l->node;
    builder b = {.graph = l->graph, .before = n, .name = n->name};
    value *codes = emit_tensor(&b, rounded->codes), *scales = emit_tensor(&b, rounded->scales);
    TRY(b.status);
    if (l->kind == LAYER_TABLE) {
        replace_result(&b, n, emit_rows(&b, codes, scales, n->inputs[1]));
    } else if (rounded->bits == 4) {
        replace_result(&b, n, emit_block_product(&b, l, codes, scales));
    } else {
        decode_weights_attrs attrs = {.bits = rounded->bits};
        value *weights = emit(&b, &op_decode_weights, &attrs,
                              INPUTS(codes, scales, emit_tensor(&b, rounded->factors)));
        bool swaps = l->kind == LAYER_PRODUCT && !((const matmul_attrs *)n->attrs)->transpose_b;
        builder_replace_input(&b, n, 1, swaps ? emit_transpose(&b, weights, ORDER(1, 0)) : weights);
    }
    if (rounded->codes->count >= LARGE_WEIGHTS) {
        graph_release_constants(l->graph);
    }
    return b.status;
}

/* ---- A whole graph ---- */

typedef struct rounding_pass {
    choose_bits_fn *choose;
    thread_pool *pool;
    map codes; /* each tensor of codes so far, by the bytes of its scales */
} rounding_pass;

/* The graph holds the earlier codes and scales, so they last as long as the pass. */
static status share_codes(rounding_pass *p, rounded_weights *r) {
    tensor *earlier = map_get(&p->codes, r->scales->data, tensor_bytes(r->scales));
    if (!earlier) {
        return map_put(&p->codes, r->scales->data, tensor_bytes(r->scales), r->codes);
    }
    if (earlier->type == r->codes->type && earlier->rank == r->codes->rank &&
        memcmp(earlier->shape, r->codes->shape, (size_t)earlier->rank * sizeof(int64_t)) == 0 &&
        memcmp(earlier->data, r->codes->data, tensor_bytes(earlier)) == 0) {
        tensor_release(r->codes);
        r->codes = tensor_retain(earlier);
    }
    return SPRAT_OK;
}

static status round_layer(void *context, const weight_layer *layer) {
    rounding_pass *p = context;
    int bits = p->choose(layer);
    if (bits == 0) {
        return SPRAT_OK;
    }
    rounded_weights rounded;
    status result = round_weights(layer, bits, p->pool, &rounded);
    result = result == SPRAT_OK ? share_codes(p, &rounded) : result;
    result = result == SPRAT_OK ? layer_take_weights(layer, &rounded) : result;
    rounded_weights_release(&rounded);
    return result;
}

status round_layers(graph *g, choose_bits_fn *choose, thread_pool *pool) {
    rounding_pass p = {.choose = choose, .pool = pool};
    status result = visit_layers(g, round_layer, &p);
    map_free(&p.codes);
    return result;
}
