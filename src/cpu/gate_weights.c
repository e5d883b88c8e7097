#include "cpu/gate_weights.h"

#include "base/memory.h"
#include "cpu/weights.h"

size_t gate_weights_bytes(const view *matrix) {
    int64_t depth = matrix->shape[0], gates = matrix->shape[1];
    return matrix->type == SPRAT_F32  ? gemm_b_bytes(depth, gates)
           : matrix->type == SPRAT_I8 ? int8_b_bytes(1, depth, gates)
                                      : 0;
}

void gate_weights_pack(gate_weights *w, void *memory) {
    const view *m = &w->matrix;
    if (m->type == SPRAT_F32) {
        w->floats =
            gemm_b_pack(memory, m->shape[0], m->shape[1], m->data, m->strides[0], m->strides[1]);
    } else if (m->type == SPRAT_I8) {
        w->codes = int8_b_at(memory, 1, m->shape[0], m->shape[1]);
        int8_b_clear(&w->codes);
        w->codes.kernels->fill(
            &w->codes, &(int8_rows){0, 0, m->shape[0], m->data, m->strides[0], m->strides[1]});
        w->codes.kernels->sum(&w->codes);
    }
}

static status build_codes(void *context, void **form) {
    gate_weights *w = context;
    *form = mem_alloc_aligned(gate_weights_bytes(&w->matrix));
    if (!*form) {
        return fail_memory();
    }
    gate_weights_pack(w, *form);
    return SPRAT_OK;
}

status gate_weights_share(gate_weights *w, bool pairs) {
    const view *m = &w->matrix;
    if (m->type == SPRAT_F32) {
        const gemm_b *packed = NULL;
        TRY(weights_pack(m, pairs ? GEMM_BALANCED : GEMM_PLAIN, &packed));
        w->floats = *packed;
    } else if (m->type == SPRAT_I8) {
        static const packing how = {build_codes};
        view_key key = view_key_of(m);
        const void *form = NULL;
        TRY(tensor_packed(m->constant, &how, &key, sizeof key, w, &form));
        w->codes = int8_b_at((void *)form, 1, m->shape[0], m->shape[1]);
    }
    return SPRAT_OK;
}

size_t gate_product_scratch_bytes(const view *matrix, int64_t rows) {
    if (matrix->type != SPRAT_I8) {
        return gemm_scratch_bytes(rows, matrix->shape[0]);
    }
    return (size_t)round_up(rows * round_up(matrix->shape[0], QUAD), CACHE_LINE);
}

static int64_t row_offset(const gate_weights *w, const gate_product *p, int64_t row) {
    return p->row_offsets ? p->row_offsets[row] : row * w->matrix.shape[0];
}

static void multiply_doubles(const gate_weights *w, const gate_product *p) {
    const view *m = &w->matrix;
    const double *weights = m->data, *bias = p->bias;
    for (int64_t row = 0; row < p->rows; row++) {
        const double *in = (const double *)p->in + row_offset(w, p, row);
        for (int64_t n = 0; n < m->shape[1]; n++) {
            double sum = bias ? bias[n] : 0;
            for (int64_t k = 0; k < m->shape[0]; k++) {
                sum += in[k] * weights[k * m->strides[0] + n * m->strides[1]];
            }
            ((double *)p->out)[row * p->out_pitch + n] = sum;
        }
    }
}

static void multiply_codes(const gate_weights *w, const gate_product *p, void *scratch,
                           thread_pool *pool) {
    int64_t depth = w->matrix.shape[0], pitch = round_up(depth, QUAD);
    uint8_t *rounded = scratch;
    for (int64_t row = 0; row < p->rows; row++) {
        KERNELS(quantize_kernels)
            ->encode(p->code, rounded + row * pitch, (const float *)p->in + row_offset(w, p, row),
                     depth);
    }
    int8_gemm g = {.rows = p->rows,
                   .a = rounded,
                   .a_pitch = pitch,
                   .segment_offsets = (const int64_t[]){0},
                   .a_zero = p->code.zero,
                   .b = w->codes,
                   .b_zeros = p->zeros,
                   .native = cpu()->vnni,
                   .output = INT8_TO_FLOATS,
                   .a_scale = p->code.scale,
                   .scales = p->scales,
                   .bias = p->bias,
                   .out = p->out,
                   .out_pitch = p->out_pitch};
    int8_gemm_run(&g, pool);
}

static void multiply_floats(const gate_weights *w, const gate_product *p, void *scratch,
                            thread_pool *pool) {
    gemm g = {.rows = p->rows,
              .a = {.data = p->in, .pitch = w->floats.depth, .row_offsets = p->row_offsets},
              .b = w->floats,
              .out = p->out,
              .out_pitch = p->out_pitch,
              .epilogue = {.bias = p->bias}};
    bool overflows_cache = (size_t)(g.b.depth * g.b.columns) * sizeof(float) > cpu()->l2_bytes / 2;
    if (pool) {
        gemm_run(&g, scratch, pool);
        return;
    }
    if (!p->backwards || !overflows_cache) {
        gemm_block(&g, 0, g.rows, 0, g.b.columns, scratch);
        return;
    }
    for (int64_t end = g.b.columns; end > 0;) {
        int64_t begin = (end - 1) / g.b.panel * g.b.panel;
        gemm_block(&g, 0, g.rows, begin, end, scratch);
        end = begin;
    }
}

void gate_product_run(const gate_weights *w, const gate_product *p, void *scratch,
                      thread_pool *pool) {
    if (w->matrix.type == SPRAT_F32) {
        multiply_floats(w, p, scratch, pool);
    } else if (w->matrix.type == SPRAT_I8) {
        multiply_codes(w, p, scratch, pool);
    } else {
        multiply_doubles(w, p);
    }
}
