/* Chooses how a batch of matrix products runs. */
#include "cpu/matmul/product_plan.h"

#include <string.h>

#include "cpu/weights.h"

enum {
    CHUNK_FLOATS = 64 * 1024, /* of a variable B, so that it stays in the second-level cache */
    TINY_PRODUCT = 128,       /* multiply-adds, below which setting up tiles is the larger cost */
    LEAST_DOT_DEPTH = 32,
    MOST_NARROW_ROWS = 3,
    LEAST_NARROW_WEIGHTS = 32 * 1024, /* fewer are likely to stay in the caches */
};

/* The last two axes of an array, whatever its rank and transposition. */
typedef struct matrix {
    int64_t rows, columns, row_stride, column_stride;
    int batch_rank;
} matrix;

static matrix transposed(matrix m) {
    return (matrix){m.columns, m.rows, m.column_stride, m.row_stride, m.batch_rank};
}

static matrix matrix_of(const view *v, bool has_rows, bool has_columns, bool transpose) {
    matrix m = {1, 1, 0, 0, v->rank};
    if (has_columns) {
        m.columns = v->shape[--m.batch_rank];
        m.column_stride = m.columns == 1 ? 0 : v->strides[m.batch_rank];
    }
    if (has_rows) {
        m.rows = v->shape[--m.batch_rank];
        m.row_stride = m.rows == 1 ? 0 : v->strides[m.batch_rank];
    }
    return transpose && has_rows && has_columns ? transposed(m) : m;
}

static matrix left_of(const step *s, const product_spec *spec) {
    return matrix_of(&s->in[0], s->in[0].rank > 1, true, spec->matmul.transpose_a);
}

static matrix right_of(const step *s, const product_spec *spec) {
    return matrix_of(&s->in[1], true, s->in[1].rank > 1, spec->matmul.transpose_b);
}

static matrix result_of(const step *s, const product_spec *spec, const view *like_result) {
    return matrix_of(like_result, s->in[0].rank > 1, s->in[1].rank > 1,
                     spec->matmul.transpose_result);
}

/* The tiles want the constant, or else the long side, on the right. An epilogue fixes the sides. */
static bool should_swap(const step *s, const product_spec *spec) {
    bool fixed = s->out->type != SPRAT_F32;
    for (int input = PRODUCT_GAINS; input < PRODUCT_INPUTS; input++) {
        fixed |= product_has_input(s, input);
    }
    if (fixed) {
        return false;
    }
    int64_t rows = left_of(s, spec).rows, columns = right_of(s, spec).columns;
    if (rows == 1 || columns == 1) {
        return rows > 1;
    }
    if (!s->in[0].constant != !s->in[1].constant) {
        return s->in[0].constant && rows >= min_i64(columns, 16);
    }
    return spec->matmul.transpose_result;
}

/* Row-major, or with the last two axes exchanged. */
static void set_matrix_order(view *v, bool exchanged) {
    int order[MAX_RANK];
    for (int axis = 0; axis < v->rank; axis++) {
        bool moves = exchanged && v->rank >= 2 && axis >= v->rank - 2;
        order[axis] = moves ? 2 * v->rank - 3 - axis : axis;
    }
    view_set_order(v, order);
}

void product_arrange(step *s, const product_spec *spec) {
    bool matrices = s->in[0].rank > 1 && s->in[1].rank > 1;
    bool exchanged = matrices && should_swap(s, spec) != spec->matmul.transpose_result;
    set_matrix_order(s->out, exchanged);
    for (int input = PRODUCT_GAINS; input <= PRODUCT_RESIDUAL; input++) {
        if (product_has_input(s, input)) {
            view *v = &s->in[input];
            int axis = v->rank - (exchanged ? 2 : 1);
            if (v->shape[axis] != 1 && v->strides[axis] != 1) {
                set_matrix_order(v, exchanged);
            }
        }
    }
    /* The tiles cannot repeat one element along the summed axis of their left operand. */
    int left_input = should_swap(s, spec) ? 1 : 0;
    matrix left = left_input ? transposed(right_of(s, spec)) : left_of(s, spec);
    if (left.columns > 1 && left.column_stride == 0) {
        view_set_order(&s->in[left_input], NULL);
    }
    matrix right = right_of(s, spec);
    if (s->out->type != SPRAT_F32 && right.columns > 1 && right.column_stride != 1) {
        set_matrix_order(&s->in[1], spec->matmul.transpose_b);
    }
}

static void set_strides(product_plan *p, int array, const view *v, matrix m) {
    view batch = *v;
    batch.rank = m.batch_rank;
    view_broadcast_strides(&batch, p->batch_rank, p->batch_shape, p->strides[array].batch);
    m = p->swapped ? transposed(m) : m;
    p->strides[array].row = m.row_stride;
    p->strides[array].column = m.column_stride;
}

static void describe(product_plan *p, const step *s) {
    matrix a = left_of(s, &p->spec), b = right_of(s, &p->spec);
    matrix result = result_of(s, &p->spec, s->out);
    p->swapped = should_swap(s, &p->spec);
    p->rows = p->swapped ? result.columns : result.rows;
    p->columns = p->swapped ? result.rows : result.columns;
    p->depth = a.columns;
    p->batch_rank = result.batch_rank;
    memcpy(p->batch_shape, s->out->shape, sizeof p->batch_shape);
    set_strides(p, p->swapped ? RIGHT : LEFT, &s->in[0], a);
    set_strides(p, p->swapped ? LEFT : RIGHT, &s->in[1], b);
    set_strides(p, RESULT, s->out, result);
    if (product_has_input(s, PRODUCT_RESIDUAL)) {
        view residual = *s->out;
        view_broadcast_strides(&s->in[PRODUCT_RESIDUAL], residual.rank, residual.shape,
                               residual.strides);
        set_strides(p, RESIDUAL, &residual, result_of(s, &p->spec, &residual));
    }
}

/* Whether the matrices along the last batch axis share B, and are one tall matrix. */
static bool batch_continues_rows(const product_plan *p) {
    int axis = p->batch_rank - 1;
    bool continues = p->strides[RIGHT].batch[axis] == 0;
    for (int array = 0; array < ARRAYS && p->rows > 1; array++) {
        const matrix_strides *m = &p->strides[array];
        continues &= array == RIGHT || m->batch[axis] == m->row * p->rows;
    }
    return continues || p->batch_shape[axis] == 1;
}

static void fold_batch(product_plan *p) {
    while (p->batch_rank > 0 && batch_continues_rows(p)) {
        int axis = --p->batch_rank;
        for (int array = 0; array < ARRAYS && p->rows == 1; array++) {
            if (array != RIGHT) {
                p->strides[array].row = p->strides[array].batch[axis];
            }
        }
        p->rows *= p->batch_shape[axis];
    }
    p->batch_count = 1;
    for (int axis = 0; axis < p->batch_rank; axis++) {
        p->batch_count *= p->batch_shape[axis];
    }
}

void product_offsets(const product_plan *p, int64_t index, int64_t offsets[ARRAYS]) {
    memset(offsets, 0, ARRAYS * sizeof *offsets);
    for (int axis = p->batch_rank - 1; axis >= 0 && index > 0; axis--) {
        int64_t position = index % p->batch_shape[axis];
        index /= p->batch_shape[axis];
        for (int array = 0; array < ARRAYS; array++) {
            offsets[array] += position * p->strides[array].batch[axis];
        }
    }
}

static product_method choose_method(const product_plan *p, const step *s) {
    const matrix_strides *left = &p->strides[LEFT], *right = &p->strides[RIGHT];
    bool constant = s->in[p->swapped ? 0 : 1].constant != NULL;
    bool tiny = (double)p->rows * (double)p->depth * (double)p->columns <= TINY_PRODUCT;
    if (s->out->type != SPRAT_F32 || (tiny && s->input_count == 2)) {
        return METHOD_LOOPS;
    }
    if (left->column == 1 && right->row == 1 && p->depth >= LEAST_DOT_DEPTH &&
        p->rows <= (!constant ? 2
                    : s->fast ? 0
                              : 1)) {
        return METHOD_DOTS;
    }
    /* Padding would make a stack of narrow matrices many times larger. */
    bool wasteful = p->columns < 8 && p->batch_count > 1;
    return constant && !wasteful && p->depth > 0 ? METHOD_CONSTANT : METHOD_VARIABLE;
}

/* ---- Constant operands ---- */

static view stack_of_weights(product_plan *p, const view *weights) {
    const matrix_strides *right = &p->strides[RIGHT];
    view stack = {.type = SPRAT_F32, .data = weights->data, .constant = weights->constant};
    int64_t count = 1;
    for (int axis = p->batch_rank - 1; axis >= 0; axis--) {
        if (right->batch[axis] != 0 && p->batch_shape[axis] > 1) {
            p->strides[PACKED].batch[axis] = count;
            count *= p->batch_shape[axis];
        }
    }
    for (int axis = 0; axis < p->batch_rank; axis++) {
        if (p->strides[PACKED].batch[axis] != 0) {
            stack.shape[stack.rank] = p->batch_shape[axis];
            stack.strides[stack.rank++] = right->batch[axis];
        }
    }
    stack.shape[stack.rank] = p->depth;
    stack.strides[stack.rank++] = right->row;
    stack.shape[stack.rank] = p->columns;
    stack.strides[stack.rank++] = right->column;
    return stack;
}

static status find_weights(product_plan *p, const view *weights, gemm_tuning tuning) {
    view stack = stack_of_weights(p, weights);
    if (p->batch_count == 1 && p->rows <= MOST_NARROW_ROWS && p->strides[LEFT].column == 1 &&
        p->columns >= MOST_NARROW_PANEL && p->depth * p->columns >= LEAST_NARROW_WEIGHTS) {
        TRY(weights_narrow(&stack, &p->narrow));
        p->method = p->narrow ? METHOD_NARROW : p->method;
    }
    return p->method == METHOD_CONSTANT ? weights_pack(&stack, tuning, &p->packed) : SPRAT_OK;
}

/* ---- Tasks and scratch ---- */

static void plan_variable(product_plan *p, gemm_b *b) {
    const matrix_strides *right = &p->strides[RIGHT];
    bool small = p->depth * p->columns <= CHUNK_FLOATS / 8 && p->columns == right->row;
    p->in_place = right->column == 1 && (p->rows <= 8 || (small && p->rows <= 64)) &&
                  gemm_b_in_place(b, p->depth, p->columns, NULL, right->row);
    int64_t panels = max_i64(CHUNK_FLOATS / (max_i64(p->depth, 1) * b->panel), 1);
    p->chunk_columns = min_i64(panels * b->panel, p->columns);
    p->pack_bytes = p->in_place ? 0 : gemm_b_bytes(p->depth, p->chunk_columns);
}

static void plan_tiles(product_plan *p, step *s) {
    gemm g = {.rows = p->rows, .b = gemm_b_init(NULL, p->depth, p->columns)};
    if (p->method == METHOD_VARIABLE) {
        plan_variable(p, &g.b);
    }
    /* A large batch is shared as it is. A small one gives each product several threads. */
    bool shares_evenly =
        p->batch_count >= 4 * (int64_t)s->threads || p->batch_count % s->threads == 0;
    p->split = gemm_choose_split(&g, shares_evenly ? 1 : s->threads);
    if (product_has_input(s, PRODUCT_WANTED) && p->method == METHOD_CONSTANT &&
        p->batch_count == 1 && p->rows >= GEMM_MANY_ROWS) {
        p->list_bytes = (size_t)round_up(p->rows * (int64_t)sizeof(int64_t), CACHE_LINE);
    }
    if (p->method == METHOD_CONSTANT) {
        s->weights = (byte_range){p->packed->data,
                                  (size_t)(p->packed->packed_depth * p->columns) * sizeof(float)};
    }
    p->worker_bytes = p->pack_bytes + gemm_scratch_bytes(p->rows, p->depth);
    s->scratch_bytes = p->list_bytes + p->worker_bytes * (size_t)s->threads;
}

status product_prepare(step *s, const product_spec *spec, arena *plan) {
    product_plan *p = arena_new(plan, product_plan, 1);
    if (!p) {
        return fail_memory();
    }
    s->params = p;
    p->spec = *spec;
    s->overwritable = 1U << PRODUCT_RESIDUAL;
    describe(p, s);
    fold_batch(p);
    p->method = choose_method(p, s);
    const view *right = &s->in[p->swapped ? 0 : 1];
    if (p->method == METHOD_CONSTANT || (p->method == METHOD_DOTS && right->constant)) {
        TRY(find_weights(p, right, step_tuning(s)));
    }
    for (const view *v = &s->in[PRODUCT_A]; v <= &s->in[PRODUCT_B]; v++) {
        if (v->constant && !(v == right && (p->packed || p->narrow))) {
            tensor_keep(v->constant);
        }
    }
    if (p->method == METHOD_CONSTANT || p->method == METHOD_VARIABLE) {
        plan_tiles(p, s);
    }
    return SPRAT_OK;
}
