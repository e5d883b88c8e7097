#include "kernels/copy.h"

#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 65536,    /* about what one call of the kernel moves */
    TINY_BLOCK = 64,        /* too few items, or bytes, to repay a call */
    SHORT_AXIS = 8,         /* too short for an inner loop */
    TRANSPOSED_LINES = 256, /* that a transposition reads at a time, and keeps in the cache */
};

static void swap_axes(copy_plan *p, int a, int b) {
    int64_t *arrays[] = {p->shape, p->to, p->from};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) {
        int64_t kept = arrays[i][a];
        arrays[i][a] = arrays[i][b];
        arrays[i][b] = kept;
    }
}

static void merge_axes(copy_plan *p) {
    int last = 0;
    for (int axis = 1; axis < p->rank; axis++) {
        bool follows = p->to[last] == p->to[axis] * p->shape[axis] &&
                       p->from[last] == p->from[axis] * p->shape[axis];
        p->shape[axis] *= follows ? p->shape[last] : 1;
        last += follows ? 0 : 1;
        swap_axes(p, last, axis);
    }
    p->rank = last + 1;
}

static void move_axis_inwards(copy_plan *p, int axis, int place) {
    for (; axis < place; axis++) {
        swap_axes(p, axis, axis + 1);
    }
}

static void take_run_as_unit(copy_plan *p) {
    int last = p->rank - 1;
    int64_t unit = (int64_t)p->unit;
    if (p->to[last] == unit && p->from[last] == unit && p->shape[last] * unit <= BLOCK_BYTES) {
        p->unit *= (size_t)p->shape[last];
        p->rank--;
    }
}

/* Picks the axis that joins the innermost one in a block, and the size of the blocks. */
static void choose_block(copy_plan *p) {
    int last = p->rank - 1;
    int64_t unit = (int64_t)p->unit;
    int64_t items = max_i64(BLOCK_BYTES / unit, 1);
    int64_t columns = items;
    bool gathers = unit < CACHE_LINE && llabs(p->from[last]) > unit;
    for (int axis = 0; gathers && axis < last; axis++) {
        bool tiny = p->rank > 2 && p->shape[axis] * p->shape[last] < TINY_BLOCK;
        if (p->from[axis] == unit && !tiny) {
            move_axis_inwards(p, axis, last - 1);
            columns = p->shape[last - 1] < SHORT_AXIS ? items / SHORT_AXIS : TRANSPOSED_LINES;
            break;
        }
    }
    for (int axis = last - 2; axis >= 0 && p->shape[last - 1] * p->shape[last] * unit < TINY_BLOCK;
         axis--) {
        if (p->shape[axis] > 4 * p->shape[last - 1] && p->shape[axis] >= TINY_BLOCK) {
            move_axis_inwards(p, axis, last - 1);
        }
    }
    p->block[1] = min_i64(p->shape[last], columns);
    p->block[0] = max_i64(items / p->block[1], 1);
    p->block[0] -= p->block[0] > CACHE_LINE ? p->block[0] % CACHE_LINE : 0;
}

void copy_prepare(copy_plan *plan, size_t element_size, int rank, const int64_t *shape,
                  const int64_t *to_strides, const int64_t *from_strides) {
    int64_t unit = (int64_t)element_size;
    *plan = (copy_plan){.unit = element_size, .shape = {1}, .to = {unit}, .from = {unit}};
    /* The loops follow the destination's order in memory. */
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] != 1) {
            int i = plan->rank++;
            plan->shape[i] = shape[axis];
            plan->to[i] = to_strides[axis] * unit;
            plan->from[i] = from_strides[axis] * unit;
            for (; i > 0 && llabs(plan->to[i - 1]) < llabs(plan->to[i]); i--) {
                swap_axes(plan, i - 1, i);
            }
        }
    }
    merge_axes(plan);
    if (plan->shape[plan->rank - 1] > 0) {
        take_run_as_unit(plan);
    }
    while (plan->rank < 2) {
        plan->shape[plan->rank] = 1;
        plan->to[plan->rank] = plan->from[plan->rank] = 0;
        swap_axes(plan, 0, plan->rank++);
    }
    bool empty = false;
    for (int axis = 0; axis < plan->rank; axis++) {
        empty |= plan->shape[axis] == 0;
    }
    if (!empty) {
        choose_block(plan);
    }
}

typedef struct copy_job {
    const copy_plan *plan;
    char *to;
    const char *from;
    /* The plan's loops, with the last two counting blocks. */
    int64_t counts[SPRAT_MAX_RANK], to_steps[SPRAT_MAX_RANK], from_steps[SPRAT_MAX_RANK];
} copy_job;

/* The block that starts at `row` and `column` of the last two axes. */
static copy_block block_at(const copy_plan *p, int64_t row, int64_t column) {
    int rows = p->rank - 2;
    return (copy_block){.unit = p->unit,
                        .rows = min_i64(p->block[0], p->shape[rows] - row),
                        .columns = min_i64(p->block[1], p->shape[rows + 1] - column),
                        .to = {p->to[rows], p->to[rows + 1]},
                        .from = {p->from[rows], p->from[rows + 1]}};
}

static void copy_blocks(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const copy_job *job = context;
    const copy_plan *p = job->plan;
    const copy_kernels *kernels = KERNELS(copy_kernels);
    int last = p->rank - 1;
    int64_t index[SPRAT_MAX_RANK] = {0};
    int64_t to = 0;
    int64_t from = 0;
    for (int64_t axis = last, rest = begin; rest > 0; axis--) {
        index[axis] = rest % job->counts[axis];
        rest /= job->counts[axis];
        to += index[axis] * job->to_steps[axis];
        from += index[axis] * job->from_steps[axis];
    }
    for (int64_t item = begin; item < end; item++) {
        copy_block block = block_at(p, index[last - 1] * p->block[0], index[last] * p->block[1]);
        kernels->block(job->to + to, job->from + from, &block);
        for (int axis = last; axis >= 0; axis--) {
            bool wraps = ++index[axis] == job->counts[axis];
            int64_t steps = wraps ? 1 - job->counts[axis] : 1;
            to += steps * job->to_steps[axis];
            from += steps * job->from_steps[axis];
            if (!wraps) {
                break;
            }
            index[axis] = 0;
        }
    }
}

void copy_run(const copy_plan *plan, void *to, const void *from, thread_pool *pool) {
    if (plan->block[0] == 0) {
        return;
    }
    copy_block first = block_at(plan, 0, 0);
    if (plan->rank == 2 && first.rows == plan->shape[0] && first.columns == plan->shape[1]) {
        KERNELS(copy_kernels)->block(to, from, &first);
        return;
    }
    copy_job job = {.plan = plan, .to = to, .from = from};
    int64_t count = 1;
    for (int axis = 0; axis < plan->rank; axis++) {
        int64_t size = axis < plan->rank - 2 ? 1 : plan->block[axis + 2 - plan->rank];
        job.counts[axis] = ceil_div(plan->shape[axis], size);
        job.to_steps[axis] = plan->to[axis] * size;
        job.from_steps[axis] = plan->from[axis] * size;
        count *= job.counts[axis];
    }
    int64_t block_cost = first.rows * first.columns * (int64_t)plan->unit / 4 + 1;
    pool_ranges(pool, count, block_cost, copy_blocks, &job);
}

void copy_strided(size_t element_size, int rank, const int64_t *shape, void *to,
                  const int64_t *to_strides, const void *from, const int64_t *from_strides,
                  thread_pool *pool) {
    copy_plan plan;
    copy_prepare(&plan, element_size, rank, shape, to_strides, from_strides);
    copy_run(&plan, to, from, pool);
}
