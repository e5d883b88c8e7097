#include "cpu/weights.h"

#include "base/memory.h"
#include "base/slab.h"

typedef struct packed_weights {
    view source;
    bool exact; /* the source is the whole constant, and can be had back bit for bit */
    narrow_b narrow;
    gemm_b matrices[];
} packed_weights;

typedef struct request {
    view_key source;
    int64_t tuning;
} request;

typedef struct job {
    const view *source;
    gemm_tuning tuning;
} job;

static bool is_whole_constant(const view *v) {
    int order[MAX_RANK];
    view_order(v, order);
    return view_count(v) == v->constant->count && view_has_order(v, order);
}

static float *matrix_start(const view *stack, int64_t index) {
    float *start = stack->data;
    for (int axis = stack->rank - 3; index > 0; index /= stack->shape[axis--]) {
        start += index % stack->shape[axis] * stack->strides[axis];
    }
    return start;
}

static status build(void *context, void **form) {
    const job *j = context;
    const view *v = j->source;
    const int64_t *shape = v->shape + v->rank - 2, *strides = v->strides + v->rank - 2;
    size_t count = (size_t)view_span(v, 0, v->rank - 2), bytes = gemm_b_bytes(shape[0], shape[1]);
    size_t header =
        (size_t)round_up((int64_t)(sizeof(packed_weights) + count * sizeof(gemm_b)), CACHE_LINE);
    packed_weights *w = *form = slab_alloc(header + bytes * count);
    if (!w) {
        return fail_memory();
    }
    *w = (packed_weights){*v, is_whole_constant(v)};
    for (size_t i = 0; i < count; i++) {
        w->matrices[i] = gemm_b_pack((char *)w + header + bytes * i, shape[0], shape[1],
                                     matrix_start(v, (int64_t)i), strides[0], strides[1]);
        gemm_b_tune(&w->matrices[i], j->tuning);
        w->exact &= gemm_b_is_exact(&w->matrices[i]);
    }
    return SPRAT_OK;
}

static bool holds_all(const void *form) {
    return ((const packed_weights *)form)->exact;
}

static void restore(const void *form) {
    const packed_weights *w = form;
    const view *v = &w->source;
    const int64_t *strides = v->strides + v->rank - 2;
    if (w->narrow.data) {
        narrow_b_unpack(&w->narrow, v->data, strides[0], strides[1]);
        return;
    }
    for (int64_t i = 0; i < view_span(v, 0, v->rank - 2); i++) {
        gemm_b_unpack(&w->matrices[i], matrix_start(v, i), strides[0], strides[1]);
    }
}

status weights_pack(const view *stack, gemm_tuning tuning, const gemm_b **packed) {
    static const packing how = {build, slab_free, holds_all, restore};
    request key = {view_key_of(stack), tuning};
    const void *form = NULL;
    TRY(tensor_packed(stack->constant, &how, &key, sizeof key, &(job){stack, tuning}, &form));
    *packed = ((const packed_weights *)form)->matrices;
    return SPRAT_OK;
}

/* Most weights need all their bits, which their corner shows before anything is allocated. */
static bool looks_narrow(const view *m) {
    uint16_t corner[MOST_NARROW_PANEL];
    narrow_b b = narrow_b_init(cpu()->isa, 1, min_i64(m->shape[1], 16));
    b.data = corner;
    return narrow_b_fill(&b, m->data, m->strides[0], m->strides[1]);
}

static status build_narrow(void *context, void **form) {
    const view *m = context;
    packed_weights *w = *form = mem_calloc(1, sizeof *w);
    if (!w || !looks_narrow(m)) {
        return w ? SPRAT_OK : fail_memory();
    }
    narrow_b b = narrow_b_init(cpu()->isa, m->shape[0], m->shape[1]);
    b.data = slab_alloc(narrow_b_bytes(&b));
    if (!b.data) {
        mem_free(w);
        return fail_memory();
    }
    if (narrow_b_fill(&b, m->data, m->strides[0], m->strides[1])) {
        *w = (packed_weights){*m, is_whole_constant(m), b};
    } else {
        slab_free(b.data);
    }
    return SPRAT_OK;
}

static void destroy_narrow(void *form) {
    slab_free(((packed_weights *)form)->narrow.data);
    mem_free(form);
}

status weights_narrow(const view *matrix, const narrow_b **packed) {
    static const packing how = {build_narrow, destroy_narrow, holds_all, restore};
    view_key key = view_key_of(matrix);
    const void *form = NULL;
    TRY(tensor_packed(matrix->constant, &how, &key, sizeof key, (void *)matrix, &form));
    const narrow_b *b = &((const packed_weights *)form)->narrow;
    *packed = b->data ? b : NULL;
    return SPRAT_OK;
}
