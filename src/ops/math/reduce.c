/* A reduction is a few passes, each over one run of adjacent reduced axes. A long run is cut into
 * pieces of a fixed size, whose results the next pass reduces. That keeps long sums accurate, gives
 * threads their tasks, and makes the bits independent of how many threads there are. */
#include "ops/math/reduce.h"

#include <math.h>

#include "graph/evaluate.h"
#include "kernels/binary.h"
#include "kernels/cast.h"
#include "kernels/reduce.h"
#include "ops/math/along.h"
#include "ops/math/arithmetic.h"

/* ---- Shapes ---- */

static status mask_of_axes(const int64_t *axes, int count, int rank, uint32_t *mask) {
    *mask = 0;
    for (int i = 0; i < count; i++) {
        int axis;
        TRY(axis_resolve(axes[i], rank, &axis));
        *mask |= 1U << axis;
    }
    return SPRAT_OK;
}

bool reduced_axes(const reduce_attrs *attrs, const fact *x, const fact *axes, uint32_t *mask) {
    if (x->rank == RANK_UNKNOWN) {
        return false;
    }
    *mask = (1U << x->rank) - 1;
    int64_t listed[MAX_RANK];
    int count;
    if (!fact_is_present(axes) || (attrs->empty_means_all && dim_is(fact_count(axes), 0))) {
        return true;
    }
    return fact_integers(axes, listed, MAX_RANK, &count) &&
           mask_of_axes(listed, count, x->rank, mask) == SPRAT_OK;
}

static status check_axes(const fact *x, const fact *axes) {
    if (!fact_is_present(axes)) {
        return SPRAT_OK;
    }
    if (axes->type != SPRAT_I64 && axes->type != SPRAT_I32) {
        return fail(SPRAT_ERROR_MODEL, "the axes must be integers, but are %s",
                    dtype_label(axes->type).text);
    }
    if (dim_less(dim_of(MAX_RANK), fact_count(axes))) {
        return fail(SPRAT_ERROR_SHAPE, "there are more than %d axes", MAX_RANK);
    }
    int64_t listed[MAX_RANK];
    int count;
    uint32_t mask;
    bool known = x->rank != RANK_UNKNOWN && fact_integers(axes, listed, MAX_RANK, &count);
    return known ? mask_of_axes(listed, count, x->rank, &mask) : SPRAT_OK;
}

static binary_kind combiner(reduce_kind kind) {
    static const binary_kind combiners[] = {
        [REDUCE_SUM] = BINARY_ADD, [REDUCE_MEAN] = BINARY_ADD, [REDUCE_PRODUCT] = BINARY_MUL,
        [REDUCE_MIN] = BINARY_MIN, [REDUCE_MAX] = BINARY_MAX,
    };
    return combiners[kind];
}

/* Follows a list of sizes that is reduced to one number. */
static void reduce_items(inference *c, reduce_kind kind) {
    const fact *x = c->in[0];
    bool followed = x->items && dtype_carries_sizes(x->type) && kind != REDUCE_MEAN &&
                    fact_count(x).value > 0 && dim_is(fact_count(&c->out[0]), 1);
    dim *items = followed ? inference_items(c, 0) : NULL;
    for (int64_t i = 0; items && i < fact_count(x).value; i++) {
        dim item = i == 0 ? x->items[0] : binary_item(combiner(kind), x->type, *items, x->items[i]);
        *items = item_as(x->type, item);
    }
}

static status infer_reduce(inference *c) {
    const reduce_attrs *attrs = c->attrs;
    const fact *x = c->in[0];
    fact *out = &c->out[0];
    if (!dtype_is_number(x->type) && (x->type != SPRAT_BOOL || attrs->kind < REDUCE_MIN)) {
        return fail(SPRAT_ERROR_MODEL, "cannot reduce %s", dtype_label(x->type).text);
    }
    TRY(check_axes(x, c->in[1]));
    uint32_t mask;
    if (!reduced_axes(attrs, x, c->in[1], &mask)) {
        if (!attrs->keep_axes) {
            return fact_is_present(c->in[1]) ? SPRAT_OK : fact_set_rank(out, 0);
        }
        return x->rank == RANK_UNKNOWN ? SPRAT_OK : fact_set_rank(out, x->rank);
    }
    out->rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        bool reduced = mask >> axis & 1;
        if (!reduced || attrs->keep_axes) {
            out->shape[out->rank++] = reduced ? dim_of(1) : x->shape[axis];
        }
    }
    reduce_items(c, attrs->kind);
    return SPRAT_OK;
}

static int map_reduce_axis(const inference *c, int input, int axis, int output) {
    (void)output;
    uint32_t mask;
    if (input != 0 || !reduced_axes(c->attrs, c->in[0], c->in[1], &mask)) {
        return AXIS_NONE;
    }
    return axis_beside(axis, mask, ((const reduce_attrs *)c->attrs)->keep_axes);
}

/* ---- Planning ---- */

enum {
    ROW_PIECE = 4096,   /* elements of a row that one task reduces */
    COLUMN_PIECE = 256, /* likewise, rows of a matrix */
    COLUMN_TILE = 1024, /* and its columns */
    MAX_PASSES = 2 * MAX_RANK,
};

/* From [outer, length, inner] to [outer, pieces, inner]. */
typedef struct reduce_pass {
    axis_split from;
    int64_t piece, pieces;
    size_t offset; /* of its result in the scratch */
} reduce_pass;

/* The axes in memory order, with neighbours that are both reduced or both kept merged. */
typedef struct runs {
    int count;
    int64_t size[MAX_RANK];
    bool reduced[MAX_RANK];
} runs;

typedef struct reduction {
    runs input;
    int64_t reduced_count;
    int pass_count;
    reduce_pass passes[];
} reduction;

static uint32_t step_mask(const step *s) {
    fact x = fact_of_view(&s->in[0]), axes = fact_of_view(&s->in[1]);
    int64_t listed[MAX_RANK];
    if (fact_is_present(&axes)) { /* they may have any strides */
        view dense = view_dense(axes.type, axes.rank, s->in[1].shape, listed);
        view_copy(&dense, &s->in[1], NULL);
        axes.data = listed;
    }
    uint32_t mask = 0;
    reduced_axes(s->attrs, &x, &axes, &mask);
    return mask;
}

static void arrange_reduce(step *s) {
    arrange_like_input(s, step_mask(s));
}

static runs find_runs(const view *x, uint32_t mask) {
    runs r = {0};
    int order[MAX_RANK];
    view_order(x, order);
    for (int position = 0; position < x->rank; position++) {
        int64_t size = x->shape[order[position]];
        bool reduced = mask >> order[position] & 1;
        if (r.count > 0 && (size == 1 || r.reduced[r.count - 1] == reduced)) {
            r.size[r.count - 1] *= size;
        } else if (size != 1) {
            r.size[r.count] = size;
            r.reduced[r.count++] = reduced;
        }
    }
    return r;
}

/* Plans a pass over the longest run that is left, and shortens it. False if none is. */
static bool next_pass(runs *r, reduce_pass *p) {
    int longest = -1;
    for (int i = 0; i < r->count; i++) {
        if (r->reduced[i] && r->size[i] > (longest < 0 ? 1 : r->size[longest])) {
            longest = i;
        }
    }
    if (longest < 0) {
        return false;
    }
    p->from = (axis_split){.outer = 1, .length = r->size[longest], .inner = 1};
    for (int i = 0; i < r->count; i++) {
        p->from.outer *= i < longest ? r->size[i] : 1;
        p->from.inner *= i > longest ? r->size[i] : 1;
    }
    p->piece = min_i64(p->from.length, p->from.inner == 1 ? ROW_PIECE : COLUMN_PIECE);
    p->pieces = r->size[longest] = ceil_div(p->from.length, p->piece);
    return true;
}

/* A mean of integers must not wrap. */
static dtype summed_type(const step *s) {
    dtype type = s->in[0].type;
    bool is_mean = ((const reduce_attrs *)s->attrs)->kind == REDUCE_MEAN;
    return reduce_has_kernel(type) && !is_mean ? type : working_type(type);
}

static size_t reserve(step *s, int64_t count) {
    size_t offset = s->scratch_bytes;
    int64_t size = (int64_t)dtype_size(summed_type(s));
    s->scratch_bytes += (size_t)round_up(count * size, CACHE_LINE);
    return offset;
}

static status prepare_reduce(step *s, arena *plan) {
    const view *x = &s->in[0];
    int64_t count = view_count(x);
    if (count == 0) {
        return SPRAT_OK;
    }
    if (summed_type(s) != x->type) {
        reserve(s, count);
    }
    reduce_pass passes[MAX_PASSES];
    int pass_count = 0;
    for (runs r = find_runs(x, step_mask(s)); next_pass(&r, &passes[pass_count]); pass_count++) {
        reduce_pass *p = &passes[pass_count];
        p->offset = reserve(s, p->from.outer * p->pieces * p->from.inner);
    }
    reduction *planned = arena_alloc(plan, 1, sizeof *planned + pass_count * sizeof(reduce_pass));
    if (!planned) {
        return fail_memory();
    }
    planned->input = find_runs(x, step_mask(s));
    planned->reduced_count = count / view_count(&s->out[0]);
    for (; planned->pass_count < pass_count; planned->pass_count++) {
        planned->passes[planned->pass_count] = passes[planned->pass_count];
    }
    s->params = planned;
    return SPRAT_OK;
}

/* ---- Running ---- */

typedef struct pass_job {
    const reduce_pass *pass;
    reduce_kind kind;
    dtype type;
    void *to;
    const void *from;
} pass_job;

static void reduce_adjacent_rows(reduce_kind kind, void *to, matrix_span m) {
    const reduce_kernels *k = KERNELS(reduce_kernels);
    if (m.columns > SHORT_LINE || (m.type == SPRAT_F32 && (m.columns <= 4 || kind < REDUCE_MIN))) {
        k->rows(kind, to, &m);
        return;
    }
    for (int64_t r = 0; r < m.rows; r += COLUMN_STAGE) {
        column_stage room;
        matrix_span columns = rows_as_columns(&room, &m, r);
        k->columns(kind, element_at(m.type, to, r), &columns);
    }
}

static void reduce_tiles(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const pass_job *job = context;
    const reduce_pass *p = job->pass;
    const reduce_kernels *k = KERNELS(reduce_kernels);
    int64_t length = p->from.length, inner = p->from.inner, tiles = ceil_div(inner, COLUMN_TILE);
    if (inner == 1 && p->pieces == 1) {
        matrix_span rows = {.type = job->type,
                            .data = element_at(job->type, job->from, begin * length),
                            .rows = end - begin,
                            .columns = length};
        reduce_adjacent_rows(job->kind, element_at(job->type, job->to, begin), rows);
        return;
    }
    for (int64_t task = begin; task < end; task++) {
        int64_t column = task % tiles * COLUMN_TILE, line = task / tiles;
        int64_t row = line % p->pieces * p->piece, outer = line / p->pieces;
        int64_t count = min_i64(p->piece, length - row);
        matrix_span tile = {
            .type = job->type,
            .data = element_at(job->type, job->from, (outer * length + row) * inner + column),
            .rows = inner == 1 ? 1 : count,
            .columns = inner == 1 ? count : min_i64(COLUMN_TILE, inner - column),
            .pitch = inner};
        (inner == 1 ? k->rows : k->columns)(
            job->kind, element_at(job->type, job->to, line * inner + column), &tile);
    }
}

static void divide_by_count(dtype type, void *sums, int64_t count, int64_t divisor) {
    int64_t by;
    cast_row(type, &by, SPRAT_I64, &divisor, 1);
    binary_row(BINARY_DIV, type, sums, (operand){.data = sums}, (operand){&by, true}, count);
}

/* A rounded sum makes the mean of equal numbers miss them, and a norm that is spelled out would
 * magnify what is left. So a mean that is close to its first element is checked. */
typedef struct mean_check {
    runs input;
    int64_t strides[MAX_RANK];
    int last_kept; /* the innermost run that is not reduced, or -1 */
    bool wide;     /* f64, not f32 */
    void *means;
    const void *from;
} mean_check;

/* Walks the reduced runs from `run` on. */
static bool all_equal(const mean_check *m, int run, int64_t offset, double number) {
    while (run < m->input.count && !m->input.reduced[run]) {
        run++;
    }
    if (run == m->input.count) {
        return number_at(m->wide, m->from, offset) == number;
    }
    bool equal = true;
    for (int64_t i = 0; equal && i < m->input.size[run]; i++) {
        equal = all_equal(m, run + 1, offset + i * m->strides[run], number);
    }
    return equal;
}

static int64_t first_element_of(const mean_check *m, int64_t mean) {
    int64_t offset = 0;
    for (int run = m->last_kept; run >= 0; run--) {
        if (!m->input.reduced[run]) {
            offset += mean % m->input.size[run] * m->strides[run];
            mean /= m->input.size[run];
        }
    }
    return offset;
}

static void check_mean(const mean_check *m, int64_t index, int64_t offset) {
    double mean = number_at(m->wide, m->means, index), first = number_at(m->wide, m->from, offset);
    bool close = fabs(mean - first) <= fabs(mean) * MEAN_ERROR_BOUND; /* or infinite */
    if (!close || mean == first || !all_equal(m, 0, offset, first)) {
        return;
    }
    if (m->wide) {
        ((double *)m->means)[index] = first;
    } else {
        ((float *)m->means)[index] = (float)first;
    }
}

/* As the kernel for f32. */
static int64_t skip_settled_f64(const double *means, const double *firsts, int64_t pitch,
                                int64_t count) {
    int64_t i = 0;
    while (i < count && fabs(means[i] - firsts[i * pitch]) > fabs(means[i]) * MEAN_ERROR_BOUND) {
        i++;
    }
    return i;
}

static void check_means(void *context, int64_t begin, int64_t end, int worker) {
    enum { WIDEST_VECTOR = 16 };
    (void)worker;
    const mean_check *m = context;
    const reduce_kernels *k = KERNELS(reduce_kernels);
    int64_t width = m->last_kept < 0 ? 1 : m->input.size[m->last_kept];
    int64_t stride = m->last_kept < 0 ? 1 : m->strides[m->last_kept];
    for (int64_t i = begin; i < end;) {
        int64_t offset = first_element_of(m, i), count = min_i64(end - i, width - i % width);
        int64_t done = m->wide ? skip_settled_f64((const double *)m->means + i,
                                                  (const double *)m->from + offset, stride, count)
                               : k->skip_settled((const float *)m->means + i,
                                                 (const float *)m->from + offset, stride, count);
        for (count = min_i64(count, done + WIDEST_VECTOR); done < count; done++) {
            check_mean(m, i + done, offset + done * stride);
        }
        i += count;
    }
}

static void keep_constant_means(mean_check m, int64_t count, thread_pool *pool) {
    m.last_kept = -1;
    for (int64_t run = m.input.count - 1, stride = 1; run >= 0; stride *= m.input.size[run--]) {
        m.strides[run] = stride;
        m.last_kept = m.last_kept < 0 && !m.input.reduced[run] ? (int)run : m.last_kept;
    }
    pool_ranges(pool, count, 4, check_means, &m);
}

/* What reducing nothing gives. */
static void fill_neutral(reduce_kind kind, const view *out) {
    static const double numbers[] = {[REDUCE_SUM] = 0,
                                     [REDUCE_MEAN] = NAN,
                                     [REDUCE_PRODUCT] = 1,
                                     [REDUCE_MIN] = INFINITY,
                                     [REDUCE_MAX] = -INFINITY};
    uint64_t largest = UINT64_MAX >> (64 - dtype_bits(out->type) + dtype_is_signed(out->type));
    uint64_t lowest = dtype_is_signed(out->type) ? ~largest : 0;
    bool bounded = kind >= REDUCE_MIN && !dtype_is_float(out->type);
    for (int64_t i = 0; i < view_count(out); i++) {
        void *to = element_at(out->type, out->data, i);
        if (bounded) {
            cast_row(out->type, to, SPRAT_U64, kind == REDUCE_MIN ? &largest : &lowest, 1);
        } else {
            cast_row(out->type, to, SPRAT_F64, &numbers[kind], 1);
        }
    }
}

static status run_reduce(const step *s, const run_context *c) {
    const reduction *planned = s->params;
    const view *x = &s->in[0], *out = &s->out[0];
    reduce_kind kind = ((const reduce_attrs *)s->attrs)->kind;
    if (view_count(x) == 0) {
        fill_neutral(kind, out);
        return SPRAT_OK;
    }
    if (planned->pass_count == 0) {
        cast_row(out->type, out->data, x->type, x->data, view_count(x));
        return SPRAT_OK;
    }
    pass_job job = {.kind = kind, .type = summed_type(s), .to = x->data};
    bool widened = job.type != x->type;
    if (widened) {
        job.to = s->scratch;
        cast_row(job.type, job.to, x->type, x->data, view_count(x));
    }
    for (int i = 0; i < planned->pass_count; i++) {
        const reduce_pass *p = job.pass = &planned->passes[i];
        job.from = job.to;
        job.to =
            i + 1 < planned->pass_count || widened ? (char *)s->scratch + p->offset : out->data;
        int64_t tasks = p->from.outer * p->pieces * ceil_div(p->from.inner, COLUMN_TILE);
        int64_t task_cost = p->piece * min_i64(p->from.inner, COLUMN_TILE) + 16;
        pool_ranges(c->pool, tasks, task_cost, reduce_tiles, &job);
    }
    if (kind == REDUCE_MEAN) {
        divide_by_count(job.type, job.to, view_count(out), planned->reduced_count);
    }
    if (kind == REDUCE_MEAN && dtype_is_float(job.type)) {
        mean_check check = {.input = planned->input,
                            .wide = job.type == SPRAT_F64,
                            .means = job.to,
                            .from = widened ? s->scratch : x->data};
        keep_constant_means(check, view_count(out), c->pool);
    }
    if (widened) {
        cast_row(out->type, out->data, job.type, job.to, view_count(out));
    }
    return SPRAT_OK;
}

static const char *const reduce_names[] = {"sum", "mean", "product", "min", "max", NULL};

const op op_reduce = {
    .name = "reduce",
    .min_inputs = 1,
    .max_inputs = 2,
    .outputs = 1,
    .attrs_size = sizeof(reduce_attrs),
    .fields = (const field[]){ENUM_FIELD(reduce_attrs, kind, reduce_names),
                              FIELD(reduce_attrs, keep_axes),
                              FIELD(reduce_attrs, empty_means_all),
                              {0}},
    .value_inputs = 1U << 1,
    .infer = infer_reduce,
    .arrange = arrange_reduce,
    .prepare = prepare_reduce,
    .run = run_reduce,
    .map_axis = map_reduce_axis,
};

value *emit_reduce(builder *b, reduce_kind kind, value *x, value *axes, bool keep_axes) {
    return emit(b, &op_reduce, &(reduce_attrs){.kind = kind, .keep_axes = keep_axes},
                INPUTS(x, axes));
}
