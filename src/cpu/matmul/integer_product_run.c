/* Planning and running the integer products. A convolution is a matrix product whose rows are the
 * windows of a padded, channels-last copy of its input. */
#include <string.h>

#include "kernels/copy.h"
#include "kernels/matrix/int8_gemm.h"
#include "kernels/matrix/wanted_rows.h"
#include "ops/quant/integer_product.h"
#include "ops/quant/quantize.h"

enum { OVERREAD = CACHE_LINE }; /* the tiles read whole quads and vectors */

/* How the weights become matrices. Each of a window's taps gives `depth` rows, and a segment has
 * those of `taps_per_segment` taps. It is part of a key, so it has no padding. */
typedef struct weight_layout {
    int64_t convolves, matrices, columns, segments, taps_per_segment, depth;
} weight_layout;

typedef struct product {
    integer_form form;
    weight_layout layout;
    size_t matrix_bytes;
    const char *packed; /* NULL if each run packs the weights */
    int8_gemm gemm;     /* all but what differs between runs and between parts */
    int64_t parts;      /* groups of a convolution, or matrices of a batch */
    int64_t channels;

    /* The tiles read a copy if x needs padding, another order or sign, or room to over-read. */
    bool stages, pads;
    copy_plan staging;
    int64_t staged_bytes, staged_start;
    size_t staged_offset, packed_offset; /* in the scratch */
} product;

static const view *input(const step *s, int index) {
    static const view absent;
    return index < s->input_count ? &s->in[index] : &absent;
}

static bool has_input(const step *s, int index) {
    return input(s, index)->type != SPRAT_NONE;
}

/* ---- Weights ---- */

/* The offset of item `index` of axes [begin, end), in row-major order. */
static int64_t offset_within(const int64_t *shape, const int64_t *strides, int begin, int end,
                             int64_t index) {
    int64_t offset = 0;
    for (int axis = end - 1; axis >= begin; axis--) {
        offset += index % shape[axis] * strides[axis];
        index /= shape[axis];
    }
    return offset;
}

static int8_b matrix_at(const product *p, const void *packed, int64_t matrix) {
    const weight_layout *l = &p->layout;
    return int8_b_at((char *)packed + (size_t)matrix * p->matrix_bytes, l->segments,
                     l->taps_per_segment * l->depth, l->columns);
}

typedef struct packing_job {
    const product *p;
    const view *weights;
    void *packed;
} packing_job;

static void pack_matrix(const packing_job *job, int64_t matrix) {
    const weight_layout *l = &job->p->layout;
    const view *w = job->weights;
    int8_b b = matrix_at(job->p, job->packed, matrix);
    int8_b_clear(&b);
    int8_rows rows = {.count = l->depth, .flip = w->type == SPRAT_U8 ? 0x80 : 0};
    int depth_axis = l->convolves ? 1 : (int)max_i64(w->rank - 2, 0);
    rows.row_stride = w->strides[depth_axis];
    rows.column_stride = w->strides[l->convolves ? 0 : w->rank - 1];
    for (int64_t tap = 0; l->depth > 0 && tap < l->segments * l->taps_per_segment; tap++) {
        int64_t offset = l->convolves ? matrix * l->columns * rows.column_stride +
                                            offset_within(w->shape, w->strides, 2, w->rank, tap)
                                      : offset_within(w->shape, w->strides, 0, depth_axis, matrix);
        rows.from = (const uint8_t *)w->data + offset;
        rows.segment = tap / l->taps_per_segment;
        rows.first = tap % l->taps_per_segment * l->depth;
        b.kernels->fill(&b, &rows);
    }
    b.kernels->sum(&b);
}

static void pack_matrices(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    for (int64_t matrix = begin; matrix < end; matrix++) {
        pack_matrix(context, matrix);
    }
}

static status build_packed(void *context, void **form) {
    packing_job *job = context;
    int64_t matrices = job->p->layout.matrices;
    *form = job->packed = mem_alloc_aligned((size_t)matrices * job->p->matrix_bytes);
    if (!*form) {
        return fail_memory();
    }
    pack_matrices(job, 0, matrices, 0);
    return SPRAT_OK;
}

static status pack_constant(product *p, const view *weights) {
    static const packing how = {build_packed};
    struct {
        view_key view;
        weight_layout layout;
    } key = {view_key_of(weights), p->layout};
    return tensor_packed(weights->constant, &how, &key, sizeof key, &(packing_job){p, weights},
                         (const void **)&p->packed);
}

/* ---- Planning ---- */

void integer_product_arrange(step *s) {
    bool convolves = integer_form_of(s->node).convolves;
    for (int i = INTEGER_X_ZERO; i < s->input_count; i++) {
        if (convolves && i == INTEGER_RESIDUAL && has_input(s, i)) {
            view_set_channels_last(&s->in[i]);
        } else if (has_input(s, i)) {
            view_set_order(&s->in[i], NULL);
        }
    }
    if (convolves) {
        view_set_channels_last(&s->out[0]);
    }
}

/* `staged` is where the tiles expect x's elements. */
static void plan_staging(product *p, const view *x, const view *staged) {
    bool over_reads = p->gemm.depthwise || p->layout.taps_per_segment * p->layout.depth % QUAD != 0;
    p->stages = p->pads || over_reads || x->type == SPRAT_I8 || !view_same_strides(x, staged);
    if (p->stages && view_count(x) > 0) {
        copy_prepare(&p->staging, 1, x->rank, x->shape, staged->strides, x->strides);
    }
}

static void plan_matmul(const step *s, product *p) {
    static const int64_t one_segment[] = {0};
    const view *x = &s->in[INTEGER_X], *w = &s->in[INTEGER_WEIGHTS];
    int64_t depth = x->shape[x->rank - 1];
    p->channels = w->rank > 1 ? w->shape[w->rank - 1] : 1;
    p->layout = (weight_layout){.matrices = view_span(w, 0, (int)max_i64(w->rank - 2, 0)),
                                .columns = p->channels,
                                .segments = 1,
                                .taps_per_segment = 1,
                                .depth = depth};
    int64_t all_rows = view_count(&s->out[0]) / p->channels;
    p->gemm.rows = p->layout.matrices == 1 ? all_rows : x->rank > 1 ? x->shape[x->rank - 2] : 1;
    p->gemm.a_pitch = depth;
    p->gemm.segment_offsets = one_segment;
    p->parts = all_rows / p->gemm.rows;
    p->staged_bytes = view_count(x);
    view dense = view_dense(x->type, x->rank, x->shape, NULL);
    plan_staging(p, x, &dense);
}

static status pad_input(product *p, const view *x, const window_geometry *g, view *padded) {
    *padded = *x;
    for (int i = 0; i < g->rank; i++) {
        const window_axis *a = &g->axes[i];
        int64_t reach = window_input_at(a, a->output - 1, a->size - 1) + 1;
        padded->shape[2 + i] = a->pad_before + max_i64(a->input, reach);
        p->pads |= padded->shape[2 + i] != a->input;
    }
    TRY(shape_count(padded->rank, padded->shape, &p->staged_bytes));
    /* Not view_set_order(): these strides must also hold on axes of size 1. */
    int64_t stride = x->shape[1];
    padded->strides[1] = 1;
    for (int i = g->rank - 1; i >= 0 && p->staged_bytes > 0; stride *= padded->shape[2 + i--]) {
        padded->strides[2 + i] = stride;
        p->staged_start += g->axes[i].pad_before * stride;
    }
    padded->strides[0] = stride;
    return SPRAT_OK;
}

static status plan_conv(const step *s, product *p, arena *plan) {
    const view *x = &s->in[INTEGER_X], *w = &s->in[INTEGER_WEIGHTS];
    window_geometry g = window_resolve(&p->form.conv.window, x, w, &s->out[0]);
    for (int i = 0; x->shape[1] == 0 && i < g.rank; i++) {
        g.axes[i].size = 1; /* empty weights may claim a window of any size */
    }
    view padded;
    TRY(pad_input(p, x, &g, &padded));
    int64_t groups = p->form.conv.groups;
    p->channels = w->shape[0];
    p->gemm.depthwise = groups > 1 && groups == p->channels && w->shape[1] == 1;
    p->parts = p->gemm.depthwise ? 1 : groups;
    /* The taps along the last axis may lie side by side. */
    bool joins = groups == 1 && g.rank > 0 && g.axes[g.rank - 1].dilation == 1;
    int64_t joined = joins ? g.axes[g.rank - 1].size : 1;
    p->layout = (weight_layout){.convolves = true,
                                .matrices = p->parts,
                                .columns = p->channels / p->parts,
                                .segments = window_tap_count(&g) / joined,
                                .taps_per_segment = joined,
                                .depth = w->shape[1]};
    int64_t rows[MAX_RANK] = {x->shape[0]}, row_steps[MAX_RANK] = {padded.strides[0]};
    int64_t taps[MAX_RANK], tap_steps[MAX_RANK];
    for (int i = 0; i < g.rank; i++) {
        int64_t stride = p->staged_bytes > 0 ? padded.strides[2 + i] : 0;
        rows[1 + i] = g.axes[i].output;
        row_steps[1 + i] = rows[1 + i] > 1 ? g.axes[i].stride * stride : 0;
        taps[i] = g.axes[i].size;
        tap_steps[i] = taps[i] > 1 ? g.axes[i].dilation * stride : 0;
    }
    p->gemm.rows = view_count(&s->out[0]) / p->channels;
    int64_t *offsets = arena_new(plan, int64_t, p->gemm.rows + p->layout.segments);
    if (!offsets) {
        return fail_memory();
    }
    p->gemm.row_offsets = offsets;
    offsets += grid_offsets(1 + g.rank, rows, row_steps, offsets);
    p->gemm.segment_offsets = offsets;
    grid_offsets(g.rank - joins, taps, tap_steps, offsets);
    plan_staging(p, x, &padded);
    return SPRAT_OK;
}

/* The scratch starts with each channel's zero point, scale and bias. */
enum { CHANNEL_ZEROS, CHANNEL_SCALES, CHANNEL_BIAS, CHANNEL_ARRAYS };

status integer_product_prepare(step *s, arena *plan) {
    product *p = s->params = arena_new(plan, product, 1);
    if (!p) {
        return fail_memory();
    }
    p->form = integer_form_of(s->node);
    if (p->form.convolves) {
        TRY(plan_conv(s, p, plan));
    } else {
        plan_matmul(s, p);
    }
    const weight_layout *l = &p->layout;
    p->matrix_bytes = int8_b_bytes(l->segments, l->taps_per_segment * l->depth, l->columns);
    p->gemm.native = cpu()->vnni;
    p->gemm.a_scale = 1;
    p->gemm.activation = p->form.activation;
    p->gemm.out_pitch = p->channels;
    p->gemm.output = p->form.to == SPRAT_I32   ? INT8_TO_SUMS
                     : p->form.to == SPRAT_F32 ? INT8_TO_FLOATS
                                               : INT8_TO_CODES;
    p->staged_offset = (size_t)round_up(p->channels * CHANNEL_ARRAYS * 4, CACHE_LINE);
    p->packed_offset = p->staged_offset +
                       (p->stages ? (size_t)round_up(p->staged_bytes + OVERREAD, CACHE_LINE) : 0);
    s->scratch_bytes = p->packed_offset;
    if (s->in[INTEGER_WEIGHTS].constant) {
        return pack_constant(p, &s->in[INTEGER_WEIGHTS]);
    }
    s->scratch_bytes += (size_t)l->matrices * p->matrix_bytes;
    return SPRAT_OK;
}

/* ---- Running ---- */

static const uint8_t *stage_input(const step *s, const product *p, byte_code code,
                                  thread_pool *pool) {
    const view *x = &s->in[INTEGER_X];
    if (!p->stages) {
        return x->data;
    }
    uint8_t *staged = (uint8_t *)s->scratch + p->staged_offset;
    if (p->pads) {
        memset(staged, code.zero ^ code.flip, (size_t)p->staged_bytes);
    }
    if (view_count(x) > 0) {
        copy_run(&p->staging, staged + p->staged_start, x->data, pool);
    }
    if (code.flip) {
        KERNELS(quantize_kernels)->flip(staged, staged, p->staged_bytes);
    }
    return staged;
}

/* The zero points of the weights once they are signed; NULL if all are 0. */
static const int32_t *channel_zeros(const step *s, const product *p) {
    const view *given = input(s, INTEGER_WEIGHT_ZERO);
    const uint8_t none = 0, *bytes = given->type == SPRAT_NONE ? &none : given->data;
    int64_t count = view_count(given);
    uint8_t flip = s->in[INTEGER_WEIGHTS].type == SPRAT_U8 ? 0x80 : 0;
    if (bytes[0] == flip && memcmp(bytes, bytes + 1, (size_t)count - 1) == 0) {
        return NULL;
    }
    int32_t *zeros = (int32_t *)s->scratch + CHANNEL_ZEROS * p->channels;
    for (int64_t i = 0; i < p->channels; i++) {
        zeros[i] = (bytes[count == 1 ? 0 : i] ^ flip ^ 0x80) - 0x80;
    }
    return zeros;
}

/* One number for each channel: `fallback` if the input is left out. */
static const float *channel_floats(const step *s, const product *p, int index, int array,
                                   float fallback) {
    const view *given = input(s, index);
    if (given->type != SPRAT_NONE && view_count(given) == p->channels) {
        return given->data;
    }
    float *numbers = (float *)s->scratch + array * p->channels;
    float number = given->type == SPRAT_NONE ? fallback : *(const float *)given->data;
    for (int64_t i = 0; i < p->channels; i++) {
        numbers[i] = number;
    }
    return numbers;
}

/* Which of an operand's matrices meets matrix `index` of the broadcast result. */
static int64_t operand_matrix(const view *operand, const view *other, int64_t index) {
    int64_t matrix = 0, matrices = 1;
    for (int back = 3; back <= operand->rank || back <= other->rank; back++) {
        int64_t own = back <= operand->rank ? operand->shape[operand->rank - back] : 1;
        int64_t size = max_i64(own, back <= other->rank ? other->shape[other->rank - back] : 1);
        matrix += index % size % own * matrices;
        matrices *= own;
        index /= size;
    }
    return matrix;
}

typedef struct product_run {
    const step *s;
    const char *packed;
    int8_gemm whole;
    thread_pool *pool; /* for each part, if the parts are not shared out themselves */
} product_run;

static void run_parts(void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const product_run *r = context;
    const product *p = r->s->params;
    const view *x = &r->s->in[INTEGER_X], *w = &r->s->in[INTEGER_WEIGHTS];
    for (int64_t part = begin; part < end; part++) {
        int8_gemm g = r->whole;
        int64_t out_offset = part * p->layout.columns;
        if (p->form.convolves) {
            g.a += part * p->layout.depth;
            g.b = matrix_at(p, r->packed, part);
            g.b_zeros = g.b_zeros ? g.b_zeros + out_offset : NULL;
            g.scales += out_offset;
            g.bias += out_offset;
        } else {
            g.a += operand_matrix(x, w, part) * g.rows * g.a_pitch;
            g.b = matrix_at(p, r->packed, operand_matrix(w, x, part));
            out_offset *= g.rows;
        }
        g.residual = g.residual ? g.residual + out_offset : NULL;
        g.out = (char *)g.out + (size_t)out_offset * dtype_size(p->form.to);
        int8_gemm_run(&g, r->pool);
    }
}

status integer_product_run(const step *s, const run_context *c) {
    const product *p = s->params;
    product_run r = {s, p->packed, p->gemm, p->parts < s->threads ? c->pool : NULL};
    if (!r.packed) {
        packing_job job = {p, &s->in[INTEGER_WEIGHTS], (char *)s->scratch + p->packed_offset};
        pool_ranges(c->pool, p->layout.matrices, (int64_t)p->matrix_bytes, pack_matrices, &job);
        r.packed = job.packed;
    }
    byte_code code =
        byte_code_of(s->in[INTEGER_X].type, input(s, INTEGER_INPUTS), input(s, INTEGER_X_ZERO), 0);
    int8_gemm *g = &r.whole;
    g->a = stage_input(s, p, code, c->pool);
    g->a_zero = code.zero;
    g->b_zeros = channel_zeros(s, p);
    g->scales = channel_floats(s, p, INTEGER_SCALE, CHANNEL_SCALES, 1);
    g->bias = channel_floats(s, p, INTEGER_BIAS, CHANNEL_BIAS, 0);
    g->residual = has_input(s, INTEGER_RESIDUAL) ? s->in[INTEGER_RESIDUAL].data : NULL;
    g->out = s->out[0].data;
    g->wanted = has_input(s, INTEGER_WANTED) ? s->in[INTEGER_WANTED].data : NULL;
    clear_unwanted_rows(g->wanted, g->out, g->rows, p->channels);
    if (g->output == INT8_TO_CODES) {
        g->code =
            byte_code_of(p->form.to, input(s, INTEGER_OUT_SCALE), input(s, INTEGER_OUT_ZERO), 0);
    }
    int64_t work = min_i64(g->rows, 1 << 16) * min_i64((int64_t)p->matrix_bytes / 16, 1 << 24);
    pool_long_ranges(r.pool ? NULL : c->pool, p->parts, work, run_parts, &r);
    return SPRAT_OK;
}
