#include "cpu/weights.h"

#include <string.h>

#include "base/slab.h"
#include "cpu/cache.h"
#include "tensor/packed.h"

typedef struct packed_weights {
    view source;
    int64_t count; /* 0 if the format does not hold the weights */
    bool exact;    /* the source is the whole constant, and can be had back bit for bit */
    gemm_b matrices[];
} packed_weights;

/* Names a part of another constant than the form's owner. */
typedef struct constant_key {
    int64_t serial, offset;
} constant_key;

typedef struct form_key {
    view_key source;
    constant_key scales, zeros;
    int64_t block_size, bits, rounds_input, rotated_bits;
    char format[16];
    float codebook[16];
} form_key;

typedef struct packing_job {
    const weight_stack *stack;
    gemm_b layout;
    form_key key;
    int64_t count; /* of matrices */
} packing_job;

static bool is_whole_constant(const view *v) {
    int order[MAX_RANK];
    view_order(v, order);
    return view_count(v) == v->constant->count && view_has_order(v, order);
}

static void *matrix_start(const view *stack, int64_t index) {
    int64_t offset = 0;
    for (int axis = stack->rank - 3; index > 0; index /= stack->shape[axis--]) {
        offset += index % stack->shape[axis] * stack->strides[axis];
    }
    return (char *)stack->data + offset * (int64_t)dtype_size(stack->type);
}

static size_t header_bytes(int64_t count) {
    return (size_t)round_up((int64_t)sizeof(packed_weights) + count * (int64_t)sizeof(gemm_b),
                            CACHE_LINE);
}

static size_t pack(const void *context, void *form) {
    const packing_job *job = context;
    const view *v = &job->stack->matrices;
    gemm_weights weights = job->stack->request.weights;
    packed_weights *w = form;
    *w = (packed_weights){
        .source = *v, .count = job->count, .exact = job->count > 0 && is_whole_constant(v)};
    size_t used = header_bytes(w->count);
    for (int64_t i = 0; i < w->count; i++) {
        w->matrices[i] = job->layout;
        w->matrices[i].data = (char *)w + used;
        weights.data = matrix_start(v, i);
        gemm_b_pack(&w->matrices[i], &weights);
        w->exact &= gemm_b_is_exact(&w->matrices[i]);
        used += w->matrices[i].bytes;
    }
    return used;
}

static void relink(const void *context, relinking r) {
    const packing_job *job = context;
    packed_weights *w = (packed_weights *)r.form;
    w->source = r.restores ? job->stack->matrices : (view){0};
    for (int64_t i = 0; i < w->count; i++) {
        relink_matrix(r, &w->matrices[i]);
        w->matrices[i].blocks.codebook = r.restores ? job->layout.blocks.codebook : NULL;
    }
}

static status build(void *context, void **form) {
    packing_job job = *(const packing_job *)context;
    const weight_stack *stack = job.stack;
    gemm_weights weights = stack->request.weights;
    job.count = view_span(&stack->matrices, 0, stack->matrices.rank - 2);
    for (int64_t i = 0; i < job.count; i++) {
        weights.data = matrix_start(&stack->matrices, i);
        job.count = gemm_b_holds(&job.layout, &weights) ? job.count : 0;
    }
    job.key.scales.serial = job.key.zeros.serial = 0; /* their content names them instead */
    form_recipe recipe = {
        .cache = stack->cache,
        .most_bytes = header_bytes(job.count) + job.layout.bytes * (size_t)job.count,
        .pack = pack,
        .relink = relink,
        .context = &job,
        .sources = {stack->matrices.constant, stack->scales ? stack->scales->constant : NULL,
                    stack->zeros ? stack->zeros->constant : NULL},
        .key = &job.key,
        .key_size = sizeof job.key};
    return form_create(&recipe, form);
}

static bool holds_all(const void *form) {
    return ((const packed_weights *)form)->exact;
}

static void restore(const void *form) {
    const packed_weights *w = form;
    const int64_t *strides = w->source.strides + w->source.rank - 2;
    for (int64_t i = 0; i < w->count; i++) {
        gemm_b_unpack(&w->matrices[i], w->source.type, matrix_start(&w->source, i), strides[0],
                      strides[1]);
    }
}

static status key_of_constant(const view *v, constant_key *key) {
    key->offset = v ? view_key_of(v).offset : 0;
    return tensor_serial(v ? v->constant : NULL, &key->serial);
}

static status find_form(packing_job *job, const packed_weights **form) {
    static const packing how = {
        .build = build, .destroy = slab_free, .holds_all = holds_all, .restore = restore};
    const weight_stack *stack = job->stack;
    const gemm_blocks *blocks = &job->layout.blocks;
    form_key key = {.source = view_key_of(&stack->matrices),
                    .block_size = blocks->size,
                    .bits = blocks->bits,
                    .rounds_input = blocks->rounds_input,
                    .rotated_bits = stack->request.weights.rotated_bits};
    strncpy(key.format, gemm_b_format_name(&job->layout), sizeof key.format - 1);
    if (blocks->codebook) {
        memcpy(key.codebook, blocks->codebook, sizeof key.codebook);
    }
    TRY(key_of_constant(stack->scales, &key.scales));
    TRY(key_of_constant(stack->zeros, &key.zeros));
    job->key = key;
    return tensor_packed(stack->matrices.constant, &how, &key, sizeof key, job,
                         (const void **)form);
}

status weights_pack(const weight_stack *stack, const gemm_b **packed, gemm_b *in_place) {
    packing_job job = {.stack = stack, .layout = gemm_b_choose(&stack->request, NULL)};
    for (; !gemm_b_is_in_place(&job.layout);
         job.layout = gemm_b_choose(&stack->request, &job.layout)) {
        const packed_weights *form = NULL;
        TRY(find_form(&job, &form));
        if (form->count > 0) {
            *packed = form->matrices;
            return SPRAT_OK;
        }
    }
    *packed = NULL;
    *in_place = job.layout;
    return SPRAT_OK;
}
