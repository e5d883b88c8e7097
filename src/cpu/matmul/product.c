/* Runs a planned batch of matrix products. */
#include <string.h>

#include "cpu/matmul/product_plan.h"
#include "kernels/matrix/gemm_tiles.h"

enum { DOT_COLUMNS = 4 * MOST_NARROW_PANEL };

typedef struct job {
    const product_plan *plan;
    const step *step;
    const view *left, *right;
    int64_t rows;
    const int64_t *chosen_rows;
    gemm_split split;
    int64_t *previous; /* each worker's last task */
} job;

/* ---- Plain loops ---- */

/* to[i] += *factor * from[i * stride]. Integers wrap, so their sign does not matter. */
static void add_scaled(dtype type, void *to, const void *factor, const void *from, int64_t stride,
                       int64_t count) {
#define ADD_SCALED(element, wide)                                                              \
    for (int64_t i = 0; i < count; i++) {                                                      \
        wide product = (wide) * (const element *)factor * ((const element *)from)[i * stride]; \
        ((element *)to)[i] = (element)(((element *)to)[i] + product);                          \
    }
    if (type == SPRAT_F32) {
        ADD_SCALED(float, float)
    } else if (type == SPRAT_F64) {
        ADD_SCALED(double, double)
    } else if (dtype_size(type) == 8) {
        ADD_SCALED(uint64_t, uint64_t)
    } else if (dtype_size(type) == 4) {
        ADD_SCALED(uint32_t, uint32_t)
    } else if (dtype_size(type) == 2) {
        ADD_SCALED(uint16_t, uint32_t)
    } else {
        ADD_SCALED(uint8_t, uint32_t)
    }
#undef ADD_SCALED
}

static void run_loops(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const job *j = context;
    const product_plan *p = j->plan;
    const matrix_strides *left = &p->strides[LEFT], *right = &p->strides[RIGHT];
    dtype type = j->left->type;
    int64_t size = (int64_t)dtype_size(type), at[ARRAYS];
    for (int64_t i = begin, row = begin % p->rows; i < end; i++, row = (row + 1) % p->rows) {
        if (i == begin || row == 0) {
            product_offsets(p, i / p->rows, at);
        }
        char *out = (char *)j->step->out->data + (at[RESULT] + row * p->strides[RESULT].row) * size;
        memset(out, 0, (size_t)(p->columns * size));
        for (int64_t k = 0; k < p->depth; k++) {
            int64_t a = at[LEFT] + row * left->row + k * left->column,
                    b = at[RIGHT] + k * right->row;
            add_scaled(type, out, (const char *)j->left->data + a * size,
                       (const char *)j->right->data + b * size, right->column, p->columns);
        }
    }
}

/* ---- f32 ---- */

static const float *optional_input(const step *s, int input, int64_t offset) {
    return product_has_input(s, input) ? (const float *)s->in[input].data + offset : NULL;
}

/* One product of the batch, from `column` on, without its B. */
static gemm product_at(const job *j, const int64_t at[ARRAYS], int64_t column) {
    const product_plan *p = j->plan;
    return (gemm){
        .rows = j->rows,
        .a = {.data = (const float *)j->left->data + at[LEFT],
              .pitch = p->strides[LEFT].row,
              .step = p->strides[LEFT].column},
        .out = (float *)j->step->out->data + at[RESULT] + column,
        .out_pitch = p->strides[RESULT].row,
        .epilogue = {.scale = p->spec.scale,
                     .gains = optional_input(j->step, PRODUCT_GAINS, column),
                     .bias = optional_input(j->step, PRODUCT_BIAS, column),
                     .residual = optional_input(j->step, PRODUCT_RESIDUAL, at[RESIDUAL] + column),
                     .residual_pitch = p->strides[RESIDUAL].row,
                     .residual_last = p->spec.residual_last,
                     .activation = p->spec.activation},
        .chosen_rows = j->chosen_rows,
        .many_rows = p->rows >= GEMM_MANY_ROWS,
    };
}

/* How many columns a product of few rows takes at a time. */
static int64_t group_columns(const product_plan *p) {
    return p->narrow ? p->narrow->panel : DOT_COLUMNS;
}

static void run_few_rows(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const job *j = context;
    const product_plan *p = j->plan;
    const gemm_kernels *kernels = KERNELS(gemm_kernels);
    int64_t width = group_columns(p), groups = ceil_div(p->columns, width);
    int64_t pitch = p->strides[RIGHT].column;
    _Alignas(CACHE_LINE) float sums[DOT_COLUMNS] = {0};
    for (int64_t i = begin; i < end; i++) {
        int64_t at[ARRAYS], column = i % groups * width,
                            count = min_i64(width, p->columns - column);
        product_offsets(p, i / groups, at);
        gemm g = product_at(j, at, column);
        for (int64_t row = 0; row < p->rows; row++) {
            const float *x = g.a.data + row * g.a.pitch;
            if (p->narrow) {
                KERNELS(narrow_kernels)->multiply(sums, x, p->narrow, column);
            } else {
                kernels->dots(sums, x, (const float *)j->right->data + at[RIGHT] + column * pitch,
                              pitch, count, p->depth);
            }
            kernels->finish(&g, sums, row, 1, 0, count);
        }
    }
}

static void multiply_variable(const job *j, const int64_t at[ARRAYS], int64_t task, char *scratch) {
    const product_plan *p = j->plan;
    const matrix_strides *right = &p->strides[RIGHT];
    const float *from = (const float *)j->right->data + at[RIGHT];
    gemm g = product_at(j, at, 0);
    if (p->in_place && gemm_b_in_place(&g.b, p->depth, p->columns, from, right->row)) {
        gemm_task(&g, j->split, task, scratch, -1);
        return;
    }
    g.b = gemm_b_init(NULL, p->depth, p->columns);
    gemm_part part = gemm_part_of(&g, j->split, task);
    for (int64_t column = part.column_begin; column < part.column_end; column += p->chunk_columns) {
        int64_t columns = min_i64(p->chunk_columns, part.column_end - column);
        g = product_at(j, at, column);
        g.b = gemm_b_pack(scratch, p->depth, columns, from + column * right->column, right->row,
                          right->column);
        gemm_block(&g, part.row_begin, part.row_end, 0, columns, scratch + p->pack_bytes);
    }
}

static void run_tiles(void *context, int64_t task, int worker) {
    const job *j = context;
    const product_plan *p = j->plan;
    int64_t parts = gemm_task_count(j->split), at[ARRAYS];
    char *scratch = (char *)j->step->scratch + p->list_bytes + (size_t)worker * p->worker_bytes;
    product_offsets(p, task / parts, at);
    if (p->method == METHOD_VARIABLE) {
        multiply_variable(j, at, task % parts, scratch);
        return;
    }
    gemm g = product_at(j, at, 0);
    g.b = p->packed[at[PACKED]];
    g.upcoming = j->step->next_weights.data;
    g.upcoming_bytes = j->step->next_weights.bytes;
    gemm_task(&g, j->split, task % parts, scratch, j->previous[worker] - task / parts * parts);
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
static int64_t visit_rows(const step *s, bool sought, int64_t *list) {
    const view *out = s->out, *wanted = &s->in[PRODUCT_WANTED];
    int64_t strides[MAX_RANK], index[MAX_RANK] = {0}, offset = 0, count = 0;
    int64_t rows = view_span(out, 0, out->rank - 1), columns = out->shape[out->rank - 1];
    view_broadcast_strides(wanted, out->rank - 1, out->shape, strides);
    for (int64_t row = 0; row < rows; row++) {
        if ((((const uint8_t *)wanted->data)[offset] != 0) == sought) {
            if (list) {
                list[count++] = row;
            } else {
                memset((float *)out->data + row * columns, 0, (size_t)columns * sizeof(float));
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

static void choose_rows(job *j) {
    const product_plan *p = j->plan;
    j->rows = visit_rows(j->step, true, j->step->scratch);
    j->chosen_rows = j->rows < p->rows ? j->step->scratch : NULL;
    j->split = gemm_choose_split(&(gemm){.rows = j->rows, .b = *p->packed}, j->step->threads);
}

static int64_t capped_cost(double floats) {
    return floats < 1e9 ? (int64_t)floats + 1 : 1000000000;
}

static void multiply_tiles(job *j, thread_pool *pool, double weights) {
    const product_plan *p = j->plan;
    if (p->list_bytes) {
        choose_rows(j);
    }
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

status product_run(const step *s, const run_context *c) {
    const product_plan *p = s->params;
    int64_t previous[POOL_MAX_THREADS];
    job j = {p, s, &s->in[p->swapped], &s->in[!p->swapped], p->rows, NULL, p->split, previous};
    double weights = (double)p->depth * (double)p->columns;
    int64_t groups = ceil_div(p->columns, group_columns(p));
    if (p->method == METHOD_LOOPS) {
        pool_long_ranges(c->pool, p->batch_count * p->rows, capped_cost(4 * weights), run_loops,
                         &j);
    } else if (p->method == METHOD_DOTS || p->method == METHOD_NARROW) {
        pool_long_ranges(c->pool, p->batch_count * groups, capped_cost(weights / (double)groups),
                         run_few_rows, &j);
    } else {
        multiply_tiles(&j, c->pool, weights);
    }
    if (product_has_input(s, PRODUCT_WANTED) && !p->spec.unwanted_unread) {
        visit_rows(s, false, NULL);
    }
    return SPRAT_OK;
}
