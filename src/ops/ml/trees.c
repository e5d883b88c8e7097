#include "ops/ml/trees.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/ml/forest.h"

enum {
    MOST_LANES = 4096,
    MOST_WALKED_KEYS = 1 << 17, /* of the rows that walk together, so that they stay in the cache */
    LEAST_SCANNED_ROWS = 8,
    LEAST_SHARED_ROWS = 128,
};

static bool is_real(dtype type) {
    return type == SPRAT_F32 || type == SPRAT_F64;
}

static status check_tables(const inference *c) {
    for (int i = TREES_ROOTS; i < TREES_INPUTS; i++) {
        const value *v = c->node->inputs[i];
        bool real = i == TREES_THRESHOLDS || i == TREES_WEIGHTS || i == TREES_MEMBERS;
        if (v && (!v->constant || v->constant->rank != (i == TREES_BRANCHES ? 2 : 1) ||
                  (real ? !is_real(v->constant->type) : v->constant->type != SPRAT_I32))) {
            return fail(SPRAT_ERROR_MODEL, "input %d must be a constant table of %s", i,
                        real ? "float32 or float64" : "int32");
        }
    }
    const fact *const *in = c->in;
    if (!dim_is(in[TREES_BRANCHES]->shape[1], TREE_BRANCH_COLUMNS) ||
        dim_differ(in[TREES_BRANCHES]->shape[0], in[TREES_THRESHOLDS]->shape[0]) ||
        dim_differ(in[TREES_TARGETS]->shape[0], in[TREES_WEIGHTS]->shape[0]) ||
        dim_is(in[TREES_LEAVES]->shape[0], 0)) {
        return fail(SPRAT_ERROR_MODEL, "the sizes of the tables do not agree");
    }
    return SPRAT_OK;
}

static status infer_trees(inference *c) {
    const trees_attrs *attrs = c->attrs;
    const fact *x = c->in[TREES_X];
    c->out->type = c->in[TREES_WEIGHTS]->type;
    if (!is_real(x->type) || x->rank == 0 || attrs->targets < 1) {
        return fail(SPRAT_ERROR_MODEL,
                    "it takes rows of float32 or float64, and at least one target");
    }
    TRY(check_tables(c));
    const forest *f = NULL;
    TRY(forest_of(c->node, &f));
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    if (dim_less(fact_dim(x, -1), dim_of(f->least_features))) {
        return fail(SPRAT_ERROR_SHAPE, "the trees read feature %" PRId64 ", but a row has only %s",
                    f->least_features - 1, dim_label(fact_dim(x, -1)).text);
    }
    fact_copy_shape(c->out, x);
    c->out->shape[x->rank - 1] = dim_of(attrs->targets);
    return SPRAT_OK;
}

/* ---- Planning ---- */

typedef struct trees_params {
    const forest *f;
    const forest_scan *scan;
    const tree_kernels *kernels;
    int64_t rows, features, targets;
    int64_t block_rows, walk_rows;
    /* Row i's sum for target k lies at i * row_step + k * target_step: a double for VOTES_ANY. */
    int64_t row_step, target_step;
    size_t sum_bytes, key_bytes, worker_bytes;
} trees_params;

/* A worker's scratch starts with this, and goes on with the sums, the keys and the ranks. */
typedef struct workspace {
    _Alignas(CACHE_LINE) uint8_t states[SCAN_ROWS];
    uint32_t payloads[MOST_LANES];
    walk_lane lanes[MOST_LANES + WALK_GROUP];
} workspace;

/* Both costs are in cycles, roughly. Both ways give the same bits. */
static int64_t walk_cost(const trees_params *p, int64_t rows) {
    return rows * (p->f->trees * (2 * p->f->steps + 6) + p->f->columns);
}

static int64_t scan_cost(const trees_params *p, int64_t rows) {
    int64_t vectors = ceil_div(rows, p->kernels->scan_width);
    vectors = vectors <= 2 ? 4 : round_up(vectors, 8);
    return vectors * (int64_t)p->scan->steps.count * 3 / 2 + p->f->trees * (20 + rows / 2) +
           round_up(rows, 64) * (int64_t)p->scan->columns.count * 4;
}

static void lay_out_scratch(trees_params *p) {
    size_t sum_size = p->f->votes == VOTES_ANY ? sizeof(double) : sizeof(float);
    bool by_target = p->f->votes == VOTES_SINGLE;
    p->row_step = by_target                    ? 1
                  : p->f->votes == VOTES_DENSE ? round_up(p->targets, ROW_PADDING)
                                               : p->targets;
    p->target_step = by_target ? round_up(p->block_rows, p->scan ? ROW_PADDING : 1) : 1;
    int64_t sums = by_target ? p->targets * p->target_step : p->block_rows * p->row_step;
    p->sum_bytes = (size_t)round_up(sums, ROW_PADDING) * sum_size;
    int64_t keys = max_i64(p->walk_rows * p->f->columns, SCAN_ROWS);
    p->key_bytes = (size_t)round_up(keys, ROW_PADDING) * sizeof(uint32_t);
    p->worker_bytes = sizeof(workspace) + p->sum_bytes + p->key_bytes +
                      (p->scan ? p->scan->columns.count * SCAN_ROWS : 0);
}

static status prepare_trees(step *s, arena *plan) {
    trees_params *p = s->params = arena_new(plan, trees_params, 1);
    if (!p) {
        return fail_memory();
    }
    TRY(forest_of(s->node, &p->f));
    p->kernels = KERNELS(tree_kernels);
    p->features = s->in->shape[s->in->rank - 1];
    p->targets = ((const trees_attrs *)s->attrs)->targets;
    p->rows = view_count(s->out) / p->targets;
    if (p->rows >= LEAST_SCANNED_ROWS) {
        TRY(forest_scan_of(p->f, &p->scan));
    }
    /* Trees too large to scan come from main memory, once for each block. */
    int64_t share = round_up(ceil_div(p->rows, s->threads), LEAST_SHARED_ROWS);
    p->block_rows = min_i64(min_i64(share, p->scan ? SCAN_ROWS : MOST_LANES), p->rows);
    p->walk_rows = clamp_i64(MOST_WALKED_KEYS / p->f->columns, 1, p->block_rows);
    lay_out_scratch(p);
    s->scratch_bytes = p->worker_bytes * (size_t)(p->rows > p->block_rows ? s->threads : 1);
    return SPRAT_OK;
}

/* ---- Running ---- */

/* Some rows, and the memory to score them in. */
typedef struct row_block {
    const step *s;
    const trees_params *p;
    workspace *w;
    void *sums;
    uint32_t *keys;
    int64_t first, rows;
} row_block;

static void cast_votes(const row_block *b, const uint32_t *leaves, int64_t first, int64_t rows) {
    tensor *const *tables = b->p->f->tables;
    const int32_t *starts = tables[TREES_LEAVES]->data, *targets = tables[TREES_TARGETS]->data;
    const tensor *weights = tables[TREES_WEIGHTS];
    tree_aggregate aggregate = ((const trees_attrs *)b->s->attrs)->aggregate;
    for (int64_t i = 0; i < rows; i++) {
        double *sums = (double *)b->sums + (first + i) * b->p->row_step;
        for (int32_t vote = starts[leaves[i]]; vote < starts[leaves[i] + 1]; vote++) {
            double weight = weights->type == SPRAT_F32 ? ((const float *)weights->data)[vote]
                                                       : ((const double *)weights->data)[vote];
            double *sum = &sums[targets[vote]];
            *sum = aggregate == TREES_SUM   ? *sum + weight
                   : aggregate == TREES_MIN ? fmin(*sum, weight)
                                            : fmax(*sum, weight);
        }
    }
}

static float weight_of(uint32_t payload) {
    float weight = 0;
    memcpy(&weight, &payload, sizeof weight);
    return weight;
}

/* Adds the payloads of some trees, each for `rows` rows from `first` on. */
static void add_payloads(const row_block *b, int64_t tree, int64_t trees, int64_t first,
                         int64_t rows) {
    const trees_params *p = b->p;
    const uint32_t *payloads = b->w->payloads;
    float *sums = (float *)b->sums + first * p->row_step;
    if (p->f->votes == VOTES_SINGLE && p->targets == 1 && rows == 1) {
        float sum = *sums;
        for (int64_t t = 0; t < trees; t++) {
            sum += weight_of(payloads[t]);
        }
        *sums = sum;
        return;
    }
    for (int64_t t = tree; t < tree + trees; t++, payloads += rows) {
        if (p->f->votes == VOTES_SINGLE) {
            float *to = sums + p->f->tree_targets[t] * p->target_step;
            for (int64_t i = 0; i < rows; i++) {
                to[i] += weight_of(payloads[i]);
            }
        } else if (p->f->votes == VOTES_DENSE) {
            p->kernels->add_rows(p->f->tables[TREES_WEIGHTS]->data, p->targets, payloads, rows,
                                 sums);
        } else {
            cast_votes(b, payloads, first, rows);
        }
    }
}

/* The keys of some features, row after row. */
static void read_keys(const row_block *b, int64_t first, int64_t rows, const int32_t *features,
                      int64_t count) {
    const view *x = b->s->in;
    int64_t pitch = b->p->features, start = (b->first + first) * pitch;
    uint32_t *keys = b->keys;
    if (x->type == SPRAT_F64) {
        for (const double *row = (const double *)x->data + start; rows-- > 0; row += pitch) {
            for (int64_t k = 0; k < count; k++) {
                *keys++ = key_of_double(b->p->f, row[features[k]]);
            }
        }
        return;
    }
    const float *from = (const float *)x->data + start;
    if (count == pitch) {
        memcpy(keys, from, (size_t)(rows * count) * sizeof *keys);
    } else {
        for (int64_t k = 0; k < count; k++) {
            const float *column = from + features[k];
#pragma GCC unroll 4
            for (int64_t i = 0; i < rows; i++) {
                memcpy(&keys[i * count + k], &column[i * pitch], sizeof *keys);
            }
        }
    }
    b->p->kernels->keys_of_floats(keys, rows * count);
}

/* Many rows go through one tree at a time, while it is in the cache, and few through many. */
static void walk_rows(const row_block *b, int64_t first, int64_t rows) {
    const forest *f = b->p->f;
    read_keys(b, first, rows, f->features, f->columns);
    int64_t together = MOST_LANES / rows;
    for (int64_t tree = 0; tree < f->trees; tree += together) {
        int64_t trees = min_i64(together, f->trees - tree);
        uint32_t count = 0;
        for (int64_t t = tree; t < tree + trees; t++) {
            for (int64_t i = 0; i < rows; i++, count++) {
                b->w->lanes[count] = (walk_lane){
                    .node = (uint32_t)t, .keys = (uint32_t)(i * f->columns), .result = count};
            }
        }
        b->p->kernels->walk(f->nodes, b->keys, b->w->lanes, count, f->steps, b->w->payloads);
        add_payloads(b, tree, trees, first, rows);
    }
}

static void scan_rows(const row_block *b) {
    const trees_params *p = b->p;
    const forest_scan *scan = p->scan;
    uint8_t *ranks = (uint8_t *)b->keys + p->key_bytes;
    for (size_t i = 0; i < scan->columns.count; i++) {
        const scan_column *column = &scan->columns.items[i];
        if (i == 0 || column[-1].feature != column->feature) {
            read_keys(b, 0, b->rows, &column->feature, 1);
        }
        p->kernels->rank(column->cuts, column->levels, b->keys, b->rows, ranks + i * SCAN_ROWS);
    }
    for (int64_t t = 0; t < p->f->trees; t++) {
        const scan_tree *tree = &scan->trees.items[t];
        const uint32_t *payloads = scan->payloads.items + tree->first_payload;
        p->kernels->scan(scan->steps.items + tree->first_step, tree->steps, ranks, b->rows,
                         b->w->states);
        if (p->f->votes == VOTES_SINGLE) {
            p->kernels->add_states(payloads, tree->states, b->w->states, b->rows,
                                   (float *)b->sums + p->f->tree_targets[t] * p->target_step);
            continue;
        }
        for (int64_t i = 0; i < b->rows; i++) {
            b->w->payloads[i] = payloads[b->w->states[i]];
        }
        add_payloads(b, t, 1, 0, b->rows);
    }
}

static void write_scores(const row_block *b, bool nan_is_unset) {
    const trees_params *p = b->p;
    const view *y = b->s->out;
    int64_t start = b->first * p->targets;
    if (p->f->votes != VOTES_ANY) {
        for (int64_t k = 0; k < p->targets; k++) {
            const float *sums = (const float *)b->sums + k * p->target_step;
            for (int64_t i = 0; i < b->rows; i++) {
                ((float *)y->data)[start + i * p->targets + k] = sums[i * p->row_step];
            }
        }
        return;
    }
    for (int64_t i = 0; i < b->rows * p->targets; i++) {
        double score = ((const double *)b->sums)[i];
        score = nan_is_unset && isnan(score) ? 0 : score;
        if (y->type == SPRAT_F64) {
            ((double *)y->data)[start + i] = score;
        } else {
            ((float *)y->data)[start + i] = (float)score;
        }
    }
}

static void score_blocks(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    const trees_params *p = s->params;
    size_t own = p->rows > p->block_rows ? (size_t)worker : 0;
    workspace *w = (workspace *)((char *)s->scratch + own * p->worker_bytes);
    bool extreme = ((const trees_attrs *)s->attrs)->aggregate != TREES_SUM;
    for (int64_t i = begin; i < end; i++) {
        row_block b = {.s = s,
                       .p = p,
                       .w = w,
                       .sums = w + 1,
                       .keys = (uint32_t *)((char *)(w + 1) + p->sum_bytes)};
        b.first = i * p->block_rows;
        b.rows = min_i64(p->block_rows, p->rows - b.first);
        memset(b.sums, extreme ? 0xFF : 0, p->sum_bytes); /* all ones is a NaN, which fmin skips */
        if (p->scan && scan_cost(p, b.rows) < walk_cost(p, b.rows)) {
            scan_rows(&b);
        } else {
            for (int64_t first = 0; first < b.rows; first += p->walk_rows) {
                walk_rows(&b, first, min_i64(p->walk_rows, b.rows - first));
            }
        }
        write_scores(&b, extreme);
    }
}

static status run_trees(const step *s, const run_context *c) {
    const trees_params *p = s->params;
    pool_long_ranges(c->pool, ceil_div(p->rows, p->block_rows), 1 + walk_cost(p, p->block_rows),
                     score_blocks, (void *)s);
    return SPRAT_OK;
}

static int map_trees_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    return input == TREES_X && axis < c->in[TREES_X]->rank - 1 ? axis : AXIS_NONE;
}

static const char *const aggregate_names[] = {"sum", "min", "max", NULL};

const op op_trees = {
    .name = "trees",
    .min_inputs = TREES_MEMBERS,
    .max_inputs = TREES_INPUTS,
    .outputs = 1,
    .attrs_size = sizeof(trees_attrs),
    .fields = (const field[]){FIELD(trees_attrs, targets),
                              ENUM_FIELD(trees_attrs, aggregate, aggregate_names),
                              {0}},
    .infer = infer_trees,
    .prepare = prepare_trees,
    .run = run_trees,
    .map_axis = map_trees_axis,
};
