#include "cpu/conv/layer.h"

#include <string.h>

#include "base/slab.h"
#include "cpu/conv/windows.h"
#include "cpu/conv/winograd.h"
#include "kernels/conv/conv.h"
#include "kernels/copy.h"
#include "kernels/unary.h"

static const conv_method *choose_method(const conv_layer *l) {
    if (conv_is_rotated(l)) {
        return &conv_direct;
    }
    if (dtype_is_int8(l->type)) {
        return conv_suits_depthwise_int8(l) ? &conv_depthwise_int8 : &conv_direct;
    }
    if (!gemm_takes(l->type) || l->inputs == 0 || window_input_count(&l->window) == 0) {
        return &conv_plain;
    }
    if (l->type != SPRAT_F32) {
        return conv_suits_direct(l) ? &conv_direct : &conv_plain;
    }
    if (conv_suits_planar(l)) {
        return &conv_planar;
    }
    if (conv_suits_depthwise(l)) {
        return &conv_depthwise;
    }
    if (conv_suits_narrow(l)) {
        return &conv_narrow;
    }
    if (conv_suits_winograd(l) && cpu_switch("winograd") >= 0) {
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

conv_layer conv_layer_of(const step *s, const conv_attrs *attrs, const fusion *f, const view *x,
                         const view *weights, const view *y) {
    conv_layer l = {
        .type = x->type,
        .weight_type = weights->type,
        .y_type = y->type,
        .window = window_resolve(&attrs->window, x, weights, y),
        .batch = x->shape[0],
        .groups = attrs->groups,
        .inputs = weights->shape[1],
        .outputs = weights->shape[0] / attrs->groups,
        .constant = weights->constant != NULL,
        .all_of_constant = weights->constant && weights->constant->count == view_count(weights),
        .threads = s->threads,
        .cache = s->target.cache,
        .accuracy = step_accuracy(s, f),
        .direct_only = s->target.plain,
        .fusion = *f,
        .x_pitch = view_has_pixels(x) ? view_pixel_pitch(x) : 0,
        .y_pitch = view_pixel_pitch(y),
    };
    for (int i = 0; i < l.window.rank; i++) {
        /* Empty weights may claim a window of any size. */
        l.window.axes[i].size = l.inputs > 0 ? l.window.axes[i].size : 1;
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

typedef struct packing_key {
    view_key weights;
    char method[sizeof conv_direct.name];
    int64_t variant, groups, accuracy, rotated_bits, segment_taps;
    int64_t first_tap[MAX_SPATIAL], size[MAX_SPATIAL];
} packing_key;

typedef struct packing_request {
    const conv_layer *layer;
    const view *weights;
    packing_key key;
} packing_request;

static size_t pack_layer(const void *context, void *form) {
    const packing_request *request = context;
    return request->layer->method->pack(request->layer, request->weights->data, form);
}

static void relink_layer(const void *context, relinking r) {
    const packing_request *request = context;
    if (request->layer->method->relink) {
        request->layer->method->relink(request->layer, request->weights->data, r.form, r);
    }
}

status conv_build_packed(void *context, void **form) {
    const packing_request *request = context;
    form_recipe recipe = {.cache = request->layer->cache,
                          .most_bytes = request->layer->packed_bytes,
                          .pack = pack_layer,
                          .relink = relink_layer,
                          .context = request,
                          .sources = {request->weights->constant},
                          .key = &request->key,
                          .key_size = sizeof request->key};
    return form_create(&recipe, form);
}

static status find_packed(conv_layer *l, const view *weights) {
    static const packing usual = {.build = conv_build_packed, .destroy = slab_free};
    const packing *how = l->method->packing ? l->method->packing : &usual;
    packing_request request = {.layer = l,
                               .weights = weights,
                               .key = {.weights = view_key_of(weights),
                                       .variant = l->packed_variant,
                                       .groups = l->groups,
                                       .accuracy = l->accuracy,
                                       .rotated_bits = fusion_rotated_bits(&l->fusion),
                                       .segment_taps = l->segment_taps}};
    memcpy(request.key.method, l->method->name, sizeof request.key.method);
    for (int i = 0; i < l->window.rank; i++) {
        request.key.first_tap[i] = l->first_tap[i];
        request.key.size[i] = l->window.axes[i].size;
    }
    TRY(tensor_packed(weights->constant, how, &request.key, sizeof request.key, &request,
                      &l->packed));
    l->packed_bytes = slab_size(l->packed);
    return SPRAT_OK;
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

gemm_b conv_choose_format(const conv_layer *l, int64_t depth, int64_t columns, bool tunes) {
    gemm_request request = {.weights = {.type = l->weight_type,
                                        .depth = depth,
                                        .columns = columns,
                                        .rotated_bits = fusion_rotated_bits(&l->fusion)},
                            .constant = l->constant,
                            .accuracy = tunes ? l->accuracy : GEMM_PLAIN};
    return gemm_b_choose(&request, NULL);
}

/* Transposes a cache-sized piece at a time, since in the weights the taps are innermost. */
static void fill_panel(const conv_layer *l, const float *weights, const gemm_b *b, int64_t count,
                       int64_t column) {
    enum { PIECE = 9 * 1024 };
    float piece[PIECE];
    int64_t taps = conv_full_taps(l), depth = l->inputs * taps;
    int64_t columns = min_i64(b->panel, b->columns - column), room = PIECE / columns;
    room -= room >= taps ? room % taps : 0;
    for (int64_t first = 0; first < depth; first += room) {
        int64_t rows = min_i64(room, depth - first);
        KERNELS(copy_kernels)
            ->transpose32(piece, columns, weights + column * depth + first, depth, columns, rows);
        for (int64_t row = 0; row < min_i64(rows, taps); row++) {
            int64_t tap = conv_kept_tap(l, (first + row) % taps);
            if (tap >= 0) {
                gemm_weights part = gemm_floats(piece + row * columns, ceil_div(rows - row, taps),
                                                columns, taps * columns, 1);
                gemm_b_fill(&b[tap % count], tap / count * l->inputs + (first + row) / taps, column,
                            &part);
            }
        }
    }
}

void conv_fill(const conv_layer *l, const void *weights, const gemm_b *b, int64_t count) {
    int64_t taps = conv_full_taps(l);
    if (taps > 1 && l->weight_type == SPRAT_F32) {
        for (int64_t column = 0; column < b->columns; column += b->panel) {
            fill_panel(l, weights, b, count, column);
        }
        return;
    }
    gemm_weights part = {.type = l->weight_type,
                         .depth = l->inputs,
                         .columns = b->columns,
                         .row_stride = taps,
                         .column_stride = l->inputs * taps};
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t kept = conv_kept_tap(l, tap);
        part.data = (const char *)weights + (size_t)tap * dtype_size(part.type);
        if (kept >= 0) {
            gemm_b_fill(&b[kept % count], conv_matrix_rows(l, kept / count), 0, &part);
        }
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
    /* Only integers, which have no plain loop, stage windows that are nearly all padding. */
    if (dtype_is_int8(l->weight_type) &&
        windows_padded_pixels(l) * (double)(l->batch * l->groups * l->inputs) > MAX_ELEMENTS) {
        return fail(SPRAT_ERROR_LIMIT, "the padded input is too large");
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

void conv_layer_run(conv_job *job, thread_pool *pool) {
    const conv_layer *l = job->layer;
    job->packed = l->packed;
    if (!l->packed && l->method->pack) {
        l->method->pack(l, job->weights, job->scratch);
        job->packed = job->scratch;
        job->scratch += l->packed_bytes;
    }
    l->method->run(job, pool);
}

bool conv_clamp_bounds(const conv_job *job, bool adds_residual, float *low, float *high) {
    const gemm_epilogue *e = &job->epilogue;
    bool does_all = gemm_epilogue_only_clamps(e) && !gemm_epilogue_scales(e) &&
                    conv_early_bias(job, 0) == e->bias &&
                    (!e->residual || (adds_residual && !e->residual_last));
    float_range bounds = gemm_epilogue_bounds(does_all ? e : &(gemm_epilogue){0});
    *low = bounds.low;
    *high = bounds.high;
    return does_all;
}

void conv_activate_input(const conv_layer *l, float *copy, int64_t count) {
    if (conv_activates_input(l)) {
        KERNELS(unary_kernels)->apply(&l->fusion.input_activation, copy, 0, copy, 0, 1, count);
    }
}

void conv_finish(const conv_job *job, int64_t pixel, int64_t spacing, int64_t pixels,
                 interval channels) {
    const conv_layer *l = job->layer;
    gemm_epilogue e = gemm_epilogue_at(&job->epilogue, conv_float_size(l), pixel, channels.begin);
    e.bias = conv_early_bias(job, 0) ? NULL : e.bias;
    e.residual_pitch *= spacing;
    void *y = conv_output_at(job, pixel, channels.begin);
    gemm_sums sums = {.data = y,
                      .out = y,
                      .rows = pixels,
                      .columns = channels.end - channels.begin,
                      .pitch = spacing * l->y_pitch,
                      .out_pitch = spacing * l->y_pitch};
    if (!gemm_epilogue_is_empty(&e)) {
        gemm_finish(l->type, &e, &sums);
    }
}
