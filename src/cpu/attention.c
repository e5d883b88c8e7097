/* Runs op_attention: a block of queries at a time, on the kernels of kernels/attention/. */
#include "kernels/attention/attention.h"

#include <math.h>
#include <string.h>

#include "cpu/backend.h"
#include "ops/nn/attention.h"

/* ---- Planning ---- */

enum { OUTPUT = ATTENTION_INPUTS, ARRAYS };
enum { LEAST_LOOKAHEAD_ROWS = 32, MOST_LOOKAHEAD_FLOATS = 64 * 1024 };

/* A unit is one matrix of keys with its values, and the rows of all the heads that share them. */
typedef struct attention_plan {
    attention_head head;
    int unit_rank;
    int64_t unit_shape[MAX_RANK], units;
    int64_t group, queries;
    struct {
        int64_t unit[MAX_RANK], head, query;
    } strides[ARRAYS];
    int64_t blocks, block_rows; /* of one unit */
    size_t surveys_bytes, worker_bytes;
} attention_plan;

/* What a mask leaves of a window. Heads mostly share their masks, so each query keeps its last. */
typedef struct cached_span {
    attention_span asked, found;
} cached_span;

/* The start of each worker's scratch. Its surveys and its attention_space follow. */
typedef struct worker_state {
    _Alignas(CACHE_LINE) bool ready;
    attention_space space;
    lookahead upcoming;
} worker_state;

static bool last_axis_is_contiguous(const view *v) {
    return v->shape[v->rank - 1] == 1 || v->strides[v->rank - 1] == 1;
}

static void arrange(step *s) {
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i += ATTENTION_V - ATTENTION_Q) {
        if (!last_axis_is_contiguous(&s->in[i])) {
            view_set_order(&s->in[i], NULL);
        }
    }
    view *mask = &s->in[ATTENTION_MASK];
    if (mask->type != SPRAT_NONE && mask->rank > 0 && !last_axis_is_contiguous(mask) &&
        mask->strides[mask->rank - 1] != 0) {
        view_set_order(mask, NULL);
    }
    /* The output is laid out as [queries, heads], so that the reshape that joins the heads needs no
     * copy. */
    int rank = s->out->rank, order[MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        bool moves = rank >= 4 && (axis == rank - 3 || axis == rank - 2);
        order[axis] = moves ? 2 * rank - 5 - axis : axis;
    }
    view_set_order(s->out, order);
}

static int64_t stride_of(const view *v, int axis) {
    return axis < 0 || v->shape[axis] == 1 ? 0 : v->strides[axis];
}

static void set_strides(attention_plan *p, int array, const view *v) {
    int own = array == OUTPUT ? 2 : attention_own_axes(array), leading = v->rank - own;
    for (int axis = 0; axis < p->unit_rank; axis++) {
        p->strides[array].unit[axis] = stride_of(v, axis - p->unit_rank + leading);
    }
    p->strides[array].query = own > 0 ? stride_of(v, leading) : 0;
    if (p->unit_rank > 0 && array != ATTENTION_K && array != ATTENTION_V) {
        p->strides[array].head = p->strides[array].unit[p->unit_rank - 1];
        p->strides[array].unit[p->unit_rank - 1] *= p->group;
    }
}

static attention_head describe_head(const step *s) {
    const attention_attrs *attrs = s->attrs;
    const view *k = &s->in[ATTENTION_K], *v = &s->in[ATTENTION_V], *mask = &s->in[ATTENTION_MASK];
    int64_t depth = k->shape[k->rank - 1];
    return (attention_head){
        .keys = k->shape[k->rank - 2],
        .depth = depth,
        .value_depth = v->shape[v->rank - 1],
        .k_pitch = stride_of(k, k->rank - 2),
        .k_step = depth == 1 ? 1 : k->strides[k->rank - 1],
        .v_pitch = stride_of(v, v->rank - 2),
        .scale = attrs->scale / (attrs->scale_by_depth ? sqrtf((float)max_i64(depth, 1)) : 1),
        .softcap = attrs->softcap,
        .empty_rows = attrs->empty_rows,
        .boolean_mask = mask->type == SPRAT_BOOL,
        .mask_step = mask->type == SPRAT_NONE ? 0 : stride_of(mask, mask->rank - 1),
    };
}

static void find_units(attention_plan *p, const step *s) {
    p->unit_rank = s->out->rank - 2;
    p->queries = s->out->shape[p->unit_rank];
    memcpy(p->unit_shape, s->out->shape, sizeof p->unit_shape);
    p->group = 1;
    if (p->unit_rank > 0) {
        int64_t *heads = &p->unit_shape[p->unit_rank - 1], shared = 1;
        for (const view *v = &s->in[ATTENTION_K]; v <= &s->in[ATTENTION_V]; v++) {
            shared = max_i64(shared, v->rank < 3 ? 1 : v->shape[v->rank - 3]);
        }
        p->group = *heads / shared;
        *heads = shared;
    }
    p->units = view_span(s->out, 0, p->unit_rank) / p->group;
}

static status prepare(step *s, arena *plan) {
    attention_plan *p = s->params = arena_new(plan, attention_plan, 1);
    if (!p) {
        return fail_memory();
    }
    p->head = describe_head(s);
    find_units(p, s);
    for (int array = 0; array < ARRAYS; array++) {
        const view *v = array == OUTPUT ? s->out : &s->in[array];
        if (v->type != SPRAT_NONE) {
            set_strides(p, array, v);
        }
    }
    p->block_rows = min_i64(p->group * p->queries, ATTENTION_BLOCK_ROWS);
    p->head.rounds =
        s->target.rounds_attention && attention_may_round(&p->head, p->group * p->queries);
    p->blocks = ceil_div(p->group * p->queries, p->block_rows);
    bool each_row_differs = p->strides[ATTENTION_MASK].head && p->strides[ATTENTION_MASK].query;
    if (s->in[ATTENTION_MASK].type != SPRAT_NONE && !each_row_differs) {
        p->surveys_bytes = (size_t)round_up(p->queries * (int64_t)sizeof(cached_span), CACHE_LINE);
    }
    p->worker_bytes =
        sizeof(worker_state) + p->surveys_bytes + attention_space_bytes(&p->head, p->block_rows);
    s->scratch_bytes = p->worker_bytes * (size_t)s->threads;
    return SPRAT_OK;
}

/* ---- Running ---- */

static worker_state *state_of(const step *s, int worker) {
    const attention_plan *p = s->params;
    return (worker_state *)((char *)s->scratch + (size_t)worker * p->worker_bytes);
}

/* The keys in the windows of a query, and within the length. */
static attention_span window_of(const step *s, const int64_t at[ARRAYS], int64_t query) {
    const attention_attrs *attrs = s->attrs;
    const attention_plan *p = s->params;
    const view *offsets = &s->in[ATTENTION_OFFSETS], *lengths = &s->in[ATTENTION_LENGTHS];
    const int64_t far = MAX_ELEMENTS * 4;
    attention_span span = {.begin = 0, .end = p->head.keys};
    if (offsets->type != SPRAT_NONE) {
        query += clamp_i64(((const int64_t *)offsets->data)[at[ATTENTION_OFFSETS]], -far, far);
    }
    if (lengths->type != SPRAT_NONE) {
        span.end = clamp_i64(((const int64_t *)lengths->data)[at[ATTENTION_LENGTHS]], 0, span.end);
    }
    if (attrs->right_window != WINDOW_OPEN) {
        span.end = clamp_i64(query + min_i64(attrs->right_window, 2 * far) + 1, 0, span.end);
    }
    if (attrs->left_window != WINDOW_OPEN) {
        span.begin = clamp_i64(query - min_i64(attrs->left_window, 2 * far), 0, span.end);
    }
    return span;
}

static bool answers(const cached_span *known, const attention_span *asked) {
    return known->asked.mask == asked->mask && known->asked.begin == asked->begin &&
           known->asked.end == asked->end;
}

static void find_span(const step *s, worker_state *w, const int64_t at[ARRAYS], int64_t query,
                      attention_span *span) {
    const attention_plan *p = s->params;
    const view *mask = &s->in[ATTENTION_MASK];
    attention_span asked = window_of(s, at, query);
    if (mask->type == SPRAT_NONE || asked.begin == asked.end) {
        *span = asked;
        return;
    }
    int64_t offset = at[ATTENTION_MASK] + query * p->strides[ATTENTION_MASK].query;
    asked.mask = (const char *)mask->data + offset * (p->head.boolean_mask ? 1 : 4);
    if (p->surveys_bytes == 0) {
        *span = asked;
        attention_survey(&p->head, span, &w->space);
        return;
    }
    cached_span *known = (cached_span *)(w + 1) + (p->strides[ATTENTION_MASK].query ? query : 0);
    if (!answers(known, &asked)) {
        *known = (cached_span){asked, asked};
        attention_survey(&p->head, &known->found, &w->space);
    }
    *span = known->found;
}

/* Describes the wanted rows among some queries of one head. */
static int gather_rows(const step *s, worker_state *w, const int64_t at[ARRAYS], int64_t begin,
                       int64_t end, attention_row *rows) {
    const attention_plan *p = s->params;
    const view *sinks = &s->in[ATTENTION_SINKS], *wanted = &s->in[ATTENTION_WANTED];
    float sink_score =
        sinks->type == SPRAT_NONE ? -INFINITY : ((const float *)sinks->data)[at[ATTENTION_SINKS]];
    int count = 0;
    for (int64_t query = begin; query < end; query++) {
        float *out = (float *)s->out->data + at[OUTPUT] + query * p->strides[OUTPUT].query;
        int64_t flag = at[ATTENTION_WANTED] + query * p->strides[ATTENTION_WANTED].query;
        if (wanted->type != SPRAT_NONE && !((const bool *)wanted->data)[flag]) {
            continue;
        }
        int64_t q = at[ATTENTION_Q] + query * p->strides[ATTENTION_Q].query;
        attention_row *row = &rows[count++];
        row->q = (const float *)s->in[ATTENTION_Q].data + q;
        row->out = out;
        row->sink = sink_score;
        find_span(s, w, at, query, &row->span);
    }
    return count;
}

/* Where the arrays of one head of a unit start. */
static void locate(const attention_plan *p, int64_t unit, int64_t head, int64_t at[ARRAYS]) {
    for (int array = 0; array < ARRAYS; array++) {
        at[array] = head * p->strides[array].head;
    }
    for (int axis = p->unit_rank - 1; unit > 0; unit /= p->unit_shape[axis--]) {
        int64_t position = unit % p->unit_shape[axis];
        for (int array = 0; array < ARRAYS; array++) {
            at[array] += position * p->strides[array].unit[axis];
        }
    }
}

/* Lists the next block's queries and results, and this block's share of the next unit's keys and
 * values. A head's rows lie too far apart for the hardware prefetcher. */
static void look_ahead(const step *s, lookahead *upcoming, int64_t unit, int64_t block) {
    const attention_plan *p = s->params;
    const attention_head *h = &p->head;
    int64_t next = unit * p->blocks + block + 1, at[ARRAYS];
    lookahead_clear(upcoming);
    if (p->block_rows < LEAST_LOOKAHEAD_ROWS || next == p->units * p->blocks) {
        return;
    }
    int64_t row = next % p->blocks * p->block_rows, query = row % p->queries;
    int64_t rows = min_i64(p->block_rows, p->queries - query);
    int64_t q_pitch = p->strides[ATTENTION_Q].query, out_pitch = p->strides[OUTPUT].query;
    locate(p, next / p->blocks, row / p->queries, at);
    lookahead_add(upcoming, s->in[ATTENTION_Q].data, at[ATTENTION_Q] + query * q_pitch, q_pitch,
                  rows, h->depth);
    lookahead_add(upcoming, s->out->data, at[OUTPUT] + query * out_pitch, out_pitch, rows,
                  h->value_depth);
    if (unit + 1 == p->units || h->k_step != 1 ||
        h->keys * (h->depth + h->value_depth) > MOST_LOOKAHEAD_FLOATS) {
        return;
    }
    int64_t key = h->keys * block / p->blocks, keys = h->keys * (block + 1) / p->blocks - key;
    locate(p, unit + 1, 0, at);
    lookahead_add(upcoming, s->in[ATTENTION_K].data, at[ATTENTION_K] + key * h->k_pitch, h->k_pitch,
                  keys, h->depth);
    lookahead_add(upcoming, s->in[ATTENTION_V].data, at[ATTENTION_V] + key * h->v_pitch, h->v_pitch,
                  keys, h->value_depth);
}

static void run_block(const step *s, worker_state *w, int64_t unit, int64_t block) {
    const attention_plan *p = s->params;
    int64_t row = block * p->block_rows, end = min_i64(row + p->block_rows, p->group * p->queries);
    int64_t head = row / p->queries, at[ARRAYS];
    locate(p, unit, head, at);
    look_ahead(s, &w->upcoming, unit, block);
    attention_head h = p->head;
    h.k = (const float *)s->in[ATTENTION_K].data + at[ATTENTION_K];
    h.v = (const float *)s->in[ATTENTION_V].data + at[ATTENTION_V];
    attention_row rows[ATTENTION_BLOCK_ROWS];
    int count = 0;
    for (int64_t first = head * p->queries; first < end; first += p->queries) {
        count += gather_rows(s, w, at, max_i64(row - first, 0), min_i64(end - first, p->queries),
                             rows + count);
        for (int array = 0; array < ARRAYS; array++) {
            at[array] += p->strides[array].head;
        }
    }
    attention_block(&h, rows, count, &w->space);
}

static void run_blocks(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    const attention_plan *p = s->params;
    worker_state *w = state_of(s, worker);
    if (!w->ready) {
        char *surveys = memset(w + 1, 0, p->surveys_bytes);
        w->space =
            attention_space_init(&p->head, p->block_rows, surveys + p->surveys_bytes, cpu()->isa);
        w->space.upcoming = &w->upcoming;
        w->ready = true;
    }
    for (int64_t i = begin; i < end; i++) {
        run_block(s, w, i / p->blocks, i % p->blocks);
    }
}

static status run(const step *s, const run_context *c) {
    const attention_plan *p = s->params;
    for (int worker = 0; worker < s->threads; worker++) {
        state_of(s, worker)->ready = false;
    }
    double floats = (double)p->head.keys * (double)(p->head.depth + p->head.value_depth + 16);
    double item_cost = floats * (1 + (double)p->block_rows / 8) + (double)p->block_rows * 128;
    pool_long_ranges(c->pool, p->units * p->blocks, (int64_t)fmin(item_cost, 1e9), run_blocks,
                     (void *)s);
    return SPRAT_OK;
}

const implementation cpu_attention = {.arrange = arrange, .prepare = prepare, .run = run};
