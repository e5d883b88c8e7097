#include "ops/nn/window.h"

#include <inttypes.h>

const char *const window_padding_names[] = {"explicit", "same_upper", "same_lower", NULL};

static status check_range(const char *name, const int64_t *values) {
    for (int i = 0; i < MAX_SPATIAL; i++) {
        if (values[i] < 0 || values[i] > WINDOW_LIMIT) {
            return fail(SPRAT_ERROR_MODEL, "a window's %s of %" PRId64 " is out of range", name,
                        values[i]);
        }
    }
    return SPRAT_OK;
}

static status check_attributes(const window *w) {
    if (w->rank < 0 || w->rank > MAX_SPATIAL) {
        return fail(SPRAT_ERROR_MODEL, "a window has 1 to %d axes, not %d", MAX_SPATIAL, w->rank);
    }
    TRY(check_range("size", w->size));
    TRY(check_range("stride", w->stride));
    TRY(check_range("dilation", w->dilation));
    TRY(check_range("pad", w->pad_before));
    return check_range("pad", w->pad_after);
}

static status merge_rank(const char *name, const fact *f, int *rank) {
    if (!f || f->rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    if (f->rank < 3) {
        return fail(SPRAT_ERROR_SHAPE, "the %s must have at least 3 axes", name);
    }
    if (*rank != RANK_UNKNOWN && *rank != f->rank - 2) {
        return fail(SPRAT_ERROR_SHAPE, "the %s must have %d axes, for a window with %d", name,
                    *rank + 2, *rank);
    }
    *rank = f->rank - 2;
    return SPRAT_OK;
}

static status find_size(const window *w, const fact *weights, int axis, dim *size) {
    dim stated = dim_of(w->size[axis]);
    *size = weights ? fact_dim(weights, axis + 2) : stated;
    if (w->size[axis] > 0) {
        if (dim_differ(*size, stated)) {
            return fail(SPRAT_ERROR_SHAPE,
                        "the window's size on axis %d is %" PRId64
                        ", but that of the weights is %s",
                        axis + 2, w->size[axis], dim_label(*size).text);
        }
        *size = stated;
    }
    if (dim_is_fixed(*size) && (size->value < 1 || size->value > WINDOW_LIMIT)) {
        return fail(SPRAT_ERROR_SHAPE, "a window's size of %" PRId64 " is out of range",
                    size->value);
    }
    return SPRAT_OK;
}

status window_check(const window *w, const fact *x, const fact *weights, int *rank, dim *sizes) {
    TRY(check_attributes(w));
    *rank = w->rank > 0 ? w->rank : RANK_UNKNOWN;
    TRY(merge_rank("weights", weights, rank));
    TRY(merge_rank("input", x, rank));
    for (int axis = 0; axis < *rank; axis++) {
        TRY(find_size(w, weights, axis, &sizes[axis]));
    }
    return SPRAT_OK;
}

dim window_extent(const window *w, int axis, dim size) {
    dim gaps = dim_mul(dim_sub(size, dim_of(1)), dim_of(window_dilation(w, axis)));
    return dim_add(gaps, dim_of(1));
}

static dim output_size(const window *w, int axis, dim input, dim extent) {
    dim stride = dim_of(window_stride(w, axis));
    if (w->padding != WINDOW_EXPLICIT) {
        return dim_ceil_div(input, stride);
    }
    dim before_end = dim_add(input, dim_of(w->pad_before[axis]));
    dim room = dim_sub(dim_add(before_end, dim_of(w->pad_after[axis])), extent);
    if (!w->ceil_mode) {
        return dim_add(dim_div(room, stride), dim_of(1));
    }
    dim last = dim_ceil_div(room, stride);
    dim count = dim_add(last, dim_of(1));
    if (dim_at_most(dim_of(w->pad_after[axis] + stride.value), extent)) {
        return count;
    }
    /* The last window is left out if it would start in the padding at the end. */
    return dim_max(last, dim_min(count, dim_ceil_div(before_end, stride)));
}

status window_infer(const window *w, const fact *x, const fact *weights, fact *y) {
    int rank = RANK_UNKNOWN;
    dim sizes[MAX_SPATIAL];
    TRY(window_check(w, x, weights, &rank, sizes));
    if (rank == RANK_UNKNOWN) {
        return SPRAT_OK;
    }
    TRY(fact_set_rank(y, rank + 2));
    y->shape[0] = fact_dim(x, 0);
    y->shape[1] = fact_dim(x, 1);
    for (int axis = 0; axis < rank; axis++) {
        dim input = fact_dim(x, axis + 2);
        dim extent = window_extent(w, axis, sizes[axis]);
        dim output = output_size(w, axis, input, extent);
        if (dim_is_fixed(output) && output.value < (dim_is(input, 0) ? 0 : 1)) {
            return fail(SPRAT_ERROR_SHAPE,
                        "axis %d has size %s, which even with its padding is less than the "
                        "window's extent of %s",
                        axis + 2, dim_label(input).text, dim_label(extent).text);
        }
        y->shape[axis + 2] = output;
    }
    return SPRAT_OK;
}

window_geometry window_resolve(const window *w, const view *x, const view *weights, const view *y) {
    window_geometry g = {.rank = x->rank - 2};
    for (int i = 0; i < g.rank; i++) {
        window_axis *a = &g.axes[i];
        *a = (window_axis){
            .input = x->shape[i + 2],
            .output = y->shape[i + 2],
            .size = weights ? weights->shape[i + 2] : w->size[i],
            .stride = window_stride(w, i),
            .dilation = window_dilation(w, i),
            .pad_before = w->pad_before[i],
            .pad_after = w->pad_after[i],
        };
        if (w->padding != WINDOW_EXPLICIT) {
            int64_t reach = (a->output - 1) * a->stride + (a->size - 1) * a->dilation + 1;
            int64_t total = max_i64(reach - a->input, 0);
            a->pad_before = (total + (w->padding == WINDOW_SAME_LOWER)) / 2;
            a->pad_after = total - a->pad_before;
        }
    }
    return g;
}

int window_map_axis(const window *w, const fact *weights, int axis, bool per_channel) {
    if (axis < 2) {
        return axis == 0 || per_channel ? axis : AXIS_NONE;
    }
    int i = axis - 2;
    bool single_tap = weights ? dim_is(fact_dim(weights, axis), 1) : w->size[i] == 1;
    bool padded = w->pad_before[i] != 0 || w->pad_after[i] != 0;
    return single_tap && !padded && window_stride(w, i) == 1 ? axis : AXIS_NONE;
}

void view_set_channels_last(view *v) {
    int order[MAX_RANK] = {0};
    for (int i = 1; i < v->rank - 1; i++) {
        order[i] = i + 1;
    }
    order[v->rank - 1] = 1;
    view_set_order(v, order);
}

bool view_has_pixels(const view *v) {
    int64_t span = view_pixel_pitch(v);
    if (span < v->shape[1] || (v->shape[1] > 1 && v->strides[1] != 1)) {
        return false;
    }
    for (int axis = v->rank - 1; axis >= 0; axis--) {
        if (axis != 1 && v->shape[axis] > 1) {
            if (v->strides[axis] != span) {
                return false;
            }
            span *= v->shape[axis];
        }
    }
    return true;
}

void view_want_pixels(view *v) {
    if (!view_has_pixels(v)) {
        view_set_channels_last(v);
    }
}

int64_t view_pixel_pitch(const view *v) {
    for (int axis = v->rank - 1; axis >= 0; axis--) {
        if (axis != 1 && v->shape[axis] > 1) {
            return v->strides[axis];
        }
    }
    return v->shape[1];
}

void window_input_strides(const window_geometry *g, int64_t pitch, int64_t *strides) {
    for (int i = g->rank - 1; i >= 0; i--) {
        strides[i] = pitch;
        pitch *= g->axes[i].input;
    }
}
