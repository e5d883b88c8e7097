#include "cpu/conv/layer.h"

#include <math.h>

#include "base/slab.h"
#include "cpu/conv/winograd.h"
#include "kernels/conv/conv.h"
#include "kernels/copy.h"
#include "kernels/unary.h"

static const conv_method *choose_method(const conv_layer *l) {
    if (l->type != SPRAT_F32 || l->inputs == 0 || window_input_count(&l->window) == 0) {
        return &conv_plain;
    }
    if (conv_suits_depthwise(l)) {
        return &conv_depthwise;
    }
    if (conv_suits_narrow(l)) {
        return &conv_narrow;
    }
    if (conv_suits_winograd(l)) {
        return &conv_winograd;
    }
    if (conv_suits_thin(l)) {
        return &conv_thin;
    }
    if (!conv_suits_direct(l)) {
        return &conv_plain;
    }
    return conv_suits_folded(l) ? &conv_folded : &conv_direct;
}

conv_layer conv_layer_of(const step *s, const conv_attrs *attrs, conv_fusion fusion, const view *x,
                         const view *weights, const view *y) {
    conv_layer l = {
        .type = x->type,
        .window = window_resolve(&attrs->window, x, weights, y),
        .batch = x->shape[0],
        .groups = attrs->groups,
        .inputs = weights->shape[1],
        .outputs = weights->shape[0] / attrs->groups,
        .constant = weights->constant != NULL,
        .all_of_constant = weights->constant && weights->constant->count == view_count(weights),
        .threads = s->threads,
        .tuning = step_tuning(s),
        .direct_only = s->plain,
        .fusion = fusion,
        .x_pitch = view_has_pixels(x) ? view_pixel_pitch(x) : 0,
        .y_pitch = view_pixel_pitch(y),
    };
    for (int i = 0; i < l.window.rank; i++) {
        l.full_size[i] = l.window.axes[i].size;
        l.first_tap[i] = window_trim(&l.window.axes[i]);
    }
    for (int axis = 0; axis < x->rank; axis++) {
        l.x_strides[axis] = x->shape[axis] > 1 ? x->strides[axis] : (axis == 1);
    }
    l.method = choose_method(&l);
    return l;
}

/* ---- Packing ---- */

typedef struct packing_request {
    const conv_layer *layer;
    const float *weights;
} packing_request;

status conv_build_packed(void *context, void **form) {
    const packing_request *request = context;
    *form = slab_alloc(request->layer->packed_bytes);
    if (!*form) {
        return fail_memory();
    }
    request->layer->method->pack(request->layer, request->weights, *form);
    return SPRAT_OK;
}

static status find_packed(conv_layer *l, const view *weights) {
    static const packing usual = {conv_build_packed, slab_free};
    const packing *how = l->method->packing ? l->method->packing : &usual;
    struct {
        view_key weights;
        int64_t method, variant, groups, tuning, first_tap[MAX_SPATIAL], size[MAX_SPATIAL];
    } key = {view_key_of(weights), (intptr_t)l->method, l->packed_variant, l->groups, l->tuning};
    for (int i = 0; i < l->window.rank; i++) {
        key.first_tap[i] = l->first_tap[i];
        key.size[i] = l->window.axes[i].size;
    }
    packing_request request = {l, weights->data};
    return tensor_packed(weights->constant, how, &key, sizeof key, &request, &l->packed);
}

int64_t conv_full_taps(const conv_layer *l) {
    int64_t taps = 1;
    for (int i = 0; i < l->window.rank; i++) {
        taps *= l->full_size[i];
    }
    return taps;
}

int64_t conv_kept_tap(const conv_layer *l, int64_t tap) {
    int64_t kept = 0, span = 1;
    for (int i = l->window.rank - 1; i >= 0; i--) {
        int64_t place = tap % l->full_size[i] - l->first_tap[i];
        if (place < 0 || place >= l->window.axes[i].size) {
            return -1;
        }
        kept += place * span;
        span *= l->window.axes[i].size;
        tap /= l->full_size[i];
    }
    return kept;
}

gemm_b conv_panel_of(const gemm_b *b, int64_t column) {
    return gemm_b_init(b->data + column * b->depth, b->depth,
                       min_i64(b->panel, b->columns - column));
}

/* Transposes a cache-sized piece at a time, since in the weights the taps are innermost. */
static void fill_panel(const conv_layer *l, const float *weights, const gemm_b *b, int64_t count,
                       int64_t column) {
    enum { PIECE = 9 * 1024 };
    float piece[PIECE];
    int64_t taps = conv_full_taps(l), depth = l->inputs * taps;
    int64_t columns = conv_panel_of(b, column).columns, room = PIECE / columns;
    room -= room >= taps ? room % taps : 0;
    for (int64_t first = 0; first < depth; first += room) {
        int64_t rows = min_i64(room, depth - first);
        KERNELS(copy_kernels)
            ->transpose32(piece, columns, weights + column * depth + first, depth, columns, rows);
        for (int64_t row = 0; row < min_i64(rows, taps); row++) {
            int64_t tap = conv_kept_tap(l, (first + row) % taps);
            if (tap >= 0) {
                gemm_b panel = conv_panel_of(&b[tap % count], column);
                gemm_b_fill(&panel, tap / count * l->inputs + (first + row) / taps,
                            ceil_div(rows - row, taps), piece + row * columns, taps * columns, 1);
            }
        }
    }
}

void conv_fill(const conv_layer *l, const float *weights, const gemm_b *b, int64_t count) {
    if (conv_full_taps(l) == 1) {
        gemm_b_fill(b, 0, l->inputs, weights, 1, l->inputs);
        return;
    }
    for (int64_t column = 0; column < b->columns; column += b->panel) {
        fill_panel(l, weights, b, count, column);
    }
}

/* ---- Running ---- */

status conv_layer_prepare(conv_layer *l, const view *weights, arena *plan) {
    if (l->method == &conv_winograd || l->method == &conv_folded) {
        bool suits = false;
        TRY(winograd_suits_weights(weights, &suits));
        l->direct_only = !suits;
        l->method = suits ? l->method : choose_method(l);
    }
    TRY(l->method->plan(l, plan));
    if (l->constant && l->method->reads_weights) {
        tensor_keep(weights->constant);
    }
    return l->constant && l->method->pack ? find_packed(l, weights) : SPRAT_OK;
}

size_t conv_layer_scratch_bytes(const conv_layer *l) {
    return (l->packed ? 0 : l->packed_bytes) + l->shared_bytes +
           (size_t)l->threads * l->worker_bytes;
}

void conv_layer_run(conv_job job, thread_pool *pool) {
    const conv_layer *l = job.layer;
    job.packed = l->packed;
    if (!l->packed && l->method->pack) {
        l->method->pack(l, job.weights, job.scratch);
        job.packed = job.scratch;
        job.scratch += l->packed_bytes;
    }
    l->method->run(&job, pool);
}

bool conv_clamp_bounds(const conv_job *job, bool adds_residual, float *low, float *high) {
    const unary_function *activation = &job->layer->fusion.activation;
    *low = -INFINITY;
    *high = INFINITY;
    if (job->residual && (!adds_residual || job->layer->fusion.residual_last)) {
        return false;
    }
    if (activation->kind == UNARY_RELU) {
        *low = 0;
    } else if (activation->kind == UNARY_CLIP) {
        *low = activation->alpha;
        *high = activation->beta;
    } else {
        return activation->kind == UNARY_IDENTITY;
    }
    return true;
}

void conv_activate_input(const conv_layer *l, float *copy, int64_t count) {
    if (conv_activates_input(l)) {
        KERNELS(unary_kernels)->apply(&l->fusion.input_activation, copy, 0, copy, 0, 1, count);
    }
}

void conv_finish(const conv_job *job, int64_t pixel, int64_t spacing, int64_t pixels,
                 interval channels) {
    const conv_layer *l = job->layer;
    float *y = conv_output_at(job, pixel) + channels.begin;
    int64_t pitch = spacing * l->y_pitch, columns = channels.end - channels.begin;
    bool activates = l->fusion.activation.kind != UNARY_IDENTITY;
    if (activates && l->fusion.residual_last) {
        KERNELS(unary_kernels)->apply(&l->fusion.activation, y, pitch, y, pitch, pixels, columns);
    }
    if (job->residual) {
        const float *residual = job->residual + pixel * l->residual_pitch + channels.begin;
        KERNELS(conv_kernels)
            ->merge_rows(y, pitch, residual, spacing * l->residual_pitch, pixels, columns, true);
    }
    if (activates && !l->fusion.residual_last) {
        KERNELS(unary_kernels)->apply(&l->fusion.activation, y, pitch, y, pitch, pixels, columns);
    }
}
