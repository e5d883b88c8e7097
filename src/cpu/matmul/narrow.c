/* Many rows by a few columns, as in a linear model. A vector across the columns would be mostly
 * empty, so chunks of A are transposed, and the vector runs along its rows. */
#include "cpu/matmul/narrow.h"

#include "kernels/copy.h"
#include "kernels/mix.h"

enum { LEAST_ROWS = 64, CHUNK_BYTES = 16 << 10, MOST_DEPTH = 256 };

bool matmul_is_narrow(const matmul_plan *p, const step *s) {
    dtype type = s->out->type;
    if (p->fused.attrs.core != &op_matmul || (type != SPRAT_F32 && type != SPRAT_F64) ||
        fused_view(s, &p->fused, FUSED_WANTED) || p->fused.attrs.fusion.bits ||
        p->rows < LEAST_ROWS || p->depth == 0 || p->depth > MOST_DEPTH) {
        return false;
    }
    /* In multiply-adds of a vector, for each row. Transposing a vector takes about seven. */
    int64_t lanes = KERNELS(matrix_kernels)->lanes * (int64_t)sizeof(float) / number_size(type);
    int64_t across_columns = (p->depth + 6) * ceil_div(p->columns, lanes) * lanes;
    int64_t turned =
        (p->strides[LEFT].row == 1 ? 0 : round_up(p->depth, 4)) + round_up(p->columns, 4);
    return p->columns < lanes && p->depth * p->columns + 7 * turned < across_columns;
}

/* Whole tiles of the kernel. */
static int64_t chunk_rows(const matmul_plan *p, dtype type) {
    int64_t tile = (p->columns == 1 ? 8 : 4) * (int64_t)CACHE_LINE / number_size(type);
    return max_i64(CHUNK_BYTES / ((p->depth + p->columns) * number_size(type) * tile), 1) * tile;
}

/* An odd number of lines, so that the planes do not compete for cache sets. */
static int64_t plane_pitch(const matmul_plan *p, dtype type) {
    return chunk_rows(p, type) + CACHE_LINE / number_size(type);
}

/* Planes of A and of the sums, and the sums as rows. */
void matmul_plan_narrow(matmul_plan *p, step *s) {
    dtype type = s->out->type;
    p->method = METHOD_NARROW;
    p->first.epilogue = fused_epilogue(s, &p->fused);
    p->first.epilogue.residual_pitch = p->strides[RESIDUAL].row;
    p->worker_bytes =
        (size_t)((p->depth + 2 * p->columns) * plane_pitch(p, type) * number_size(type));
    s->scratch_bytes = p->worker_bytes * (size_t)s->threads;
}

static void multiply_chunks(void *context, int64_t begin, int64_t end, int worker) {
    const step *s = context;
    const matmul_plan *p = s->params;
    const matrix_strides *left = &p->strides[LEFT], *right = &p->strides[RIGHT];
    dtype type = s->out->type;
    int64_t size = number_size(type), chunk = chunk_rows(p, type), pitch = plane_pitch(p, type);
    int64_t chunks = ceil_div(p->rows, chunk), out_pitch = p->strides[RESULT].row, at[ARRAYS];
    char *planes = (char *)s->scratch + (size_t)worker * p->worker_bytes;
    char *sums = planes + p->depth * pitch * size, *rows = sums + p->columns * pitch * size;
    for (int64_t i = begin; i < end; i++) {
        int64_t row = i % chunks * chunk, count = min_i64(chunk, p->rows - row);
        matmul_offsets(p, i / chunks, at);
        const char *a = (const char *)s->in[p->swapped].data + (at[LEFT] + row * left->row) * size;
        char *out = (char *)s->out->data + (at[RESULT] + row * out_pitch) * size;
        row_mix m = {.type = type,
                     .outputs = p->columns,
                     .terms = p->depth,
                     .length = count,
                     .y = sums,
                     .y_pitch = pitch,
                     .x = a,
                     .x_pitch = left->column,
                     .weights = (const char *)s->in[!p->swapped].data + at[RIGHT] * size,
                     .weight_pitch = right->column,
                     .weight_step = right->row};
        if (left->row != 1) {
            copy_strided((size_t)size, 2, (int64_t[]){count, p->depth}, planes,
                         (int64_t[]){1, pitch}, a, (int64_t[]){left->row, left->column}, NULL);
            m.x = planes;
            m.x_pitch = pitch;
        }
        KERNELS(mix_kernels)->rows(&m);
        gemm_epilogue e = gemm_epilogue_at(&p->first.epilogue, (size_t)size, row, 0);
        e.residual = e.residual ? (const char *)e.residual + at[RESIDUAL] * size : NULL;
        bool direct = gemm_epilogue_is_empty(&e);
        gemm_sums result = {.data = direct ? out : rows,
                            .out = out,
                            .rows = count,
                            .columns = p->columns,
                            .pitch = direct ? out_pitch : p->columns,
                            .out_pitch = out_pitch};
        copy_strided((size_t)size, 2, (int64_t[]){count, p->columns}, result.data,
                     (int64_t[]){result.pitch, 1}, sums, (int64_t[]){1, pitch}, NULL);
        if (!direct) {
            gemm_finish(type, &e, &result);
        }
    }
}

void matmul_run_narrow(const step *s, thread_pool *pool) {
    matmul_plan *p = s->params;
    int64_t chunk = chunk_rows(p, s->out->type);
    fused_bind_epilogue(s, &p->fused, &p->first.epilogue);
    pool_long_ranges(pool, p->batch_count * ceil_div(p->rows, chunk),
                     2 * chunk * (p->depth + p->columns), multiply_chunks, (void *)s);
}
