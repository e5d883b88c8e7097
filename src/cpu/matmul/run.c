/* Runs a planned batch of matrix products. */
#include <string.h>

#include "cpu/matmul/narrow.h"
#include "kernels/binary.h"

typedef struct matmul_job {
    const matmul_plan *plan;
    const step *step;
    const view *left, *right;
    gemm *first; /* the first product of the batch */
    gemm_split split;
    int64_t *previous; /* each worker's last task */
} matmul_job;

/* ---- Plain loops ---- */

/* Some rows of one product. */
typedef struct plain_rows {
    char *out;
    const char *a, *b;
    int64_t rows;
} plain_rows;

/* Integers wrap, so their sign does not matter. */
static void multiply_by_dots(const matmul_plan *p, dtype type, plain_rows m) {
    const matrix_strides left = p->strides[LEFT], right = p->strides[RIGHT];
    const int64_t depth = p->depth, columns = p->columns, pitch = p->strides[RESULT].row;
#define DOTS(element, wide)                                             \
    for (int64_t r = 0; r < m.rows; r++) {                              \
        for (int64_t c = 0; c < columns; c++) {                         \
            const element *a = (const element *)m.a + r * left.row;     \
            const element *b = (const element *)m.b + c * right.column; \
            wide sum = 0;                                               \
            for (int64_t k = 0; k < depth; k++) {                       \
                sum += (wide)a[k * left.column] * b[k * right.row];     \
            }                                                           \
            ((element *)m.out)[r * pitch + c] = (element)sum;           \
        }                                                               \
    }
    if (type == SPRAT_F32) {
        DOTS(float, float)
    } else if (type == SPRAT_F64) {
        DOTS(double, double)
    } else if (dtype_size(type) == 8) {
        DOTS(uint64_t, uint64_t)
    } else if (dtype_size(type) == 4) {
        DOTS(uint32_t, uint32_t)
    } else if (dtype_size(type) == 2) {
        DOTS(uint16_t, uint32_t)
    } else {
        DOTS(uint8_t, uint32_t)
    }
#undef DOTS
}

/* Adds up the rows of B, each times an element of A. */
static void multiply_by_rows(const matmul_plan *p, dtype type, plain_rows m) {
    const matrix_strides *left = &p->strides[LEFT];
    int64_t size = number_size(type);
    for (int64_t r = 0; r < m.rows; r++) {
        char *out =
            memset(m.out + r * p->strides[RESULT].row * size, 0, (size_t)(p->columns * size));
        for (int64_t k = 0; k < p->depth; k++) {
            operand from[] = {{m.a + (r * left->row + k * left->column) * size, true},
                              {.data = m.b + k * p->strides[RIGHT].row * size},
                              {.data = out}};
            KERNELS(binary_kernels)->multiply_add(type, out, from, p->columns);
        }
    }
}

static void run_loops(void *context, int64_t begin, int64_t end, int worker) {
    enum { LONG_ROW = 16 };
    (void)worker;
    const matmul_job *j = context;
    const matmul_plan *p = j->plan;
    dtype type = j->left->type;
    int64_t size = number_size(type), at[ARRAYS];
    bool has_rows = size >= 4 && p->columns >= LONG_ROW && p->strides[RIGHT].column == 1;
    for (plain_rows m; begin < end; begin += m.rows) {
        int64_t row = begin % p->rows;
        matmul_offsets(p, begin / p->rows, at);
        m = (plain_rows){
            .out = (char *)j->step->out->data + (at[RESULT] + row * p->strides[RESULT].row) * size,
            .a = (const char *)j->left->data + (at[LEFT] + row * p->strides[LEFT].row) * size,
            .b = (const char *)j->right->data + at[RIGHT] * size,
            .rows = min_i64(p->rows - row, end - begin)};
        (has_rows ? multiply_by_rows : multiply_by_dots)(p, type, m);
    }
}

/* ---- Tiles ---- */

static size_t float_size(const matmul_job *j) {
    return j->left->type == SPRAT_F64 ? sizeof(double) : sizeof(float);
}

/* Moves a product on to the matrices at those offsets. */
static void advance(const matmul_job *j, gemm *g, const int64_t at[ARRAYS], int64_t column) {
    g->a.data = (const char *)g->a.data + at[LEFT] * (int64_t)dtype_size(j->left->type);
    g->out = (char *)g->out + (at[RESULT] + column) * (int64_t)dtype_size(j->step->out->type);
    g->epilogue = gemm_epilogue_at(&g->epilogue, float_size(j), 0, column);
    if (g->epilogue.residual) {
        g->epilogue.residual =
            (const char *)g->epilogue.residual + at[RESIDUAL] * (int64_t)float_size(j);
    }
    g->zeros.b = g->zeros.b ? g->zeros.b + column : NULL;
}

static void multiply_variable(const matmul_job *j, const int64_t at[ARRAYS], int64_t task,
                              char *scratch) {
    const matmul_plan *p = j->plan;
    gemm_weights weights = matmul_weights(p, j->step, at[RIGHT]);
    gemm_part part = gemm_part_of(j->first, j->split, task);
    gemm_request chunk = p->request;
    for (int64_t column = part.column_begin; column < part.column_end; column += p->chunk_columns) {
        int64_t columns = min_i64(p->chunk_columns, part.column_end - column);
        gemm g = *j->first;
        advance(j, &g, at, column);
        chunk.weights = gemm_weights_part(&weights, column, columns);
        g.b = columns == p->columns ? p->b : gemm_b_choose(&chunk, NULL);
        g.b.data = scratch;
        gemm_b_pack(&g.b, &chunk.weights);
        gemm_block(&g, part.row_begin, part.row_end, 0, columns, scratch + p->pack_bytes);
    }
}

static void run_tiles(void *context, int64_t task, int worker) {
    const matmul_job *j = context;
    const matmul_plan *p = j->plan;
    int64_t parts = gemm_task_count(j->split), index = task / parts, at[ARRAYS];
    char *scratch = (char *)j->step->scratch + p->zeros_bytes + p->list_bytes +
                    (size_t)worker * p->worker_bytes;
    matmul_offsets(p, index, at);
    if (p->method == METHOD_VARIABLE) {
        multiply_variable(j, at, task % parts, scratch);
        return;
    }
    gemm later;
    if (index > 0) {
        later = *j->first;
        advance(j, &later, at, 0);
        later.b = p->packed ? p->packed[at[PACKED]] : p->b;
        later.b.data =
            p->packed ? later.b.data : (void *)matmul_weights(p, j->step, at[RIGHT]).data;
    }
    gemm_task(index > 0 ? &later : j->first, j->split, task % parts, scratch,
              j->previous[worker] - index * parts);
    if (parts > 1) {
        j->previous[worker] = task;
    }
}

static void run_whole_products(void *context, int64_t begin, int64_t end, int worker) {
    for (int64_t i = begin; i < end; i++) {
        run_tiles(context, i, worker);
    }
}

/* Lists the rows of the row-major result whose flag is `sought`, or clears them if `list` is NULL.
 */
static int64_t visit_rows(const step *s, const view *wanted, bool sought, int64_t *list) {
    const view *out = s->out;
    int64_t strides[MAX_RANK], index[MAX_RANK] = {0}, offset = 0, count = 0;
    int64_t rows = view_span(out, 0, out->rank - 1);
    size_t row_bytes = (size_t)out->shape[out->rank - 1] * dtype_size(out->type);
    view_broadcast_strides(wanted, out->rank - 1, out->shape, strides);
    for (int64_t row = 0; row < rows; row++) {
        if ((((const uint8_t *)wanted->data)[offset] != 0) == sought) {
            if (list) {
                list[count++] = row;
            } else {
                memset((char *)out->data + (size_t)row * row_bytes, 0, row_bytes);
            }
        }
        for (int axis = out->rank - 2; axis >= 0; axis--) {
            offset += strides[axis];
            if (++index[axis] < out->shape[axis]) {
                break;
            }
            offset -= strides[axis] * index[axis];
            index[axis] = 0;
        }
    }
    return count;
}

static int64_t capped_cost(double floats) {
    return floats < 1e9 ? (int64_t)floats + 1 : 1000000000;
}

static void bind_first(matmul_job *j) {
    const matmul_plan *p = j->plan;
    const step *s = j->step;
    gemm *g = j->first;
    g->a.data = j->left->data;
    g->out = s->out->data;
    g->rotation.factors = fused_data(s, &p->fused, FUSED_FACTORS);
    fused_bind_epilogue(s, &p->fused, &g->epilogue);
    if (p->packed) {
        g->upcoming = s->next_weights.data;
        g->upcoming_bytes = s->next_weights.bytes;
    } else {
        g->b.data = j->right->data;
    }
    if (p->zeros_bytes) {
        g->zeros = fused_zero_points(s, &p->fused, p->columns, s->scratch);
    }
    if (p->list_bytes) {
        int64_t *list = (int64_t *)((char *)s->scratch + p->zeros_bytes);
        g->rows = visit_rows(s, fused_view(s, &p->fused, FUSED_WANTED), true, list);
        g->chosen_rows = g->rows < p->rows ? list : NULL;
        j->split = gemm_choose_split(&p->b, g->rows, s->threads);
    }
}

static void multiply_tiles(matmul_job *j, thread_pool *pool, double weights) {
    const matmul_plan *p = j->plan;
    bind_first(j);
    int64_t parts = gemm_task_count(j->split);
    for (int worker = 0; worker < j->step->threads; worker++) {
        j->previous[worker] = -1;
    }
    if (parts == 1) {
        int64_t item_cost = capped_cost(weights * (1 + (double)p->rows / 8));
        pool_long_ranges(pool, p->batch_count, item_cost, run_whole_products, j);
    } else {
        pool_run(pool, p->batch_count * parts, run_tiles, j);
    }
}

status matmul_run(const step *s, const run_context *c) {
    matmul_plan *p = s->params;
    int64_t previous[POOL_MAX_THREADS];
    matmul_job j = {.plan = p,
                    .step = s,
                    .left = &s->in[p->swapped],
                    .right = &s->in[!p->swapped],
                    .first = &p->first,
                    .split = p->split,
                    .previous = previous};
    double weights = (double)p->depth * (double)p->columns;
    if (p->method == METHOD_LOOPS) {
        pool_long_ranges(c->pool, p->batch_count * p->rows, capped_cost(4 * weights), run_loops,
                         &j);
    } else if (p->method == METHOD_NARROW) {
        matmul_run_narrow(s, c->pool);
    } else {
        multiply_tiles(&j, c->pool, weights);
    }
    const view *wanted = fused_view(s, &p->fused, FUSED_WANTED);
    if (wanted && !p->fused.attrs.fusion.unwanted_unread) {
        visit_rows(s, wanted, false, NULL);
    }
    return SPRAT_OK;
}
