#include "ops/nn/attention.h"

#include <math.h>
#include <string.h>

/* ---- Shapes ---- */

/* How many of an input's last axes are not leading ones. */
static int own_axes(int input) {
    return input <= ATTENTION_MASK ? 2 : input == ATTENTION_WANTED ? 1 : 0;
}

static status check_inputs(const inference *c) {
    static const dtype types[ATTENTION_INPUTS] = {SPRAT_F32, SPRAT_F32, SPRAT_F32, SPRAT_F32,
                                                  SPRAT_I64, SPRAT_I64, SPRAT_F32, SPRAT_BOOL};
    const attention_attrs *attrs = c->attrs;
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        dtype type = c->in[i]->type;
        if (type != SPRAT_NONE && type != types[i] &&
            !(i == ATTENTION_MASK && type == SPRAT_BOOL)) {
            return fail(SPRAT_ERROR_MODEL, "input %d must be %s", i, dtype_label(types[i]).text);
        }
        if (i <= ATTENTION_V && c->in[i]->rank != RANK_UNKNOWN && c->in[i]->rank < 2) {
            return fail(SPRAT_ERROR_SHAPE, "queries, keys and values need two axes or more");
        }
    }
    if (attrs->left_window < WINDOW_OPEN || attrs->right_window < WINDOW_OPEN) {
        return fail(SPRAT_ERROR_MODEL, "a window must be -1, or 0 or more");
    }
    const fact *q = c->in[ATTENTION_Q], *k = c->in[ATTENTION_K], *v = c->in[ATTENTION_V];
    if (dim_differ(fact_dim(q, -1), fact_dim(k, -1))) {
        return fail(SPRAT_ERROR_SHAPE, "queries and keys must have one size on their last axis");
    }
    if (dim_differ(fact_dim(k, -2), fact_dim(v, -2))) {
        return fail(SPRAT_ERROR_SHAPE, "there must be as many values as keys");
    }
    dim mask_keys =
        fact_is_present(c->in[ATTENTION_MASK]) ? fact_dim(c->in[ATTENTION_MASK], -1) : dim_of(1);
    if (dim_differ(mask_keys, dim_of(1)) && dim_differ(mask_keys, fact_dim(k, -2))) {
        return fail(SPRAT_ERROR_SHAPE,
                    "the mask's last axis must have size 1, or one for each key");
    }
    return SPRAT_OK;
}

/* The shape with which an input broadcasts against [..., queries]. */
static fact rows_of(const inference *c, int input) {
    fact rows = *c->in[input];
    rows.rank = (int)max_i64(rows.rank - own_axes(input) + 1, 0);
    if (own_axes(input) == 0 || input == ATTENTION_K || input == ATTENTION_V) {
        rows.shape[rows.rank - 1] = dim_of(1);
    }
    return rows;
}

/* Lets the heads of `shared`, which K and V have, stand for the multiple of them that Q has. */
static status widen_heads(fact *shared, const fact *q) {
    if (shared->rank < 2 || q->rank < 3) {
        return SPRAT_OK;
    }
    dim *heads = &shared->shape[shared->rank - 2], wanted = fact_dim(q, -3);
    if (dim_is_fixed(*heads) && dim_is_fixed(wanted) && wanted.value != 1 &&
        wanted.value != heads->value && (heads->value == 0 || wanted.value % heads->value != 0)) {
        return fail(SPRAT_ERROR_SHAPE, "%s query heads cannot share %s key heads evenly",
                    dim_label(wanted).text, dim_label(*heads).text);
    }
    if (dim_equal(*heads, wanted) || dim_differ(wanted, dim_of(1))) {
        *heads = wanted;
    } else if (!dim_is(wanted, 1) && !dim_is(*heads, 1)) {
        *heads = dim_max(*heads, wanted);
    }
    return SPRAT_OK;
}

static status infer(inference *c) {
    TRY(check_inputs(c));
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        if (fact_is_present(c->in[i]) && c->in[i]->rank == RANK_UNKNOWN) {
            return SPRAT_OK;
        }
        if (fact_is_present(c->in[i]) && c->in[i]->rank - own_axes(i) + 2 > MAX_RANK) {
            return fail(SPRAT_ERROR_UNSUPPORTED, "the result would have over %d axes", MAX_RANK);
        }
    }
    fact rows = rows_of(c, ATTENTION_K), values = rows_of(c, ATTENTION_V);
    TRY(fact_broadcast(&rows, &values));
    TRY(widen_heads(&rows, c->in[ATTENTION_Q]));
    for (int i = 0; i < ATTENTION_INPUTS; i++) {
        if (i != ATTENTION_K && i != ATTENTION_V && fact_is_present(c->in[i])) {
            fact other = rows_of(c, i);
            TRY(fact_broadcast(&rows, &other));
        }
    }
    fact_copy_shape(c->out, &rows);
    c->out->shape[c->out->rank++] = fact_dim(c->in[ATTENTION_V], -1);
    return SPRAT_OK;
}

static void count_cost(const inference *c, cost *total) {
    dim rows =
        c->out->rank == RANK_UNKNOWN ? dim_unknown() : fact_span(c->out, 0, c->out->rank - 1);
    dim depths = dim_add(fact_dim(c->in[ATTENTION_K], -1), fact_dim(c->in[ATTENTION_V], -1));
    total->multiply_adds = dim_mul(dim_mul(rows, fact_dim(c->in[ATTENTION_K], -2)), depths);
}

static int map_axis(const inference *c, int input, int axis, int output) {
    const attention_attrs *attrs = c->attrs;
    const fact *in = c->in[input], *out = &c->out[output];
    int from_end = axis - in->rank + own_axes(input) - 2; /* as the result has its axes */
    bool shared = input == ATTENTION_K || input == ATTENTION_V;
    bool windowed = attrs->left_window != WINDOW_OPEN || attrs->right_window != WINDOW_OPEN;
    if (from_end == -1 ? input != ATTENTION_V : from_end == -2 && (shared || windowed)) {
        return AXIS_NONE;
    }
    for (int i = ATTENTION_K; i <= ATTENTION_V && from_end == -3; i++) {
        dim heads = c->in[i]->rank < 3 ? dim_of(1) : fact_dim(c->in[i], -3);
        if (!dim_is(heads, 1) && !dim_equal(heads, fact_dim(out, -3))) {
            return AXIS_NONE;
        }
    }
    bool repeats = dim_is(in->shape[axis], 1) && !dim_is(fact_dim(out, from_end), 1);
    return repeats ? AXIS_NONE : out->rank + from_end;
}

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
typedef struct survey {
    attention_span asked, found;
} survey;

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
    /* Heads go inside queries, where the reshape that joins them wants them. */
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
    int own = array == OUTPUT ? 2 : own_axes(array), leading = v->rank - own;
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
    p->blocks = ceil_div(p->group * p->queries, p->block_rows);
    bool each_row_differs = p->strides[ATTENTION_MASK].head && p->strides[ATTENTION_MASK].query;
    if (s->in[ATTENTION_MASK].type != SPRAT_NONE && !each_row_differs) {
        p->surveys_bytes = (size_t)round_up(p->queries * (int64_t)sizeof(survey), CACHE_LINE);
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
    attention_span span = {0, p->head.keys};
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

static bool answers(const survey *known, const attention_span *asked) {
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
    survey *known = (survey *)(w + 1) + (p->strides[ATTENTION_MASK].query ? query : 0);
    if (!answers(known, &asked)) {
        *known = (survey){asked, asked};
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
 * values. A head's rows lie too far apart for the CPU to foresee them. */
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

static const char *const empty_rows_names[] = {"nan", "zero", "zero_also_for_nan", NULL};

const op op_attention = {
    .name = "attention",
    .flags = OP_FLUSHES_DENORMALS,
    .min_inputs = 3,
    .max_inputs = ATTENTION_INPUTS,
    .outputs = 1,
    .attrs_size = sizeof(attention_attrs),
    .fields = (const field[]){FIELD(attention_attrs, scale),
                              FIELD(attention_attrs, scale_by_depth),
                              FIELD(attention_attrs, softcap),
                              FIELD(attention_attrs, left_window),
                              FIELD(attention_attrs, right_window),
                              ENUM_FIELD(attention_attrs, empty_rows, empty_rows_names),
                              {0}},
    .infer = infer,
    .arrange = arrange,
    .prepare = prepare,
    .run = run,
    .cost = count_cost,
    .map_axis = map_axis,
};
