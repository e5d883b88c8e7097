#include <inttypes.h>

#include "base/watch.h"
#include "graph/graph.h"
#include "ops/ml/tabular.h"
#include "ops/text/strings.h"
#include "tensor/packed.h"

enum { TOKENS, POOL, STARTS, COLUMNS, NGRAMS_INPUTS };
enum { NO_COLUMN = -1, MOST_TOKENS = 1 << 28 };

/* The known n-grams form a trie. The node after the first token has that token's number, and the
 * deeper ones follow. */
typedef struct trie_edge {
    int32_t from, token;
    int32_t to; /* 0 in an empty slot */
} trie_edge;

typedef struct trie_node {
    int32_t column;
    bool continues;
} trie_node;

typedef struct trie {
    const tensor *starts, *columns; /* while it is built */
    arena memory;
    int64_t tokens, longest;
    trie_node *nodes;
    int32_t node_count;
    trie_edge *edges;
    uint64_t mask;
} trie;

static trie_edge *find_edge(const trie *t, int32_t from, int32_t token) {
    /* The multiplier differs between processes, so a file cannot hold edges made to collide. */
    uint64_t multiplier = ((uintptr_t)&op_ngrams * 0x9E3779B97F4A7C15U) | 1;
    uint64_t hash = ((uint64_t)from << 32 | (uint32_t)token) * multiplier;
    for (uint64_t at = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15U >> 32;; at++) {
        trie_edge *edge = &t->edges[at & t->mask];
        if (edge->to == 0 || (edge->from == from && edge->token == token)) {
            return edge;
        }
    }
}

static void add_ngram(trie *t, const int64_t *tokens, int64_t length, int64_t column) {
    int32_t at = (int32_t)tokens[0];
    for (int64_t i = 1; i < length; i++) {
        t->nodes[at].continues = true;
        trie_edge *edge = find_edge(t, at, (int32_t)tokens[i]);
        if (edge->to == 0) {
            *edge = (trie_edge){.from = at, .token = (int32_t)tokens[i], .to = t->node_count++};
        }
        at = edge->to;
    }
    t->nodes[at].column = (int32_t)column;
    t->longest = max_i64(t->longest, length);
}

static bool all_below(const tensor *numbers, int64_t limit) {
    bool below = true;
    for (int64_t i = 0; i < numbers->count; i++) {
        below &= ((const uint64_t *)numbers->data)[i] < (uint64_t)limit;
    }
    return below;
}

static status fill_trie(trie *t, const tensor *pool, const ngrams_attrs *attrs) {
    if (!all_below(pool, pool->count) || !all_below(t->starts, pool->count + 1) ||
        !all_below(t->columns, attrs->width)) {
        return fail(SPRAT_ERROR_MODEL,
                    "a token, a start or a column of the n-grams is out of range");
    }
    const int64_t *starts = t->starts->data, *columns = t->columns->data;
    int64_t listed = 0;
    for (int64_t n = 1; n <= t->starts->count; n++) {
        int64_t begin = starts[n - 1], end = n < t->starts->count ? starts[n] : pool->count;
        if (end < begin || (end - begin) % n != 0 ||
            listed + (end - begin) / n > t->columns->count) {
            return fail(SPRAT_ERROR_MODEL, "the list of %" PRId64 "-grams has the wrong length", n);
        }
        for (; begin < end; begin += n, listed++) {
            if (n >= attrs->shortest && n <= attrs->longest) {
                add_ngram(t, (const int64_t *)pool->data + begin, n, columns[listed]);
            }
        }
    }
    return SPRAT_OK;
}

static void destroy_trie(void *form) {
    trie *t = form;
    arena_free(&t->memory);
    mem_free(t);
}

static status build_trie(void *context, void **form) {
    const node *n = context;
    const tensor *pool = n->inputs[POOL]->constant;
    trie *t = *form = mem_calloc(1, sizeof *t);
    if (!t) {
        return fail_memory();
    }
    t->starts = n->inputs[STARTS]->constant;
    t->columns = n->inputs[COLUMNS]->constant;
    t->tokens = t->node_count = (int32_t)pool->count;
    while ((int64_t)t->mask < 2 * pool->count) {
        t->mask = 2 * t->mask + 1;
    }
    t->edges = arena_new(&t->memory, trie_edge, t->mask + 1);
    t->nodes = arena_new(&t->memory, trie_node, 2 * pool->count);
    for (int64_t i = 0; t->nodes && i < 2 * pool->count; i++) {
        t->nodes[i].column = NO_COLUMN;
    }
    status result = t->edges && t->nodes ? fill_trie(t, pool, n->attrs) : fail_memory();
    if (result != SPRAT_OK) {
        destroy_trie(t);
    }
    return result;
}

static status trie_of(const node *n, const trie **result) {
    static const packing building = {.build = build_trie, .destroy = destroy_trie};
    const ngrams_attrs *attrs = n->attrs;
    tensor *pool = n->inputs[POOL]->constant;
    int64_t key[5] = {attrs->shortest, attrs->longest, attrs->width};
    TRY(tensor_serial(n->inputs[STARTS]->constant, &key[3]));
    TRY(tensor_serial(n->inputs[COLUMNS]->constant, &key[4]));
    return tensor_packed(pool, &building, key, sizeof key, (void *)n, (const void **)result);
}

static status infer_ngrams(inference *c) {
    const ngrams_attrs *attrs = c->attrs;
    c->out[0].type = SPRAT_I32;
    c->out[1].type = SPRAT_F32;
    for (int i = 0; i < NGRAMS_INPUTS; i++) {
        const tensor *table = c->node->inputs[i]->constant;
        if (c->in[i]->type != SPRAT_I64 ||
            (i != TOKENS && (!table || table->count > MOST_TOKENS))) {
            return fail(SPRAT_ERROR_MODEL, "it takes int64 tokens, and constant int64 tables");
        }
    }
    if (attrs->shortest < 1 || attrs->longest < attrs->shortest || attrs->most_skipped < 0 ||
        attrs->width < 0 || attrs->width > MOST_TOKENS) {
        return fail(SPRAT_ERROR_MODEL, "the lengths, the skips or the width are out of range");
    }
    const trie *t = NULL;
    TRY(trie_of(c->node, &t));
    int64_t lengths = max_i64(t->longest - attrs->shortest + 1, 0);
    int64_t spacings = t->longest > 1 ? min_i64(attrs->most_skipped, MOST_TOKENS) + 1 : 1;
    dim per_token = dim_of(min_i64(lengths * spacings, attrs->width));
    dim most = dim_min(dim_mul(fact_dim(c->in[TOKENS], -1), per_token), dim_of(attrs->width));
    TRY(infer_rows(c, 0, most));
    return infer_rows(c, 1, most);
}

static status prepare_ngrams(step *s, arena *plan) {
    (void)plan;
    int64_t width = ((const ngrams_attrs *)s->attrs)->width;
    s->scratch_bytes = (size_t)(width * s->threads) * sizeof(uint32_t);
    return trie_of(s->node, (const trie **)&s->params);
}

typedef struct ngram_counts {
    int32_t *columns;
    float *counts;
    uint32_t size;
    /* Where each column stands in the list. A stale entry does not point back at its column, so
     * entries need no clearing. */
    uint32_t *places;
} ngram_counts;

static void count_column(ngram_counts *t, int32_t column) {
    if (column == NO_COLUMN) {
        return;
    }
    uint32_t place = t->places[column];
    if (place >= t->size || t->columns[place] != column) {
        place = t->places[column] = t->size++;
        t->columns[place] = column;
        t->counts[place] = 0;
    }
    t->counts[place]++;
}

static void count_row(const step *s, const int64_t *tokens, int64_t length, ngram_counts *found) {
    enum { SHORT_SEARCH = 16 };
    const trie *t = s->params;
    int64_t most_skipped = ((const ngrams_attrs *)s->attrs)->most_skipped;
    for (int64_t first = 0; first < length; first++) {
        if (tokens[first] < 0 || tokens[first] >= t->tokens) {
            continue;
        }
        const trie_node *start = &t->nodes[tokens[first]];
        count_column(found, start->column);
        int64_t widest = start->continues ? min_i64(most_skipped, length - first) + 1 : 0;
        int64_t search = min_i64(widest, MOST_TOKENS) * t->longest;
        if (search > SHORT_SEARCH && watch_stops(8 * search)) {
            return;
        }
        for (int64_t spacing = 1; spacing <= widest; spacing++) {
            int32_t at = (int32_t)tokens[first];
            for (int64_t i = first + spacing; i < length && t->nodes[at].continues; i += spacing) {
                bool known = tokens[i] >= 0 && tokens[i] < t->tokens;
                at = known ? find_edge(t, at, (int32_t)tokens[i])->to : 0;
                if (at == 0) {
                    break;
                }
                count_column(found, t->nodes[at].column);
            }
        }
    }
}

static void ngrams_range(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    int64_t length = s->in->shape[s->in->rank - 1], room = s->out->shape[s->out->rank - 1];
    uint32_t *places = (uint32_t *)s->scratch + worker * ((const ngrams_attrs *)s->attrs)->width;
    for (int64_t row = begin; row < end; row++) {
        ngram_counts found = {.columns = (int32_t *)s->out[0].data + row * room,
                              .counts = (float *)s->out[1].data + row * room,
                              .size = 0,
                              .places = places};
        count_row(s, (const int64_t *)s->in->data + row * length, length, &found);
        for (int64_t i = found.size; i < room; i++) {
            found.columns[i] = NO_COLUMN;
            found.counts[i] = 0;
        }
    }
}

static status run_ngrams(const step *s, const run_context *c) {
    int64_t room = s->out->shape[s->out->rank - 1];
    pool_ranges(c->pool, view_count(s->out) / room, 16 * room, ngrams_range, (void *)s);
    return SPRAT_OK;
}

const op op_ngrams = {
    .name = "ngrams",
    .min_inputs = NGRAMS_INPUTS,
    .max_inputs = NGRAMS_INPUTS,
    .outputs = 2,
    .attrs_size = sizeof(ngrams_attrs),
    .fields = (const field[]){FIELD(ngrams_attrs, shortest),
                              FIELD(ngrams_attrs, longest),
                              FIELD(ngrams_attrs, most_skipped),
                              FIELD(ngrams_attrs, width),
                              {0}},
    .infer = infer_ngrams,
    .prepare = prepare_ngrams,
    .run = run_ngrams,
    .map_axis = map_axis_of_rows,
};
