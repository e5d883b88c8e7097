/* Chooses how a batch of matrix products runs. */
#include "cpu/matmul/plan.h"

#include <string.h>

#include "cpu/backend.h"
#include "cpu/matmul/narrow.h"
#include "cpu/weights.h"

enum {
    CHUNK_BYTES = 256 << 10, /* of a variable B, so that it stays in the second-level cache */
    TINY_PRODUCT = 128,      /* multiply-adds, below which setting up tiles is the larger cost */
};

const implementation cpu_matmul = {MATMUL_IMPLEMENTATION};

/* ---- The operands as matrices ---- */

/* The last two axes of an array, whatever its rank and transposition. */
typedef struct matrix {
    int64_t rows, columns, row_stride, column_stride;
    int batch_rank;
} matrix;

static matrix transposed(matrix m) {
    return (matrix){.rows = m.columns,
                    .columns = m.rows,
                    .row_stride = m.column_stride,
                    .column_stride = m.row_stride,
                    .batch_rank = m.batch_rank};
}

static matrix matrix_of(const view *v, bool has_rows, bool has_columns, bool transpose) {
    matrix m = {.rows = 1, .columns = 1, .batch_rank = v->rank};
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

static bool has_blocks(const fused_step *f) {
    return f->attrs.core == &op_block_matmul;
}

static matmul_attrs transposes_of(const fused_step *f) {
    return f->attrs.core == &op_matmul ? f->attrs.matmul : (matmul_attrs){0};
}

/* Codes in blocks count as a matrix, whose stride between columns is in bytes. */
static view weights_view(const step *s, const fused_step *f) {
    view w = s->in[FUSED_WEIGHTS];
    if (has_blocks(f)) {
        const block_matmul_attrs *blocks = &f->attrs.blocks;
        w.rank = 2;
        w.shape[0] = blocks->depth;
        w.shape[1] = blocks->columns;
        w.strides[0] = 0;
        w.strides[1] = round_up(blocks->depth, blocks->block) * blocks->bits / 8;
    }
    return w;
}

static matrix left_of(const step *s, const fused_step *f) {
    return matrix_of(&s->in[FUSED_X], s->in[FUSED_X].rank > 1, true, transposes_of(f).transpose_a);
}

static matrix right_of(const step *s, const fused_step *f) {
    view w = weights_view(s, f);
    return matrix_of(&w, true, w.rank > 1, transposes_of(f).transpose_b);
}

static bool has_columns(const step *s, const fused_step *f) {
    return has_blocks(f) || s->in[FUSED_WEIGHTS].rank > 1;
}

static matrix result_of(const step *s, const fused_step *f, const view *like_result) {
    return matrix_of(like_result, s->in[FUSED_X].rank > 1, has_columns(s, f),
                     transposes_of(f).transpose_result);
}

/* A plain matmul of integers wraps in their own width, which no format does. */
static bool has_tiles(const step *s, const fused_step *f) {
    return f->attrs.core != &op_matmul ||
           (dtype_is_float(s->out->type) && gemm_takes(s->out->type));
}

/* The tiles want the constant, or else the long side, on the right. An epilogue fixes the sides. */
static bool should_swap(const step *s, const fused_step *f) {
    if (f->attrs.core != &op_matmul || s->input_count > 2 || !has_tiles(s, f)) {
        return false;
    }
    int64_t rows = left_of(s, f).rows, columns = right_of(s, f).columns;
    if (rows == 1 || columns == 1) {
        return rows > 1;
    }
    if (!s->in[FUSED_X].constant != !s->in[FUSED_WEIGHTS].constant) {
        return s->in[FUSED_X].constant && rows >= min_i64(columns, 16);
    }
    return f->attrs.matmul.transpose_result;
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

void matmul_arrange(step *s) {
    fused_step f = fused_step_of(s);
    bool swaps = should_swap(s, &f), matrices = s->in[FUSED_X].rank > 1 && has_columns(s, &f);
    bool exchanged = matrices && swaps != transposes_of(&f).transpose_result;
    set_matrix_order(s->out, exchanged);
    fused_arrange_parameters(s, &f);
    view *residual = fused_view(s, &f, FUSED_RESIDUAL);
    if (residual) {
        int axis = residual->rank - (exchanged ? 2 : 1);
        if (residual->shape[axis] != 1 && residual->strides[axis] != 1) {
            set_matrix_order(residual, exchanged);
        }
    }
    /* The tiles cannot repeat one element along the summed axis of their left operand. */
    matrix left = swaps ? transposed(right_of(s, &f)) : left_of(s, &f), right = right_of(s, &f);
    if (left.columns > 1 && left.column_stride == 0) {
        view_set_order(&s->in[swaps ? FUSED_WEIGHTS : FUSED_X], NULL);
    }
    if (has_blocks(&f)) {
        view_set_order(&s->in[FUSED_WEIGHTS], NULL);
    } else if (!has_tiles(s, &f) && right.columns > 1 && right.column_stride != 1) {
        set_matrix_order(&s->in[FUSED_WEIGHTS], f.attrs.matmul.transpose_b);
    }
}

/* ---- The batch ---- */

static void set_strides(matmul_plan *p, int array, const view *v, matrix m) {
    view batch = *v;
    batch.rank = m.batch_rank;
    view_broadcast_strides(&batch, p->batch_rank, p->batch_shape, p->strides[array].batch);
    m = p->swapped ? transposed(m) : m;
    p->strides[array].row = m.row_stride;
    p->strides[array].column = m.column_stride;
}

static void describe(matmul_plan *p, const step *s) {
    const fused_step *f = &p->fused;
    matrix a = left_of(s, f), result = result_of(s, f, s->out);
    view weights = weights_view(s, f);
    p->swapped = should_swap(s, f);
    p->rows = p->swapped ? result.columns : result.rows;
    p->columns = p->swapped ? result.rows : result.columns;
    p->depth = a.columns;
    p->batch_rank = result.batch_rank;
    memcpy(p->batch_shape, s->out->shape, sizeof p->batch_shape);
    set_strides(p, p->swapped ? RIGHT : LEFT, &s->in[FUSED_X], a);
    set_strides(p, p->swapped ? LEFT : RIGHT, &weights, right_of(s, f));
    set_strides(p, RESULT, s->out, result);
    if (fused_view(s, f, FUSED_RESIDUAL)) {
        view residual = *s->out;
        view_broadcast_strides(fused_view(s, f, FUSED_RESIDUAL), residual.rank, residual.shape,
                               residual.strides);
        set_strides(p, RESIDUAL, &residual, result_of(s, f, &residual));
    }
}

/* Whether the matrices along the last batch axis share B, and are one tall matrix. */
static bool batch_continues_rows(const matmul_plan *p) {
    int axis = p->batch_rank - 1;
    bool continues = p->strides[RIGHT].batch[axis] == 0;
    for (int array = 0; array < ARRAYS && p->rows > 1; array++) {
        const matrix_strides *m = &p->strides[array];
        continues &= array == RIGHT || m->batch[axis] == m->row * p->rows;
    }
    return continues || p->batch_shape[axis] == 1;
}

static void fold_batch(matmul_plan *p) {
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

void matmul_offsets(const matmul_plan *p, int64_t index, int64_t offsets[ARRAYS]) {
    memset(offsets, 0, ARRAYS * sizeof *offsets);
    for (int axis = p->batch_rank - 1; axis >= 0 && index > 0; axis--) {
        int64_t position = index % p->batch_shape[axis];
        index /= p->batch_shape[axis];
        for (int array = 0; array < ARRAYS; array++) {
            offsets[array] += position * p->strides[array].batch[axis];
        }
    }
}

/* ---- The weights ---- */

static const view *right_input(const matmul_plan *p, const step *s) {
    return &s->in[p->swapped ? FUSED_X : FUSED_WEIGHTS];
}

gemm_weights matmul_weights(const matmul_plan *p, const step *s, int64_t offset) {
    gemm_weights w = p->request.weights;
    w.data = (const char *)right_input(p, s)->data + offset * (int64_t)dtype_size(w.type);
    if (w.blocks.size) {
        w.scales = fused_data(s, &p->fused, FUSED_WEIGHT_SCALES);
        w.zeros = fused_data(s, &p->fused, FUSED_WEIGHT_ZEROS);
    }
    return w;
}

static gemm_request request_of(const matmul_plan *p, const step *s) {
    gemm_request r = {.weights = {.type = right_input(p, s)->type,
                                  .depth = p->depth,
                                  .columns = p->columns,
                                  .row_stride = p->strides[RIGHT].row,
                                  .column_stride = p->strides[RIGHT].column,
                                  .rotated_bits = fusion_rotated_bits(&p->fused.attrs.fusion)},
                      .accuracy = step_accuracy(s, &p->fused.attrs.fusion),
                      .rows = p->rows};
    /* Padding would make a stack of narrow matrices many times larger. */
    bool wasteful = p->columns < 8 && p->batch_count > 1;
    r.constant = right_input(p, s)->constant && !wasteful && p->depth > 0;
    if (has_blocks(&p->fused)) {
        const block_matmul_attrs *blocks = &p->fused.attrs.blocks;
        const view *zeros = fused_view(s, &p->fused, FUSED_WEIGHT_ZEROS);
        r.weights.blocks = (gemm_blocks){.size = (int32_t)blocks->block,
                                         .bits = (uint8_t)blocks->bits,
                                         .has_zeros = zeros != NULL,
                                         .rounds_input = blocks->rounds_input,
                                         .codebook = block_codebook_entries(blocks->codebook)};
        r.constant = right_input(p, s)->constant && (!zeros || zeros->constant) &&
                     fused_view(s, &p->fused, FUSED_WEIGHT_SCALES)->constant;
    }
    return r;
}

static view stack_of_weights(matmul_plan *p, const view *weights) {
    const matrix_strides *right = &p->strides[RIGHT];
    view stack = {.type = weights->type, .data = weights->data, .constant = weights->constant};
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

static status pack_constant(matmul_plan *p, step *s) {
    weight_stack stack = {.request = p->request,
                          .cache = s->target.cache,
                          .matrices = stack_of_weights(p, right_input(p, s))};
    stack.request.weights = matmul_weights(p, s, 0);
    if (has_blocks(&p->fused)) {
        stack.scales = fused_view(s, &p->fused, FUSED_WEIGHT_SCALES);
        stack.zeros = fused_view(s, &p->fused, FUSED_WEIGHT_ZEROS);
    }
    TRY(weights_pack(&stack, &p->packed, &p->b));
    if (p->packed) {
        p->b = *p->packed;
        s->weights =
            (byte_range){.data = p->b.data, .bytes = (size_t)(p->b.column_bytes * p->columns)};
    }
    return SPRAT_OK;
}

/* ---- Tasks and scratch ---- */

static void plan_chunks(matmul_plan *p) {
    int64_t panels = max_i64(CHUNK_BYTES / max_i64(p->b.column_bytes * p->b.panel, 1), 1);
    p->chunk_columns = min_i64(panels * p->b.panel, p->columns);
    p->request.rows = 0; /* so that no chunk is read in place */
    gemm_request chunk = p->request;
    chunk.weights.columns = p->chunk_columns;
    p->pack_bytes = gemm_b_choose(&chunk, NULL).bytes;
}

/* With few rows, a list of them saves nothing unless the weights need decoding for each. */
static bool lists_rows(const matmul_plan *p, const step *s) {
    return fused_view(s, &p->fused, FUSED_WANTED) && p->method == METHOD_CONSTANT &&
           p->batch_count == 1 && (p->rows >= GEMM_MANY_ROWS || p->fused.attrs.core != &op_matmul);
}

static status plan_tiles(matmul_plan *p, step *s) {
    p->request = request_of(p, s);
    if (p->request.constant) {
        TRY(pack_constant(p, s));
    } else {
        p->b = gemm_b_choose(&p->request, NULL);
    }
    p->method = p->packed                   ? METHOD_CONSTANT
                : gemm_b_is_in_place(&p->b) ? METHOD_IN_PLACE
                                            : METHOD_VARIABLE;
    if (p->method == METHOD_VARIABLE) {
        plan_chunks(p);
    }
    /* A large batch is shared as it is. A small one gives each product several threads. */
    bool shares_evenly =
        p->batch_count >= 4 * (int64_t)s->threads || p->batch_count % s->threads == 0;
    p->split = gemm_choose_split(&p->b, p->rows, shares_evenly ? 1 : s->threads);
    p->first = (gemm){.rows = p->rows,
                      .a = {.pitch = p->strides[LEFT].row, .step = p->strides[LEFT].column},
                      .b = p->b,
                      .rotation = {.channels = p->depth},
                      .out_pitch = p->strides[RESULT].row,
                      .epilogue = fused_epilogue(s, &p->fused),
                      .planned_rows = p->rows};
    p->first.epilogue.residual_pitch = p->strides[RESIDUAL].row;
    p->zeros_bytes = fused_zero_point_bytes(&p->fused.attrs, p->columns);
    if (lists_rows(p, s)) {
        p->list_bytes = (size_t)round_up(p->rows * (int64_t)sizeof(int64_t), CACHE_LINE);
    }
    p->worker_bytes = p->pack_bytes + gemm_scratch_bytes(&p->b, p->rows);
    s->scratch_bytes = p->zeros_bytes + p->list_bytes + p->worker_bytes * (size_t)s->threads;
    return SPRAT_OK;
}

static bool is_tiny(const matmul_plan *p, const step *s) {
    return s->node->op == &op_matmul &&
           (double)p->rows * (double)p->depth * (double)p->columns <= TINY_PRODUCT;
}

status matmul_prepare(step *s, arena *plan) {
    matmul_plan *p = s->params = arena_new(plan, matmul_plan, 1);
    if (!p) {
        return fail_memory();
    }
    p->fused = fused_step_of(s);
    s->overwritable = fused_view(s, &p->fused, FUSED_RESIDUAL) ? 1U << FUSED_RESIDUAL : 0;
    describe(p, s);
    fold_batch(p);
    if (matmul_is_narrow(p, s)) {
        matmul_plan_narrow(p, s);
    } else if (has_tiles(s, &p->fused) && !is_tiny(p, s)) {
        TRY(plan_tiles(p, s));
    }
    for (const view *v = &s->in[FUSED_X]; v <= &s->in[FUSED_WEIGHTS]; v++) {
        if (v->constant && !(v == right_input(p, s) && p->packed)) {
            tensor_keep(v->constant);
        }
    }
    return SPRAT_OK;
}
