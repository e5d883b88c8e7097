#include "ops/math/broadcast.h"

#include <string.h>

#include "kernels/copy.h"

enum {
    LONG_ROW = 256,         /* from this length a row is worth a call of its own */
    SMALL_TRANSPOSE = 1024, /* up to this size a transposed input is read where it lies */
};

typedef struct source {
    int64_t steps[MAX_RANK]; /* in bytes, along each axis of the grid of blocks */
    bool repeats;
    copy_plan
        *copies; /* for a whole block and for a last, short one; NULL if it is read in place */
    size_t copy_offset;
} source;

/* The blocks form a grid. Its last axis cuts an axis of the output into pieces, and each block also
 * holds all the axes inside that one. */
struct broadcast_loop {
    int rank, input_count;
    int64_t grid[MAX_RANK], block_count;
    int64_t whole_count, last_count; /* elements of a block, and of the last along that axis */
    int64_t block_cost, spare_pitch;
    size_t element_size;
    size_t worker_bytes; /* the scratch of one worker: the spare rows, then the copies */
    source sources[];
};

/* ---- Planning ---- */

/* The output's axes in memory order, with neighbours merged where every input allows it. */
typedef struct nest {
    int rank;
    int64_t shape[MAX_RANK], strides[BLOCK_INPUTS][MAX_RANK];
} nest;

static void collapse(const view *inputs, int input_count, const view *output, nest *n) {
    int order[MAX_RANK];
    int64_t strides[BLOCK_INPUTS][MAX_RANK];
    view_order(output, order);
    for (int i = 0; i < input_count; i++) {
        view_broadcast_strides(&inputs[i], output->rank, output->shape, strides[i]);
        n->strides[i][0] = 1;
    }
    n->rank = 0;
    n->shape[0] = 1;
    for (int position = 0; position < output->rank; position++) {
        int axis = order[position];
        int64_t size = output->shape[axis];
        if (size == 1) {
            continue;
        }
        bool merges = n->rank > 0;
        for (int i = 0; merges && i < input_count; i++) {
            merges = n->strides[i][n->rank - 1] == strides[i][axis] * size;
        }
        int at = merges ? n->rank - 1 : n->rank++;
        n->shape[at] = merges ? n->shape[at] * size : size;
        for (int i = 0; i < input_count; i++) {
            n->strides[i][at] = strides[i][axis];
        }
    }
    n->rank += n->rank == 0;
}

/* A block's shape: `piece` positions of axis `cut`, and `inner` elements for each. */
typedef struct tiling {
    int cut;
    int64_t piece, inner;
} tiling;

static tiling choose_tiling(const nest *n, size_t widest) {
    int64_t most = BLOCK_BYTES / (int64_t)widest;
    tiling t = {.cut = n->rank - 1, .inner = 1};
    bool long_rows = n->shape[t.cut] >= LONG_ROW;
    while (!long_rows && t.cut > 0 && t.inner * n->shape[t.cut] * 2 <= most) {
        t.inner *= n->shape[t.cut--];
    }
    t.piece = most / t.inner;
    if (t.piece > CACHE_LINE) { /* keeps blocks aligned */
        t.piece -= t.piece % CACHE_LINE;
    }
    t.piece = min_i64(t.piece, n->shape[t.cut]);
    return t;
}

static status plan_source(broadcast_loop *loop, const nest *n, tiling t, int input, size_t size,
                          bool takes_repeats, arena *plan) {
    source *s = &loop->sources[input];
    const int64_t *strides = n->strides[input];
    for (int axis = 0; axis <= t.cut; axis++) {
        s->steps[axis] = strides[axis] * (int64_t)size * (axis == t.cut ? t.piece : 1);
    }

    int64_t shape[MAX_RANK], dense[MAX_RANK], count = 1;
    bool is_row = true, is_scalar = true;
    for (int axis = n->rank - 1; axis >= t.cut; axis--) {
        shape[axis] = axis == t.cut ? t.piece : n->shape[axis];
        dense[axis] = count;
        is_row &= strides[axis] == count;
        is_scalar &= strides[axis] == 0;
        count *= shape[axis];
    }
    s->repeats = is_scalar && takes_repeats;
    if (is_row || s->repeats) {
        return SPRAT_OK;
    }

    s->copies = arena_new(plan, copy_plan, 2);
    if (!s->copies) {
        return fail_memory();
    }
    for (int last = 0; last < 2; last++) {
        shape[t.cut] = last ? loop->last_count / t.inner : t.piece;
        copy_prepare(&s->copies[last], size, n->rank - t.cut, shape + t.cut, dense + t.cut,
                     strides + t.cut);
    }
    s->copy_offset = loop->worker_bytes;
    loop->worker_bytes += (size_t)round_up(count * (int64_t)size, CACHE_LINE);
    return SPRAT_OK;
}

static size_t widest_element(const view *inputs, int input_count, const view *output,
                             size_t widest) {
    for (int i = 0; i <= input_count; i++) {
        size_t size = dtype_size(i < input_count ? inputs[i].type : output->type);
        widest = size > widest ? size : widest;
    }
    return widest;
}

status loop_prepare(const view *inputs, int input_count, const view *output, loop_options options,
                    int threads, arena *plan, const broadcast_loop **result,
                    size_t *scratch_bytes) {
    broadcast_loop *loop = arena_alloc(plan, 1, sizeof *loop + input_count * sizeof(source));
    if (!loop) {
        return fail_memory();
    }
    nest n;
    collapse(inputs, input_count, output, &n);
    tiling t = choose_tiling(&n, widest_element(inputs, input_count, output, options.spare_size));

    loop->rank = t.cut + 1;
    loop->input_count = input_count;
    loop->block_count = 1;
    for (int axis = 0; axis <= t.cut; axis++) {
        loop->grid[axis] = axis == t.cut ? ceil_div(n.shape[axis], t.piece) : n.shape[axis];
        loop->block_count *= loop->grid[axis];
    }
    loop->whole_count = t.piece * t.inner;
    loop->last_count = (n.shape[t.cut] - (loop->grid[t.cut] - 1) * t.piece) * t.inner;
    loop->block_cost = loop->whole_count * (input_count + 1 + options.weight);
    loop->element_size = dtype_size(output->type);
    loop->spare_pitch = round_up(loop->whole_count * (int64_t)options.spare_size, CACHE_LINE);
    loop->worker_bytes = (size_t)(options.spare_rows * loop->spare_pitch);
    for (int i = 0; i < input_count; i++) {
        TRY(plan_source(loop, &n, t, i, dtype_size(inputs[i].type), options.takes_repeats, plan));
    }
    *scratch_bytes += loop->worker_bytes * (size_t)(loop->block_count == 1 ? 1 : threads);
    *result = loop;
    return SPRAT_OK;
}

/* ---- Running ---- */

typedef struct loop_job {
    const broadcast_loop *loop;
    const void *const *inputs;
    char *output, *scratch;
    block_fn *fn;
    const void *context;
    atomic_bool failed;
} loop_job;

/* A place in the grid, and where each input has it. */
typedef struct grid_position {
    int64_t index[MAX_RANK];
    const char *at[BLOCK_INPUTS];
} grid_position;

static void seek(const loop_job *job, int64_t block_index, grid_position *p) {
    const broadcast_loop *loop = job->loop;
    memcpy((void *)p->at, (const void *)job->inputs, loop->input_count * sizeof *p->at);
    for (int axis = loop->rank - 1; axis >= 0; axis--) {
        p->index[axis] = block_index % loop->grid[axis];
        block_index /= loop->grid[axis];
        for (int i = 0; i < loop->input_count; i++) {
            p->at[i] += p->index[axis] * loop->sources[i].steps[axis];
        }
    }
}

static void advance(const broadcast_loop *loop, grid_position *p) {
    for (int axis = loop->rank - 1; axis >= 0; axis--) {
        bool wraps = p->index[axis] + 1 == loop->grid[axis];
        int64_t move = wraps ? -p->index[axis] : 1;
        p->index[axis] += move;
        for (int i = 0; i < loop->input_count; i++) {
            p->at[i] += move * loop->sources[i].steps[axis];
        }
        if (!wraps) {
            return;
        }
    }
}

static void run_blocks(void *context, int64_t begin, int64_t end, int worker) {
    loop_job *job = context;
    const broadcast_loop *loop = job->loop;
    char *scratch = loop->worker_bytes ? job->scratch + worker * loop->worker_bytes : NULL;
    int cut = loop->rank - 1;
    grid_position p;
    seek(job, begin, &p);

    int64_t line = (loop->grid[cut] - 1) * loop->whole_count + loop->last_count;
    int64_t first = begin / loop->grid[cut] * line + p.index[cut] * loop->whole_count;
    block b;
    b.to = job->output + first * loop->element_size;
    b.spare = scratch;
    b.spare_pitch = loop->spare_pitch;
    const char *copied[BLOCK_INPUTS] = {0}; /* where the whole block in each copy came from */
    for (int64_t index = begin; index < end; index++, advance(loop, &p)) {
        bool last = p.index[cut] + 1 == loop->grid[cut];
        b.count = last ? loop->last_count : loop->whole_count;
        for (int i = 0; i < loop->input_count; i++) {
            const source *s = &loop->sources[i];
            b.from[i] = (operand){s->copies ? scratch + s->copy_offset : p.at[i], s->repeats};
            if (s->copies && copied[i] != p.at[i]) {
                copy_run(&s->copies[last], scratch + s->copy_offset, p.at[i], NULL);
                copied[i] = b.count == loop->whole_count ? p.at[i] : NULL;
            }
        }
        if (!job->fn(job->context, &b)) {
            atomic_store_explicit(&job->failed, true, memory_order_relaxed);
            return;
        }
        b.to = (char *)b.to + b.count * loop->element_size;
    }
}

/* Most small tensors are one block that needs no copy. */
static bool run_directly(const broadcast_loop *loop, const void *const *inputs, void *output,
                         block_fn *fn, const void *context) {
    block b;
    b.to = output;
    b.count = loop->whole_count;
    for (int i = 0; i < loop->input_count; i++) {
        b.from[i] = (operand){inputs[i], loop->sources[i].repeats};
    }
    return fn(context, &b);
}

bool loop_run(const broadcast_loop *loop, const void *const *inputs, void *output, void *scratch,
              thread_pool *pool, block_fn *fn, const void *context) {
    if (loop->block_count == 1 && loop->worker_bytes == 0) {
        return run_directly(loop, inputs, output, fn, context);
    }
    loop_job job = {.loop = loop,
                    .inputs = inputs,
                    .output = output,
                    .scratch = scratch,
                    .fn = fn,
                    .context = context,
                    .failed = false};
    if (loop->block_count == 1) {
        run_blocks(&job, 0, 1, 0);
    } else {
        pool_ranges(pool, loop->block_count, loop->block_cost, run_blocks, &job);
    }
    return !atomic_load_explicit(&job.failed, memory_order_relaxed);
}

/* ---- Operators ---- */

status infer_broadcast(inference *c) {
    fact_copy_shape(&c->out[0], c->in[0]);
    for (int i = 1; i < c->input_count; i++) {
        TRY(fact_broadcast(&c->out[0], c->in[i]));
    }
    return SPRAT_OK;
}

dim broadcast_item(const inference *c, int input, int64_t index) {
    const fact *in = c->in[input], *out = &c->out[0];
    if (!fact_is_fixed(in)) {
        return dim_unknown();
    }
    int64_t offset = 0, stride = 1;
    for (int back = 1; back <= in->rank; back++) {
        int64_t size = in->shape[in->rank - back].value;
        offset += index % size * stride;
        stride *= size;
        index /= out->shape[out->rank - back].value;
    }
    return fact_item(in, offset);
}

static int64_t distinct_elements(const view *v) {
    int64_t count = 1;
    for (int axis = 0; axis < v->rank; axis++) {
        count *= v->strides[axis] == 0 ? 1 : v->shape[axis];
    }
    return count;
}

static const view *largest_input(const step *s) {
    const view *largest = NULL;
    int64_t best = -1;
    for (int i = 0; i < s->input_count; i++) {
        int64_t rating = 2 * distinct_elements(&s->in[i]) + !s->in[i].constant;
        if (rating > best) {
            best = rating;
            largest = &s->in[i];
        }
    }
    return largest;
}

/* Has the planner transpose a large input whose rows run across those of the output. */
static void align_input(view *in, const view *out, const int *order) {
    int missing = out->rank - in->rank, rank = 0, innermost = -1, own_order[MAX_RANK];
    bool has_rows = false;
    for (int position = 0; position < out->rank; position++) {
        int axis = order[position] - missing;
        if (axis >= 0) {
            own_order[rank++] = axis;
            innermost = in->shape[axis] > 1 ? axis : innermost;
            has_rows |= in->shape[axis] > 1 && in->strides[axis] == 1;
        }
    }
    int64_t count = view_count(in);
    if (has_rows && in->strides[innermost] != 1 && count > SMALL_TRANSPOSE &&
        distinct_elements(in) == count) {
        view_set_order(in, own_order);
    }
}

void arrange_broadcast(step *s) {
    view *out = &s->out[0];
    const view *largest = largest_input(s);
    int order[MAX_RANK], missing = out->rank - largest->rank;
    view_order(largest, order + missing);
    for (int position = 0; position < out->rank; position++) {
        order[position] = position < missing ? position : order[position] + missing;
    }
    view_set_order(out, order);
    for (int i = 0; i < s->input_count; i++) {
        align_input(&s->in[i], out, order);
    }
}

status prepare_broadcast(step *s, arena *plan, loop_options options) {
    const broadcast_loop *loop;
    TRY(loop_prepare(s->in, s->input_count, &s->out[0], options, s->threads, plan, &loop,
                     &s->scratch_bytes));
    s->params = (void *)loop;
    return SPRAT_OK;
}

bool run_broadcast(const step *s, const run_context *c, block_fn *fn) {
    const void *inputs[BLOCK_INPUTS];
    for (int i = 0; i < s->input_count; i++) {
        inputs[i] = s->in[i].data;
    }
    return loop_run(s->params, inputs, s->out[0].data, s->scratch, c->pool, fn, s);
}
