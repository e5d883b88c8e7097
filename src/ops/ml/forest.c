/* Checks the tables of op_trees, and turns them into nodes to walk. */
#include "ops/ml/forest.h"
#include "tensor/packed.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NODES = 1 << 28 };

/* No feature has this key. */
#define UNUSED_KEY (NAN_KEY - 1)

typedef struct forest_compiler {
    forest *f;
    const node *node;
    const trees_attrs *attrs;
    arena work;
    const int32_t *roots, *leaves, *targets;
    const tree_branch *branches;
    int64_t branch_count, leaf_count;
    int64_t *sets;        /* where each branch's members start, and after the last the total */
    uint32_t *first_test; /* likewise for its tests */
    int32_t *order;       /* the branches, each before its children */
} forest_compiler;

static int64_t table_count(const forest_compiler *c, int table) {
    return c->f->tables[table] ? c->f->tables[table]->count : 0;
}

double tree_number(const tensor *table, int64_t index) {
    return table->type == SPRAT_F64 ? ((const double *)table->data)[index]
                                    : ((const float *)table->data)[index];
}

static double table_number(const forest_compiler *c, int table, int64_t index) {
    return tree_number(c->f->tables[table], index);
}

/* ---- Checks ---- */

static status check_link(const forest_compiler *c, int32_t link) {
    if (link >= c->branch_count || -1 - (int64_t)link >= c->leaf_count) {
        return fail(SPRAT_ERROR_MODEL, "a tree leads to %s %d, which does not exist",
                    link < 0 ? "leaf" : "branch", link < 0 ? -1 - link : link);
    }
    return SPRAT_OK;
}

static status check_tables(const forest_compiler *c) {
    for (int64_t i = 0; i < c->f->trees; i++) {
        TRY(check_link(c, c->roots[i]));
    }
    for (const tree_branch *b = c->branches; b < c->branches + c->branch_count; b++) {
        TRY(check_link(c, b->if_true));
        TRY(check_link(c, b->if_false));
        if (b->feature < 0 || b->test < 0 || b->test > TREE_MEMBER) {
            return fail(SPRAT_ERROR_MODEL, "a branch applies test %d to feature %d", b->test,
                        b->feature);
        }
    }
    int64_t votes = table_count(c, TREES_TARGETS);
    for (int64_t i = 0; i <= c->leaf_count; i++) {
        if (c->leaves[i] < (i ? c->leaves[i - 1] : 0) || c->leaves[i] > votes) {
            return fail(SPRAT_ERROR_MODEL, "the votes of leaf %" PRId64 " are out of range", i);
        }
    }
    for (int64_t i = 0; i < votes; i++) {
        if (c->targets[i] < 0 || c->targets[i] >= c->attrs->targets) {
            return fail(SPRAT_ERROR_MODEL, "a leaf votes for target %d, but there are %d",
                        c->targets[i], c->attrs->targets);
        }
    }
    return SPRAT_OK;
}

/* Topological order: a branch is placed after all its parents, so one on a cycle is never placed.
 */
static status sort_branches(forest_compiler *c) {
    uint32_t *parents = arena_new(&c->work, uint32_t, c->branch_count);
    c->order = arena_new(&c->work, int32_t, c->branch_count);
    if (!parents || !c->order) {
        return fail_memory();
    }
    for (int64_t i = 0; i < 2 * c->branch_count; i++) {
        int32_t child = i % 2 ? c->branches[i / 2].if_true : c->branches[i / 2].if_false;
        if (child >= 0) {
            parents[child]++;
        }
    }
    int64_t placed = 0;
    for (int32_t i = 0; i < c->branch_count; i++) {
        if (parents[i] == 0) {
            c->order[placed++] = i;
        }
    }
    for (int64_t i = 0; i < 2 * placed; i++) {
        const tree_branch *b = &c->branches[c->order[i / 2]];
        int32_t child = i % 2 ? b->if_true : b->if_false;
        if (child >= 0 && --parents[child] == 0) {
            c->order[placed++] = child;
        }
    }
    return placed == c->branch_count ? SPRAT_OK : fail(SPRAT_ERROR_MODEL, "a tree has a cycle");
}

/* ---- Keys ---- */

/* An integer in the order of the numbers, denormals included. */
static int64_t ordinal_of(double x) {
    int64_t bits = 0;
    memcpy(&bits, &x, sizeof bits);
    return bits < 0 ? -(bits & INT64_MAX) : bits;
}

static int compare_ordinals(const void *first, const void *second) {
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

static status list_thresholds(const forest_compiler *c) {
    forest *f = c->f;
    int64_t total = c->branch_count + table_count(c, TREES_MEMBERS);
    int64_t *all = f->thresholds = arena_new(&f->memory, int64_t, total + 1);
    if (!all) {
        return fail_memory();
    }
    for (int64_t i = 0; i < total; i++) {
        all[i] =
            ordinal_of(i < c->branch_count ? table_number(c, TREES_THRESHOLDS, i)
                                           : table_number(c, TREES_MEMBERS, i - c->branch_count));
    }
    all[total] = INT64_MAX; /* so that every search ends at one */
    qsort(all, (size_t)total, sizeof *all, compare_ordinals);
    for (int64_t i = 0; i <= total; i++) {
        if (i == 0 || all[i] != all[f->threshold_count - 1]) {
            all[f->threshold_count++] = all[i];
        }
    }
    return SPRAT_OK;
}

uint32_t key_of_double(const forest *f, double x) {
    int64_t ordinal = ordinal_of(x), below = 0;
    for (int64_t left = f->threshold_count; left > 1; left -= left / 2) {
        below += (left / 2) & -(int64_t)(f->thresholds[below + left / 2 - 1] < ordinal);
    }
    return isnan(x) ? NAN_KEY : (uint32_t)(1 + 2 * below + (f->thresholds[below] == ordinal));
}

/* The first key that is not below a threshold, and the first that is above it. */
typedef struct key_bounds {
    uint32_t at_least, above;
} key_bounds;

static key_bounds bounds_of(const forest *f, double threshold) {
    if (isnan(threshold)) {
        return (key_bounds){UNUSED_KEY, UNUSED_KEY};
    }
    if (f->thresholds) {
        uint32_t key = key_of_double(f, threshold);
        return (key_bounds){key, key + 1};
    }
    float nearest = (float)threshold;
    uint32_t bits = 0;
    memcpy(&bits, &nearest, sizeof bits);
    uint32_t key = bits & ZERO_KEY ? ZERO_KEY - (bits & INT32_MAX) : ZERO_KEY + bits;
    return (key_bounds){key + (nearest < threshold), key + (nearest <= threshold)};
}

static int compare_features(const void *first, const void *second) {
    int32_t a = *(const int32_t *)first, b = *(const int32_t *)second;
    return (a > b) - (a < b);
}

static status list_features(const forest_compiler *c) {
    enum { REMEMBERED = 1024 };
    forest *f = c->f;
    int32_t *seen = arena_new(&f->memory, int32_t, c->branch_count + 1);
    if (!seen) {
        return fail_memory();
    }
    /* Dropping most repeats first leaves little to sort. */
    uint32_t recent[REMEMBERED] = {0};
    int64_t count = 0;
    for (int64_t i = 0; i < c->branch_count; i++) {
        uint32_t feature = (uint32_t)c->branches[i].feature;
        seen[count] = (int32_t)feature;
        count += recent[feature % REMEMBERED] != feature + 1;
        recent[feature % REMEMBERED] = feature + 1;
    }
    qsort(seen, (size_t)count, sizeof *seen, compare_features);
    f->features = seen;
    f->columns = 1;
    for (int64_t i = 1; i < count; i++) {
        seen[f->columns] = seen[i];
        f->columns += seen[i] != seen[f->columns - 1];
    }
    f->least_features = (int64_t)seen[f->columns - 1] + 1;
    return SPRAT_OK;
}

static uint32_t column_of(const forest *f, int32_t feature) {
    if (f->least_features == f->columns) {
        return (uint32_t)feature;
    }
    const int32_t *found =
        bsearch(&feature, f->features, (size_t)f->columns, sizeof feature, compare_features);
    return (uint32_t)(found - f->features);
}

/* ---- Votes ---- */

enum { MIXED_TARGETS = -1 };

/* The one target that all leaves under a link vote for, once each. */
static int32_t sole_target(const forest_compiler *c, const int32_t *of_branches, int32_t link) {
    if (link >= 0) {
        return of_branches[link];
    }
    const int32_t *votes = &c->leaves[-1 - link];
    return votes[1] - votes[0] == 1 ? c->targets[votes[0]] : MIXED_TARGETS;
}

static bool votes_are_dense(const forest_compiler *c) {
    bool dense = true;
    for (int64_t leaf = 0; dense && leaf < c->leaf_count; leaf++) {
        dense = c->leaves[leaf + 1] - c->leaves[leaf] == c->attrs->targets;
        for (int k = 0; dense && k < c->attrs->targets; k++) {
            dense = c->targets[c->leaves[leaf] + k] == k;
        }
    }
    return dense;
}

static status choose_votes(forest_compiler *c) {
    forest *f = c->f;
    f->votes = VOTES_ANY;
    if (c->attrs->aggregate != TREES_SUM || f->tables[TREES_WEIGHTS]->type != SPRAT_F32) {
        return SPRAT_OK;
    }
    int32_t *of_branches = arena_new(&c->work, int32_t, c->branch_count);
    f->tree_targets = arena_new(&f->memory, int32_t, f->trees);
    if (!of_branches || !f->tree_targets) {
        return fail_memory();
    }
    for (int64_t i = c->branch_count - 1; i >= 0; i--) {
        const tree_branch *b = &c->branches[c->order[i]];
        int32_t target = sole_target(c, of_branches, b->if_true);
        bool agree = target == sole_target(c, of_branches, b->if_false);
        of_branches[c->order[i]] = agree ? target : MIXED_TARGETS;
    }
    bool single = true;
    for (int64_t i = 0; i < f->trees; i++) {
        f->tree_targets[i] = sole_target(c, of_branches, c->roots[i]);
        single = single && f->tree_targets[i] != MIXED_TARGETS;
    }
    f->votes = single ? VOTES_SINGLE : votes_are_dense(c) ? VOTES_DENSE : VOTES_ANY;
    return SPRAT_OK;
}

static uint32_t payload_of(const forest_compiler *c, int32_t leaf) {
    uint32_t first = (uint32_t)c->leaves[leaf], bits = 0;
    if (c->f->votes != VOTES_SINGLE) {
        return c->f->votes == VOTES_DENSE ? first : (uint32_t)leaf;
    }
    if (c->leaves[leaf + 1] > c->leaves[leaf]) { /* a leaf that no root reaches may have none */
        memcpy(&bits, (const float *)c->f->tables[TREES_WEIGHTS]->data + first, sizeof bits);
    }
    return bits;
}

/* ---- Nodes ---- */

/* Which outcome of a branch the keys in its ranges stand for. */
static bool ranges_mean_true(const tree_branch *b) {
    return b->test != TREE_LESS_EQUAL && b->test != TREE_LESS && b->test != TREE_NOT_EQUAL;
}

static bool ranges_hold_nan(const tree_branch *b) {
    return ranges_mean_true(b) == (b->nan_is_true != 0);
}

/* An ordering is one range. Equality is one for each value, at least one, and maybe one for NaN. */
static status count_tests(forest_compiler *c) {
    c->sets = arena_new(&c->work, int64_t, c->branch_count + 1);
    c->first_test = arena_new(&c->work, uint32_t, c->branch_count + 1);
    if (!c->sets || !c->first_test) {
        return fail_memory();
    }
    int64_t members = table_count(c, TREES_MEMBERS);
    for (int64_t i = 0; i < c->branch_count; i++) {
        const tree_branch *b = &c->branches[i];
        int64_t end = c->sets[i];
        while (b->test == TREE_MEMBER && end < members &&
               !isnan(table_number(c, TREES_MEMBERS, end))) {
            end++;
        }
        if (b->test == TREE_MEMBER && end >= members) {
            return fail(SPRAT_ERROR_MODEL, "there are fewer sets than tests of membership");
        }
        int64_t tests =
            max_i64(end - c->sets[i], 1) + (b->test >= TREE_EQUAL && ranges_hold_nan(b));
        c->sets[i + 1] = end + (b->test == TREE_MEMBER);
        c->first_test[i + 1] = c->first_test[i] + (uint32_t)tests;
    }
    c->f->node_count = c->f->trees + 2 * (int64_t)c->first_test[c->branch_count];
    return SPRAT_OK;
}

static walk_node test_node(const forest_compiler *c, int32_t branch, uint32_t test) {
    const tree_branch *b = &c->branches[branch];
    walk_node n = {.count = 1, .column = column_of(c->f, b->feature)};
    n.next = (uint32_t)c->f->trees + 2 * test;
    if (b->test >= TREE_EQUAL && ranges_hold_nan(b) && test + 1 == c->first_test[branch + 1]) {
        n.low = NAN_KEY;
        return n;
    }
    double threshold =
        b->test == TREE_MEMBER
            ? table_number(c, TREES_MEMBERS, c->sets[branch] + test - c->first_test[branch])
            : table_number(c, TREES_THRESHOLDS, branch);
    key_bounds keys = bounds_of(c->f, threshold);
    if (b->test >= TREE_EQUAL) {
        n.low = keys.at_least < keys.above ? keys.at_least : UNUSED_KEY;
        return n;
    }
    n.low = b->test == TREE_LESS || b->test == TREE_GREATER_EQUAL ? keys.at_least : keys.above;
    n.low = isnan(threshold) && !ranges_mean_true(b) ? 1 : n.low;
    n.count = NAN_KEY - n.low + ranges_hold_nan(b);
    return n;
}

static void place(const forest_compiler *c, uint32_t at, int32_t link) {
    c->f->nodes[at] = link < 0 ? (walk_node){.low = payload_of(c, -1 - link), .next = at}
                               : test_node(c, link, c->first_test[link]);
}

static status make_nodes(const forest_compiler *c) {
    forest *f = c->f;
    f->nodes = arena_new(&f->memory, walk_node, f->node_count);
    if (!f->nodes) {
        return fail_memory();
    }
    for (uint32_t i = 0; i < f->trees; i++) {
        place(c, i, c->roots[i]);
    }
    for (int32_t i = 0; i < c->branch_count; i++) {
        const tree_branch *b = &c->branches[i];
        for (uint32_t test = c->first_test[i]; test < c->first_test[i + 1]; test++) {
            uint32_t pair = (uint32_t)f->trees + 2 * test;
            place(c, pair + 1, ranges_mean_true(b) ? b->if_true : b->if_false);
            if (test + 1 < c->first_test[i + 1]) {
                f->nodes[pair] = test_node(c, i, test + 1);
            } else {
                place(c, pair, ranges_mean_true(b) ? b->if_false : b->if_true);
            }
        }
    }
    return SPRAT_OK;
}

/* Trees grown to a depth are walked to the end at once, and lopsided ones to a typical depth. */
static status choose_steps(forest_compiler *c) {
    int32_t *heights = arena_new(&c->work, int32_t, c->branch_count);
    if (!heights) {
        return fail_memory();
    }
    int64_t tallest = 0;
    for (int64_t i = c->branch_count - 1; i >= 0; i--) {
        const tree_branch *b = &c->branches[c->order[i]];
        int64_t height = 1 + max_i64(b->if_true < 0 ? 0 : heights[b->if_true],
                                     b->if_false < 0 ? 0 : heights[b->if_false]);
        heights[c->order[i]] = (int32_t)height;
        tallest = max_i64(tallest, height);
    }
    int64_t typical =
        1 + (int64_t)ceil(log2(1 + (double)c->branch_count / (double)(c->f->trees + 1)));
    c->f->steps = (int)(tallest <= typical + 2 ? tallest : typical);
    return SPRAT_OK;
}

static status compile(forest_compiler *c) {
    tensor *const *tables = c->f->tables;
    c->roots = tables[TREES_ROOTS]->data;
    c->branches = tables[TREES_BRANCHES]->data;
    c->leaves = tables[TREES_LEAVES]->data;
    c->targets = tables[TREES_TARGETS]->data;
    c->f->trees = table_count(c, TREES_ROOTS);
    c->branch_count = table_count(c, TREES_THRESHOLDS);
    c->leaf_count = table_count(c, TREES_LEAVES) - 1;
    if (c->f->trees + c->branch_count + c->leaf_count + table_count(c, TREES_MEMBERS) >
        MOST_NODES) {
        return fail(SPRAT_ERROR_LIMIT, "the trees may have up to %d nodes", MOST_NODES);
    }
    TRY(check_tables(c));
    TRY(sort_branches(c));
    if (c->node->inputs[TREES_X]->fact.type == SPRAT_F64) {
        TRY(list_thresholds(c));
    }
    TRY(list_features(c));
    TRY(choose_votes(c));
    TRY(count_tests(c));
    TRY(choose_steps(c));
    return make_nodes(c);
}

static void destroy_forest(void *form) {
    forest *f = form;
    arena_free(&f->memory);
    mem_free(f);
}

static status build_forest(void *context, void **form) {
    const node *n = context;
    forest *f = *form = mem_calloc(1, sizeof *f);
    if (!f) {
        return fail_memory();
    }
    for (int i = TREES_ROOTS; i < TREES_INPUTS; i++) {
        f->tables[i] = n->inputs[i] ? n->inputs[i]->constant : NULL;
    }
    forest_compiler c = {.f = f, .node = n, .attrs = n->attrs};
    status result = compile(&c);
    arena_free(&c.work);
    if (result != SPRAT_OK) {
        destroy_forest(f);
    }
    return result;
}

status forest_of(const node *n, const forest **result) {
    static const packing compiling = {.build = build_forest, .destroy = destroy_forest};
    const trees_attrs *attrs = n->attrs;
    int64_t key[TREES_INPUTS + 2] = {n->inputs[TREES_X]->fact.type};
    for (int i = TREES_ROOTS; i < TREES_INPUTS; i++) {
        TRY(tensor_serial(n->inputs[i] ? n->inputs[i]->constant : NULL, &key[i]));
    }
    key[TREES_INPUTS] = attrs->targets;
    key[TREES_INPUTS + 1] = attrs->aggregate;
    return tensor_packed(n->inputs[TREES_BRANCHES]->constant, &compiling, key, sizeof key,
                         (void *)n, (const void **)result);
}
