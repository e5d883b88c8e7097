#include <string.h>

#include "ops/index/arg_extreme.h"
#include "ops/index/indices.h"
#include "ops/index/sort_keys.h"
#include "ops/math/along.h"
#include "ops/math/arithmetic.h"
#include "ops/math/reduce.h"

/* The best so far are kept sorted. What beats the worst of them is collected in a batch, which is
 * then sorted and merged in. Merging is stable, which settles ties, and has no bad case.
 *
 * That mispredicts many branches, which short rows and the best few of middling ones are spared:
 * their candidates are few enough to be ranked by counting. */

static status infer_top_k(inference *c) {
    const fact *x = c->in[0], *count = c->in[1];
    int axis = ((const top_k_attrs *)c->attrs)->axis;
    c->out[1].type = SPRAT_I64;
    TRY(check_ranked(x, &axis));
    dim k;
    TRY(read_integer_operand(count, "k", &k));
    if (x->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    if (dim_less(k, dim_of(0)) || dim_less(x->shape[axis], k)) {
        return fail(SPRAT_ERROR_SHAPE, "k is %s, but axis %d has %s elements", dim_label(k).text,
                    axis, dim_label(x->shape[axis]).text);
    }
    for (int i = 0; i < 2; i++) {
        fact_copy_shape(&c->out[i], x);
        c->out[i].shape[axis] = k;
    }
    return SPRAT_OK;
}

static int top_k_axis(const void *attrs, int rank) {
    return axis_from_front(((const top_k_attrs *)attrs)->axis, rank);
}

static int map_top_k_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    uint32_t along = 1U << top_k_axis(c->attrs, c->in[0]->rank);
    return input == 0 ? axis_beside(axis, along, true) : AXIS_NONE;
}

static void arrange_top_k(step *s) {
    put_innermost(&s->in[0], top_k_axis(s->attrs, s->in[0].rank));
    arrange_like_input(s, 0);
}

enum {
    SMALL_K = 32,     /* up to here a candidate goes straight to its place, with no batch */
    KEYED_ROW = 4096, /* the most keys that are made at a time */
};

typedef struct candidate {
    int64_t key, index; /* the larger key is the better */
} candidate;

typedef struct selection {
    dtype type;
    bool smallest;
    int64_t length, k;
    int64_t capacity; /* of each list; a batch is merged once it has k candidates */
    size_t worker_bytes;
} selection;

static status prepare_top_k(step *s, arena *plan) {
    selection *p = s->params = arena_new(plan, selection, 1);
    if (!p) {
        return fail_memory();
    }
    const view *x = &s->in[0];
    int axis = top_k_axis(s->attrs, x->rank);
    *p = (selection){.type = x->type,
                     .smallest = ((const top_k_attrs *)s->attrs)->smallest,
                     .length = x->shape[axis],
                     .k = s->out[0].shape[axis]};
    p->capacity = min_i64(p->length, p->k + STAGE_ELEMENTS);
    p->worker_bytes =
        (size_t)round_up(3 * p->capacity * (int64_t)sizeof(candidate) +
                             min_i64(view_count(x), KEYED_ROW) * (int64_t)sizeof(int64_t),
                         CACHE_LINE);
    s->scratch_bytes = p->worker_bytes * (size_t)(view_count(x) > p->length ? s->threads : 1);
    return SPRAT_OK;
}

/* Keeps the best `limit`. On a tie, `a` goes first. */
static void merge(candidate *to, int64_t limit, const candidate *a, int64_t a_count,
                  const candidate *b, int64_t b_count) {
    const candidate *a_end = a + a_count, *b_end = b + b_count;
    const candidate *end = to + min_i64(limit, a_count + b_count);
    while (to < end && a < a_end && b < b_end) {
        ptrdiff_t from_b = b->key > a->key;
        *to++ = a[(b - a) & -from_b]; /* a branch here would be missed half the time */
        a += 1 - from_b;
        b += from_b;
    }
    for (const candidate *rest = a < a_end ? a : b; to < end;) {
        *to++ = *rest++;
    }
}

/* Three lists of one allocation, which swap their roles. */
typedef struct lists {
    candidate *best, *batch, *spare;
    int64_t best_count, batch_count;
} lists;

static void swap_lists(candidate **a, candidate **b) {
    candidate *kept = *a;
    *a = *b;
    *b = kept;
}

static void merge_batch(lists *l, int64_t k) {
    for (int64_t width = 1; width < l->batch_count; width *= 2) {
        for (int64_t i = 0; i < l->batch_count; i += 2 * width) {
            int64_t left = min_i64(width, l->batch_count - i);
            int64_t right = min_i64(width, l->batch_count - i - left);
            merge(l->spare + i, INT64_MAX, l->batch + i, left, l->batch + i + left, right);
        }
        swap_lists(&l->batch, &l->spare);
    }
    merge(l->spare, k, l->best, l->best_count, l->batch, l->batch_count);
    swap_lists(&l->best, &l->spare);
    l->best_count = min_i64(k, l->best_count + l->batch_count);
    l->batch_count = 0;
}

static void offer(const selection *p, lists *l, int64_t key, int64_t index) {
    if (l->best_count == p->k && key <= l->best[p->k - 1].key) {
        return;
    }
    if (p->k > SMALL_K) {
        l->batch[l->batch_count++] = (candidate){key, index};
        return;
    }
    l->best_count += l->best_count < p->k;
    candidate *place = l->best + l->best_count - 1;
    for (; place > l->best && place[-1].key < key; place--) {
        *place = place[-1];
    }
    *place = (candidate){key, index};
}

/* Offers some elements from `next` on, and returns where the rest begin. */
static int64_t offer_some(const selection *p, lists *l, const void *row, int64_t next) {
    const locate_kernels *k = KERNELS(locate_kernels);
    stage keys, found;
    bool filling = l->best_count < p->k;
    if (p->type == SPRAT_F32 && !filling) { /* most of a long row needs no key */
        const float *x = row;
        float chosen[STAGE_ELEMENTS];
        int64_t wanted = min_i64(p->k - l->batch_count, STAGE_ELEMENTS - LOCATE_SLACK);
        int64_t count = k->beyond(SPRAT_F32, found.i64, wanted, x, &next, p->length,
                                  x + l->best[p->k - 1].index, p->smallest);
        for (int64_t i = 0; i < count; i++) {
            chosen[i] = x[found.i64[i]];
        }
        load_sort_keys(keys.i64, SPRAT_F32, chosen, count, p->smallest);
        for (int64_t i = 0; i < count; i++) {
            offer(p, l, keys.i64[i], found.i64[i]);
        }
        return next;
    }
    int64_t count = min_i64(STAGE_ELEMENTS, (filling ? p->k : p->length) - next);
    load_sort_keys(keys.i64, p->type, element_at(p->type, row, next), count, p->smallest);
    for (int64_t i = 0; filling && i < count; i++) {
        offer(p, l, keys.i64[i], next + i);
    }
    int64_t better = filling ? 0
                             : k->beyond(SPRAT_I64, found.i64, count, keys.i64, &(int64_t){0},
                                         count, &l->best[p->k - 1].key, false);
    for (int64_t i = 0; i < better; i++) {
        offer(p, l, keys.i64[found.i64[i]], next + found.i64[i]);
    }
    return next + count;
}

static void select_by_merging(const selection *p, int64_t *indices, const void *row,
                              candidate *room) {
    lists l = {.best = room, .batch = room + p->capacity, .spare = room + 2 * p->capacity};
    for (int64_t next = 0; next < p->length;) {
        next = offer_some(p, &l, row, next);
        if (l.batch_count >= (next == p->length ? 1 : p->k)) {
            merge_batch(&l, p->k);
        }
    }
    for (int64_t i = 0; i < p->k; i++) {
        indices[i] = l.best[i].index;
    }
}

/* Seen as a matrix, the row has k columns whose largest keys are no worse than the k-th best of
 * those. So only what reaches that bound can be among the best. False if too much passes it. */
static bool select_by_counting(const selection *p, int64_t *indices, const int64_t *keys) {
    enum { LANES = 8 };
    const locate_kernels *k = KERNELS(locate_kernels);
    int64_t width = round_up(2 * p->k, LANES), some[MOST_RANKED];
    int64_t positions[MOST_RANKED + 1 + LOCATE_SLACK];
    uint8_t order[MOST_RANKED];
    if (p->length <= min_i64(2 * width, MOST_RANKED)) {
        k->rank(order, keys, p->length);
        for (int64_t i = 0; i < p->k; i++) {
            indices[i] = order[i];
        }
        return true;
    }
    matrix_span matrix = {.type = SPRAT_I64,
                          .data = keys,
                          .rows = p->length / width,
                          .columns = width,
                          .pitch = width};
    KERNELS(reduce_kernels)->columns(REDUCE_MAX, some, &matrix);
    k->rank(order, some, width);
    int64_t bound = some[order[p->k - 1]];
    int64_t count = k->beyond(SPRAT_I64, positions, MOST_RANKED + 1, keys, &(int64_t){0}, p->length,
                              &bound, false);
    if (count > MOST_RANKED) {
        return false;
    }
    for (int64_t i = 0; i < count; i++) {
        some[i] = keys[positions[i]];
    }
    k->rank(order, some, count);
    for (int64_t i = 0; i < min_i64(count, p->k); i++) {
        indices[i] = positions[order[i]];
    }
    for (int64_t i = 0; count < p->k; i++) { /* the rest equal the bound */
        indices[count] = i;
        count += keys[i] == bound;
    }
    return true;
}

ALWAYS_INLINE void copy_chosen(char *to, const char *row, const int64_t *indices, int64_t count,
                               size_t size) {
    for (int64_t i = 0; i < count; i++) {
        memcpy(to + i * size, row + indices[i] * size, size);
    }
}

static void select_rows(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    const selection *p = s->params;
    candidate *room = (candidate *)((char *)s->scratch + worker * p->worker_bytes);
    int64_t *keys = (int64_t *)(room + 3 * p->capacity), keyed = begin, first_keyed = begin;
    bool counts = p->length <= MOST_RANKED || (p->length <= KEYED_ROW && p->k <= MOST_RANKED / 2);
    size_t size = dtype_size(p->type);
    bool located = p->k == 1 && !p->smallest; /* a NaN is the largest for both operators */
    if (located) {
        matrix_span rows = {.type = p->type,
                            .data = element_at(p->type, s->in[0].data, begin * p->length),
                            .rows = end - begin,
                            .columns = p->length};
        locate_in_rows(&(arg_extreme_attrs){0}, (int64_t *)s->out[1].data + begin, rows);
    }
    for (int64_t r = begin; r < end; r++) {
        const char *row = (const char *)s->in[0].data + r * p->length * size;
        char *values = (char *)s->out[0].data + r * p->k * size;
        int64_t *indices = (int64_t *)s->out[1].data + r * p->k;
        if (!located && counts && r == keyed) {
            first_keyed = r;
            keyed = min_i64(r + max_i64(STAGE_ELEMENTS / p->length, 1), end);
            load_sort_keys(keys, p->type, row, (keyed - r) * p->length, p->smallest);
        }
        if (!located &&
            !(counts && select_by_counting(p, indices, keys + (r - first_keyed) * p->length))) {
            select_by_merging(p, indices, row, room);
        }
        if (size == sizeof(float)) {
            copy_chosen(values, row, indices, p->k, sizeof(float));
        } else {
            copy_chosen(values, row, indices, p->k, size);
        }
    }
}

static status run_top_k(const step *s, const run_context *c) {
    const selection *p = s->params;
    int64_t rows = view_count(&s->in[0]) / p->length;
    pool_ranges(rows > 1 ? c->pool : NULL, rows, p->length + 500 * p->k, select_rows, (void *)s);
    return SPRAT_OK;
}

const op op_top_k = {
    .name = "top_k",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 2,
    .attrs_size = sizeof(top_k_attrs),
    .fields = (const field[]){FIELD(top_k_attrs, axis), FIELD(top_k_attrs, smallest), {0}},
    .value_inputs = 1U << 1,
    .infer = infer_top_k,
    .arrange = arrange_top_k,
    .prepare = prepare_top_k,
    .run = run_top_k,
    .map_axis = map_top_k_axis,
};
