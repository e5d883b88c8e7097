/* The operations that tract keeps for ONNX's sake. */
#include "formats/nnef/operation.h"
#include "ops/index/select.h"
#include "ops/math/elementwise.h"
#include "ops/ml/lookup.h"
#include "ops/ml/trees.h"

/* ---- Lookups ---- */

static datum load_direct_lookup(call *c) {
    value *index = tensor_argument(c, "input");
    value *values = tensor_argument(c, "values");
    return give(c, emit_direct_lookup(c->b, index, values,
                                      typed_argument(c, "fallback", values->fact.type)));
}

static bool save_direct_lookup(writer *w, const node *n, const operation *row) {
    (void)row;
    return n->inputs[0]->fact.type == SPRAT_I32 && n->inputs[1]->constant &&
           n->inputs[2]->constant && n->inputs[2]->fact.rank == 0 &&
           !dtype_is_float(n->inputs[1]->fact.type) &&
           write_node(w, "tract_onnx_ml_direct_lookup($0, $1, $2)");
}

/* As tract writes it. Its own loader takes `keys` for the number, so sprat does not write it. */
static datum load_reverse_lookup(call *c) {
    value *keys = tensor_argument(c, "keys");
    value *x = typed_argument(c, "input", keys->fact.type);
    value *index = emit_reverse_lookup(c->b, x, keys, integer_argument(c, "fallback"));
    return give(c, emit_cast(c->b, index, SPRAT_I32));
}

static datum load_non_zero(call *c) {
    value *mask = typed_argument(c, "input", SPRAT_BOOL);
    datum places = give(c, emit(c->b, &op_nonzero, NULL, INPUTS(mask)));
    if (has_argument(c, "count_symbol") && c->level == &c->r->top && c->b->status == SPRAT_OK) {
        dim count = dim_symbol(c->r->graph->dims, string_argument(c, "count_symbol"));
        builder_check(c->b, symbol_bind(c->r, count, places, 1));
    }
    return places;
}

/* ---- Trees ---- */

/* A row of tract's `nodes`. In a leaf, the first two numbers are its range of `leaves`. */
typedef struct tract_node {
    uint32_t feature, if_true, if_false;
    float threshold;
    uint32_t flags;
} tract_node;

typedef struct tract_vote {
    int32_t target;
    float weight;
} tract_vote;

enum { TEST_MASK = 0xFF, NAN_IS_TRUE = 0x100 };

/* Our tables, with a row of the branches and a leaf for each of tract's nodes. */
typedef struct tract_forest {
    const tract_node *nodes;
    int64_t node_count;
    tree_branch *branches;
    float *thresholds;
    int32_t *leaves;
    LIST(int32_t) targets;
    LIST(float) weights;
} tract_forest;

static const tensor *table_argument(call *c, const char *name, int64_t columns) {
    const tensor *t = typed_argument(c, name, SPRAT_U32)->constant;
    if (!t || t->count % columns != 0 || t->count > INT32_MAX) {
        refuse_argument(c, name, "a constant table");
    }
    return c->b->status == SPRAT_OK ? t : NULL;
}

/* One that is out of range stays so, for the operator to refuse. */
static int32_t link_to(const tract_forest *f, uint32_t row) {
    if (row >= f->node_count) {
        return INT32_MAX;
    }
    return f->nodes[row].flags & TEST_MASK ? (int32_t)row : -1 - (int32_t)row;
}

static status add_node(reader *r, tract_forest *f, int64_t row, const tensor *votes) {
    static const tree_test tests[] = {TREE_EQUAL,   TREE_NOT_EQUAL,  TREE_LESS,
                                      TREE_GREATER, TREE_LESS_EQUAL, TREE_GREATER_EQUAL};
    const tract_node *n = &f->nodes[row];
    uint32_t test = n->flags & TEST_MASK;
    if (test > COUNT_OF(tests) ||
        (test == 0 && (n->feature > n->if_true || n->if_true > votes->count / 2))) {
        return fail(SPRAT_ERROR_MODEL, "node %lld of the trees is malformed", (long long)row);
    }
    f->branches[row] = (tree_branch){.feature = 0,
                                     .test = TREE_EQUAL,
                                     .if_true = -1 - (int32_t)row,
                                     .if_false = -1 - (int32_t)row};
    if (test != 0) {
        f->branches[row] = (tree_branch){.feature = (int32_t)n->feature,
                                         .test = (int32_t)tests[test - 1],
                                         .if_true = link_to(f, n->if_true),
                                         .if_false = link_to(f, n->if_false),
                                         .nan_is_true = (n->flags & NAN_IS_TRUE) != 0};
        f->thresholds[row] = n->threshold;
    }
    for (uint32_t i = n->feature; test == 0 && i < n->if_true; i++) {
        const tract_vote *vote = (const tract_vote *)votes->data + i;
        TRY(allowance_spend(&r->allowance, 4 * sizeof *vote));
        TRY(list_push(&f->targets, vote->target));
        TRY(list_push(&f->weights, vote->weight));
    }
    f->leaves[row + 1] = (int32_t)f->targets.count;
    return SPRAT_OK;
}

static value *emit_vector(builder *b, dtype type, size_t count, const void *data) {
    return emit_data(b, type, 1, (int64_t[]){(int64_t)count}, count ? data : "");
}

static value *emit_forest(call *c, const tract_forest *f, const tensor *trees, trees_attrs attrs) {
    builder *b = c->b;
    size_t count = (size_t)f->node_count;
    int32_t *roots = call_new(c, int32_t, trees->count);
    for (int64_t i = 0; roots && i < trees->count; i++) {
        roots[i] = link_to(f, ((const uint32_t *)trees->data)[i]);
    }
    value *inputs[TREES_INPUTS] = {typed_argument(c, "input", SPRAT_F32)};
    inputs[TREES_ROOTS] = emit_vector(b, SPRAT_I32, (size_t)trees->count, roots);
    inputs[TREES_BRANCHES] =
        emit_data(b, SPRAT_I32, 2, (int64_t[]){f->node_count, TREE_BRANCH_COLUMNS}, f->branches);
    inputs[TREES_THRESHOLDS] = emit_vector(b, SPRAT_F32, count, f->thresholds);
    inputs[TREES_LEAVES] = emit_vector(b, SPRAT_I32, count + 1, f->leaves);
    inputs[TREES_TARGETS] = emit_vector(b, SPRAT_I32, f->targets.count, f->targets.items);
    inputs[TREES_WEIGHTS] = emit_vector(b, SPRAT_F32, f->weights.count, f->weights.items);
    return emit(b, &op_trees, &attrs, inputs, TREES_INPUTS);
}

static datum load_trees(call *c) {
    enum { AVERAGE = 3 };
    static const char *const aggregates[] = {"SUM", "MIN", "MAX", "AVERAGE", NULL};
    int aggregate = choice_argument(c, "aggregate_fn", aggregates);
    trees_attrs attrs = {(int)clamp_i64(integer_argument(c, "n_classes"), -1, INT32_MAX),
                         aggregate == AVERAGE ? TREES_SUM : (tree_aggregate)aggregate};
    const tensor *trees = table_argument(c, "trees", 1);
    const tensor *nodes = table_argument(c, "nodes", sizeof(tract_node) / sizeof(uint32_t));
    const tensor *votes = table_argument(c, "leaves", 2);
    if (!trees || !nodes || !votes) {
        return datum_integer(0);
    }
    tract_forest f = {.nodes = nodes->data,
                      .node_count = (int64_t)(tensor_bytes(nodes) / sizeof(tract_node))};
    f.branches = call_new(c, tree_branch, f.node_count);
    f.thresholds = call_new(c, float, f.node_count);
    f.leaves = call_new(c, int32_t, f.node_count + 1);
    for (int64_t row = 0; f.leaves && row < f.node_count && c->b->status == SPRAT_OK; row++) {
        builder_check(c->b, add_node(c->r, &f, row, votes));
    }
    value *scores = emit_forest(c, &f, trees, attrs);
    mem_free(f.targets.items);
    mem_free(f.weights.items);
    return give(c, aggregate == AVERAGE
                       ? emit_binary_scalar(c->b, BINARY_DIV, scores, (double)trees->count)
                       : scores);
}

const operation onnx_operations[] = {
    {"tract_onnx_ml_direct_lookup(input, values, fallback)", .load = load_direct_lookup,
     .op = &op_direct_lookup, .save = save_direct_lookup},
    {"tract_onnx_ml_reverse_lookup(input, keys, fallback)", .load = load_reverse_lookup},
    {"tract_onnx_ml_tree_ensemble_classifier(input, trees, nodes, leaves, max_used_feature,"
     "                                       n_classes, aggregate_fn)",
     .load = load_trees},
    {"tract_onnx_non_zero(input, count_symbol = false)", .load = load_non_zero},
    {.definition = "tract_onnx_lrn(input, alpha = 0.0001, beta = 0.75, bias = 1.0, size = 1) ="
                   "  local_response_normalization(input, [1, size], alpha, beta, bias)"},
    {.definition =
         "tract_onnx_non_max_suppression(boxes, scores, max_output_boxes_per_class = 0,"
         "    iou_threshold = 0.0, score_threshold = false, center_point_box = 0) ="
         "  sprat_non_max_suppression(boxes, scores, tract_core_cast(max_output_boxes_per_class, "
         "'i64'),"
         "    iou_threshold, score_threshold, centred = logical(center_point_box))"},
    {.definition =
         "sprat_chances(shape, seed, stream) = sprat_random(tract_core_broadcast(0.0, shape),"
         "  type = 'float64', seeded = sprat_is_given(seed), seed = integer(seed) + stream)"},
    {.definition = "tract_onnx_random(datum_type, shape, dist, parameters, seed = false) -> (y) {"
                   "  [a, b] = parameters;"
                   "  u = sprat_chances(shape, seed, 0);"
                   "  wide = u * (b - a) + a if dist == 'uniform' else"
                   "         sqrt(log(1.0 - u) * -2.0) * cos(sprat_chances(shape, seed, 1) * "
                   "6.283185307179586) "
                   "* b + a"
                   "         if dist == 'normal' else sprat_refuse('the distribution must be "
                   "uniform or normal');"
                   "  y = tract_core_cast(wide, datum_type); }"},
    {.definition = "tract_onnx_multinomial(input, dtype = 6, sample_size = 1, seed = false) = "
                   "tract_core_cast("
                   "  sprat_draw(tract_core_cast(input, 'f64'), sprat_chances([shape_of(input)[0], "
                   "sample_size], "
                   "seed, 0)),"
                   "  'i32' if dtype == 6 else 'i64')"},
    {0},
};
