/* ONNX's three ways to write a tree ensemble, as the tables of op_trees. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "formats/onnx/ops/ml.h"
#include "formats/onnx/reader.h"
#include "ops/math/elementwise.h"
#include "ops/ml/tabular.h"
#include "ops/ml/trees.h"
#include "ops/shape/shape.h"

typedef struct tables {
    onnx_node *n;
    arena memory;
    int32_t *roots, *leaves, *targets;
    tree_branch *branches;
    double *thresholds, *weights;
    int64_t trees, branch_count, leaf_count, votes;
    dtype threshold_type, weight_type;
    value *members;
} tables;

static status allocate_tables(tables *t, int64_t nodes, int64_t votes) {
    if (nodes + votes > INT32_MAX / 2) {
        return fail(SPRAT_ERROR_LIMIT, "the trees have too many nodes");
    }
    t->roots = arena_new(&t->memory, int32_t, max_i64(nodes, t->trees));
    t->branches = arena_new(&t->memory, tree_branch, nodes);
    t->thresholds = arena_new(&t->memory, double, nodes);
    t->leaves = arena_new(&t->memory, int32_t, max_i64(nodes, votes) + 2);
    t->targets = arena_new(&t->memory, int32_t, votes);
    t->weights = arena_new(&t->memory, double, votes);
    return t->roots && t->branches && t->thresholds && t->leaves && t->targets && t->weights
               ? SPRAT_OK
               : fail_memory();
}

/* One that is out of range stays so. */
static int32_t narrow_index(int64_t index) {
    return index < 0 || index > INT32_MAX ? INT32_MIN : (int32_t)index;
}

static status read_integers(onnx_node *n, const char *prefix, const char *name, int64_t count,
                            const int64_t **values) {
    char whole[64];
    snprintf(whole, sizeof whole, "%s_%s", prefix, name);
    int64_t found = (int64_t)onnx_ints(n, whole, values);
    TRY(n->b->status);
    return found == count
               ? SPRAT_OK
               : fail(SPRAT_ERROR_MODEL,
                      "attribute '%s' has %" PRId64 " entries, where %" PRId64 " are needed", whole,
                      found, count);
}

static status read_nan_routes(onnx_node *n, int64_t count, const int64_t **routes) {
    int64_t found = (int64_t)onnx_ints(n, "nodes_missing_value_tracks_true", routes);
    *routes = found ? *routes : NULL;
    return found == 0 || found == count
               ? SPRAT_OK
               : fail(SPRAT_ERROR_MODEL,
                      "'nodes_missing_value_tracks_true' needs an entry for each node");
}

/* The tensor of a list of reals, as f32 or f64. NULL gives an empty one. */
static const tensor *reals_of(builder *b, value *list) {
    static const tensor nothing = {.type = SPRAT_F32};
    const tensor *reals = list ? emit_table(b, ml_numbers(b, list))->constant : NULL;
    return reals ? reals : &nothing;
}

static value *emit_vector(builder *b, dtype type, int64_t count, const void *data) {
    return emit_data(b, type, 1, &count, data);
}

static value *emit_reals(builder *b, dtype type, int64_t count, const double *reals) {
    return emit_table(b, emit_cast(b, emit_vector(b, SPRAT_F64, count, reals), type));
}

/* In the order of TreeEnsemble's numbers for them. */
typedef enum aggregation { AVERAGE, SUM, MIN, MAX } aggregation;

/* Frees the tables. */
static value *emit_scores(tables *t, int64_t targets, aggregation how) {
    builder *b = t->n->b;
    value *x = ml_rows(b, t->n->in[0]);
    value *in[TREES_INPUTS] = {[TREES_X] = x, [TREES_MEMBERS] = t->members};
    in[TREES_ROOTS] = emit_vector(b, SPRAT_I32, t->trees, t->roots);
    in[TREES_BRANCHES] =
        emit_data(b, SPRAT_I32, 2, (int64_t[]){t->branch_count, TREE_BRANCH_COLUMNS}, t->branches);
    in[TREES_THRESHOLDS] = emit_reals(b, t->threshold_type, t->branch_count, t->thresholds);
    in[TREES_LEAVES] = emit_vector(b, SPRAT_I32, t->leaf_count + 1, t->leaves);
    in[TREES_TARGETS] = emit_vector(b, SPRAT_I32, t->votes, t->targets);
    in[TREES_WEIGHTS] = emit_reals(b, t->weight_type, t->votes, t->weights);
    arena_free(&t->memory);
    trees_attrs attrs = {narrow_index(targets), how == MIN   ? TREES_MIN
                                                : how == MAX ? TREES_MAX
                                                             : TREES_SUM};
    value *scores = emit(b, &op_trees, &attrs, in, TREES_INPUTS);
    return how == AVERAGE && t->trees > 0
               ? emit_binary_scalar(b, BINARY_DIV, scores, (double)t->trees)
               : scores;
}

/* ---- TreeEnsemble, whose lists refer to one another by position ---- */

static int32_t link_by_position(int64_t index, int64_t is_leaf) {
    bool fits = index >= 0 && index < INT32_MAX;
    return !fits ? INT32_MAX : is_leaf ? (int32_t)(-1 - index) : (int32_t)index;
}

static status read_positional_branches(tables *t, const tensor *splits) {
    onnx_node *n = t->n;
    const int64_t *features, *trues, *falses, *true_leaves, *false_leaves, *nan_routes;
    int64_t count = t->branch_count;
    TRY(read_integers(n, "nodes", "featureids", count, &features));
    TRY(read_integers(n, "nodes", "truenodeids", count, &trues));
    TRY(read_integers(n, "nodes", "falsenodeids", count, &falses));
    TRY(read_integers(n, "nodes", "trueleafs", count, &true_leaves));
    TRY(read_integers(n, "nodes", "falseleafs", count, &false_leaves));
    TRY(read_nan_routes(n, count, &nan_routes));
    const value *modes = ML_LIST(n, "nodes_modes");
    if (ml_count(modes) != count || (modes && modes->fact.type != SPRAT_U8)) {
        return fail(SPRAT_ERROR_MODEL, "'nodes_modes' needs a uint8 for each node");
    }
    for (int64_t i = 0; modes && i < count; i++) {
        t->branches[i] = (tree_branch){
            .feature = narrow_index(features[i]),
            .test = ((const uint8_t *)modes->fact.data)[i],
            .if_true = link_by_position(trues[i], true_leaves[i]),
            .if_false = link_by_position(falses[i], false_leaves[i]),
            .nan_is_true = nan_routes && nan_routes[i],
        };
        t->thresholds[i] = tree_number(splits, i);
    }
    return SPRAT_OK;
}

static status read_positional(tables *t) {
    onnx_node *n = t->n;
    const tensor *splits = reals_of(n->b, ML_LIST(n, "nodes_splits"));
    const tensor *weights = reals_of(n->b, ML_LIST(n, "leaf_weights"));
    value *members = ML_LIST(n, "membership_values");
    const int64_t *roots, *targets;
    t->members = members ? emit_table(n->b, ml_numbers(n->b, members)) : NULL;
    t->threshold_type = splits->type;
    t->weight_type = weights->type;
    t->trees = (int64_t)onnx_ints(n, "tree_roots", &roots);
    t->branch_count = splits->count;
    t->leaf_count = t->votes = weights->count;
    TRY(read_integers(n, "leaf", "targetids", t->votes, &targets));
    TRY(allocate_tables(t, t->branch_count, t->votes));
    for (int64_t i = 0; i < t->trees; i++) {
        t->roots[i] = link_by_position(roots[i], false);
    }
    for (int32_t i = 0; i < t->votes; i++) {
        t->leaves[i + 1] = i + 1;
        t->targets[i] = narrow_index(targets[i]);
        t->weights[i] = tree_number(weights, i);
    }
    return read_positional_branches(t, splits);
}

static void import_tree_ensemble(onnx_node *n) {
    tables t = {.n = n};
    onnx_accept(n, "nodes_hitrates");
    onnx_require(n, "n_targets");
    int64_t how = onnx_int(n, "aggregate_function", SUM);
    int64_t transform = onnx_int(n, "post_transform", POST_NONE);
    if (how < AVERAGE || how > MAX || transform < POST_NONE || transform > POST_PROBIT) {
        builder_fail(n->b, SPRAT_ERROR_MODEL,
                     "'aggregate_function' or 'post_transform' is unknown");
    }
    builder_check(n->b, n->b->status == SPRAT_OK ? read_positional(&t) : SPRAT_OK);
    value *scores = emit_scores(&t, onnx_int(n, "n_targets", 1), (aggregation)how);
    scores = ml_transform(n->b, scores, (post_transform)transform);
    n->out[0] = emit_cast(n->b, scores, n->in[0]->fact.type);
}

/* ---- The classifier and the regressor, whose nodes go by a tree's number and their own ---- */

/* Where a tree's nodes are first listed in a row. */
typedef struct tree_run {
    int64_t tree; /* its key */
    int64_t first, count;
} tree_run;

/* Finds a node's place in the lists. Converters list a tree in one run and number its nodes from 0,
 * which needs no hashing. */
typedef struct directory {
    arena *memory;
    map runs, strays;
    const tree_run *recent;
    int32_t *places; /* plus one, at first + number */
    int32_t *links;  /* for each place */
} directory;

typedef struct stray_node {
    int64_t key[2];
    int32_t place;
} stray_node;

/* NULL if there is none and `add` is false, or if memory runs out. */
static int32_t *find_entry(directory *d, int64_t tree, int64_t number, bool add) {
    if (!d->recent || d->recent->tree != tree) {
        d->recent = map_get(&d->runs, &tree, sizeof tree);
    }
    if (d->recent && number >= 0 && number < d->recent->count) {
        return &d->places[d->recent->first + number];
    }
    stray_node wanted = {.key = {tree, number}};
    stray_node *found = map_get(&d->strays, wanted.key, sizeof wanted.key);
    if (!found && add) {
        found = arena_copy(d->memory, &wanted, sizeof wanted);
        if (found && map_put(&d->strays, found->key, sizeof found->key, found) != SPRAT_OK) {
            return NULL;
        }
    }
    return found ? &found->place : NULL;
}

static status find_link(directory *d, int64_t tree, int64_t number, int32_t *link) {
    const int32_t *entry = find_entry(d, tree, number, false);
    if (!entry || *entry == 0) {
        return fail(SPRAT_ERROR_MODEL, "tree %" PRId64 " has no node %" PRId64, tree, number);
    }
    *link = d->links[*entry - 1];
    return SPRAT_OK;
}

static status add_run(directory *d, const int64_t *trees, int64_t first, int64_t count) {
    tree_run run = {.tree = trees[first], .first = first};
    while (first + run.count < count && trees[first + run.count] == run.tree) {
        run.count++;
    }
    tree_run *kept = arena_copy(d->memory, &run, sizeof run);
    return kept ? map_put(&d->runs, &kept->tree, sizeof kept->tree, kept) : fail_memory();
}

enum { MODE_LEAF = TREE_NOT_EQUAL + 1 };

static status read_mode(sprat_string mode, int32_t *test) {
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", "LEAF"};
    span given = {(const uint8_t *)mode.data, mode.size};
#pragma GCC unroll 8
    for (int32_t i = 0; i <= MODE_LEAF; i++) {
        if (span_is(given, names[i])) {
            *test = i;
            return SPRAT_OK;
        }
    }
    return fail(SPRAT_ERROR_MODEL, "a node has the unknown mode '%.*s'", SPAN_TEXT(given));
}

/* Gives each node its link. The first one listed of a tree is its root. */
static status list_nodes(tables *t, directory *d, const int64_t *trees, int64_t count) {
    const int64_t *numbers = NULL;
    const sprat_string *modes = NULL;
    TRY(read_integers(t->n, "nodes", "nodeids", count, &numbers));
    if ((int64_t)onnx_strings(t->n, "nodes_modes", &modes) != count) {
        return fail(SPRAT_ERROR_MODEL, "'nodes_modes' needs an entry for each node");
    }
    for (int32_t i = 0; i < count; i++) {
        int32_t *test = &t->branches[t->branch_count].test;
        TRY(read_mode(modes[i], test));
        d->links[i] = (int32_t)(*test == MODE_LEAF ? -1 - t->leaf_count++ : t->branch_count++);
        if ((i == 0 || trees[i] != trees[i - 1]) && !map_get(&d->runs, &trees[i], sizeof *trees)) {
            TRY(add_run(d, trees, i, count));
            t->roots[t->trees++] = d->links[i];
        }
        int32_t *entry = find_entry(d, trees[i], numbers[i], true);
        if (!entry) {
            return fail_memory();
        }
        if (*entry != 0) {
            return fail(SPRAT_ERROR_MODEL, "tree %" PRId64 " lists node %" PRId64 " twice",
                        trees[i], numbers[i]);
        }
        *entry = i + 1;
    }
    return SPRAT_OK;
}

static status link_nodes(tables *t, directory *d, const tensor *thresholds) {
    int64_t count = thresholds->count;
    const int64_t *trees, *features, *trues, *falses, *nan_routes;
    d->places = arena_new(d->memory, int32_t, count);
    d->links = arena_new(d->memory, int32_t, count);
    TRY(read_integers(t->n, "nodes", "treeids", count, &trees));
    TRY(d->places && d->links ? list_nodes(t, d, trees, count) : fail_memory());
    TRY(read_integers(t->n, "nodes", "featureids", count, &features));
    TRY(read_integers(t->n, "nodes", "truenodeids", count, &trues));
    TRY(read_integers(t->n, "nodes", "falsenodeids", count, &falses));
    TRY(read_nan_routes(t->n, count, &nan_routes));
    for (int64_t i = 0; i < count; i++) {
        if (d->links[i] < 0) {
            continue;
        }
        tree_branch *branch = &t->branches[d->links[i]];
        branch->feature = narrow_index(features[i]);
        branch->nan_is_true = nan_routes && nan_routes[i];
        t->thresholds[d->links[i]] = tree_number(thresholds, i);
        TRY(find_link(d, trees[i], trues[i], &branch->if_true));
        TRY(find_link(d, trees[i], falses[i], &branch->if_false));
    }
    return SPRAT_OK;
}

/* Sorts the votes by leaf. Some converters also list votes for branches, where no row ever ends. */
static status sort_votes(tables *t, directory *d, const char *prefix, const tensor *weights) {
    const int64_t *trees, *numbers, *targets;
    int32_t *links = arena_new(&t->memory, int32_t, weights->count);
    TRY(links ? read_integers(t->n, prefix, "treeids", weights->count, &trees) : fail_memory());
    TRY(read_integers(t->n, prefix, "nodeids", weights->count, &numbers));
    TRY(read_integers(t->n, prefix, "ids", weights->count, &targets));
    int32_t *next = t->leaves + 1; /* first each leaf's start, and in the end that of the next */
    for (int64_t i = 0; i < weights->count; i++) {
        TRY(find_link(d, trees[i], numbers[i], &links[i]));
        if (links[i] < 0) {
            next[-links[i]]++;
            t->votes++;
        }
    }
    for (int64_t leaf = 1; leaf < t->leaf_count; leaf++) {
        next[leaf] += next[leaf - 1];
    }
    for (int64_t i = 0; i < weights->count; i++) {
        if (links[i] < 0) {
            int32_t place = next[-1 - links[i]]++;
            t->targets[place] = narrow_index(targets[i]);
            t->weights[place] = tree_number(weights, i);
        }
    }
    return SPRAT_OK;
}

static void read_named(tables *t, const char *prefix, value *weight_list) {
    onnx_node *n = t->n;
    onnx_accept(n, "nodes_hitrates");
    onnx_accept(n, "nodes_hitrates_as_tensor");
    const tensor *thresholds = reals_of(n->b, ML_LIST(n, "nodes_values", "nodes_values_as_tensor"));
    const tensor *weights = reals_of(n->b, weight_list);
    t->threshold_type = thresholds->type;
    t->weight_type = weights->type;
    directory d = {.memory = &t->memory};
    if (n->b->status == SPRAT_OK &&
        builder_check(n->b, allocate_tables(t, thresholds->count, weights->count)) &&
        builder_check(n->b, link_nodes(t, &d, thresholds))) {
        builder_check(n->b, sort_votes(t, &d, prefix, weights));
    }
    map_free(&d.runs);
    map_free(&d.strays);
}

static value *add_base(builder *b, value *scores, value *base) {
    if (ml_count(base) > 1 && !dim_is(fact_dim(&scores->fact, -1), ml_count(base))) {
        return builder_fail(b, SPRAT_ERROR_MODEL, "it needs one base value for each score");
    }
    return base ? emit_binary(b, BINARY_ADD, scores, emit_cast(b, base, scores->fact.type))
                : scores;
}

static void import_tree_regressor(onnx_node *n) {
    static const char *const names[] = {"AVERAGE", "SUM", "MIN", "MAX", NULL};
    builder *b = n->b;
    tables t = {.n = n};
    read_named(&t, "target", ML_LIST(n, "target_weights", "target_weights_as_tensor"));
    aggregation how = (aggregation)onnx_choice(n, "aggregate_function", names, SUM);
    value *scores = emit_scores(&t, onnx_int(n, "n_targets", 1), how);
    scores = add_base(b, scores, ML_LIST(n, "base_values", "base_values_as_tensor"));
    n->out[0] = emit_cast(b, ml_transform(b, scores, ml_post_transform(n)), SPRAT_F32);
}

/* Converters give two classes one score, that of the second, and may file it under either. */
static bool has_one_score(const tables *t, int64_t classes) {
    bool one = classes == 2;
    for (int64_t i = 0; one && i < t->votes; i++) {
        one = t->targets[i] == t->targets[0] && (t->targets[i] == 0 || t->targets[i] == 1);
    }
    return one;
}

/* A forest's one score is a probability, and that of boosted trees a margin. */
static bool score_is_probability(const tables *t, post_transform transform) {
    bool positive = true;
    for (int64_t i = 0; i < t->votes; i++) {
        positive &= t->weights[i] >= 0;
    }
    return transform == POST_PROBIT || (transform == POST_NONE && positive);
}

static void import_tree_classifier(onnx_node *n) {
    builder *b = n->b;
    tables t = {.n = n};
    value *classes = ML_REQUIRED_LIST(n, "classlabels_int64s", "classlabels_strings");
    value *base = ML_LIST(n, "base_values", "base_values_as_tensor");
    read_named(&t, "class", ML_LIST(n, "class_weights", "class_weights_as_tensor"));
    if (b->status != SPRAT_OK) {
        arena_free(&t.memory);
        return;
    }
    bool one_score = has_one_score(&t, ml_count(classes));
    bool probability = score_is_probability(&t, ml_post_transform(n));
    if (one_score) {
        memset(t.targets, 0, (size_t)t.votes * sizeof *t.targets);
        base = ml_count(base) == 2 ? emit_slice(b, base, 0, 1, 2) : base;
    }
    value *scores = emit_scores(&t, one_score ? 1 : ml_count(classes), SUM);
    ml_classify(n, add_base(b, scores, base), classes, probability);
}

const onnx_op_table onnx_ml_tree_ops = {
    "ai.onnx.ml",
    (const onnx_op[]){
        {"TreeEnsemble", .since = 5, .inputs = {1, 1}, .import = import_tree_ensemble},
        {"TreeEnsembleClassifier", .since = 1, .inputs = {1, 1}, .import = import_tree_classifier},
        {"TreeEnsembleRegressor", .since = 1, .inputs = {1, 1}, .import = import_tree_regressor},
        {0},
    },
};
