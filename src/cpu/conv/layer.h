/* One convolution on real sizes, and the methods that compute it. Outputs are channels last. */
#pragma once

#include "cpu/weights.h"
#include "ops/nn/conv.h"

/* activation(convolution of input_activation(x) + bias + residual). All zeros is nothing. */
typedef struct conv_fusion {
    unary_function input_activation; /* keeps 0 as it is; only for one group, and not transposed */
    unary_function activation;
    bool residual_last; /* add the residual after the activation instead */
} conv_fusion;

typedef struct conv_layer {
    dtype type;
    /* Without the taps that only meet padding. */
    window_geometry window;
    int64_t first_tap[MAX_SPATIAL], full_size[MAX_SPATIAL];
    int64_t batch, groups;
    int64_t inputs, outputs; /* the channels of one group */
    int64_t unread_inputs;   /* of a folded layer: the last channels, which its last tap lacks */
    bool constant;           /* the weights */
    bool all_of_constant;    /* and not a slice of one */
    int threads;
    gemm_tuning tuning;
    bool direct_only;  /* Winograd's algorithm must not be used */
    int64_t most_rows; /* if set, it is computed by its method's `run_rows` */

    int64_t x_strides[MAX_RANK];
    int64_t x_pitch; /* 0 unless x has pixels */
    int64_t y_pitch, residual_pitch;
    conv_fusion fusion;

    const struct conv_method *method;
    /* The method's `plan` sets these. */
    void *plan;
    int64_t packed_variant; /* tells apart the ways in which it packs one set of weights */
    size_t packed_bytes, shared_bytes, worker_bytes;

    const void *packed; /* NULL if the weights are packed on each run */
} conv_layer;

typedef struct conv_job {
    const conv_layer *layer;
    const float *x, *weights;
    const float *bias, *residual; /* or NULL */
    float *y;
    const gemm_source *source; /* or NULL: stands in for the x of a pointwise conv_direct layer */
    int64_t x_first, y_first;  /* the pixels that they start at, when they hold only some rows */
    const void *packed;
    byte_range upcoming; /* the weights of what runs next, to fetch */
    char *scratch;       /* shared_bytes, then worker_bytes for each thread */
} conv_job;

typedef struct conv_method {
    bool needs_pixels;  /* else x may have any strides */
    bool reads_weights; /* as they are, while it runs */
    status (*plan)(conv_layer *l, arena *plan);
    void (*pack)(const conv_layer *l, const float *weights, void *packed); /* optional */
    void (*run)(const conv_job *job, thread_pool *pool);
    /* Optional: computes a band of the first axis of one image, of up to `most_rows`. */
    void (*run_rows)(const conv_job *job, int64_t image, interval rows, char *scratch);
    const packing *packing; /* optional, for a form that can stand in for the weights */
} conv_method;

extern const conv_method conv_plain, conv_direct, conv_depthwise, conv_narrow, conv_winograd,
    conv_folded, conv_thin;

/* Whether the method can compute the layer, and is the one to. They do not look at strides. */
bool conv_suits_direct(const conv_layer *l);
bool conv_suits_depthwise(const conv_layer *l);
bool conv_suits_narrow(const conv_layer *l);
bool conv_suits_winograd(const conv_layer *l);
bool conv_suits_folded(const conv_layer *l);
bool conv_suits_thin(const conv_layer *l);

/* Describes a layer that a step runs, and picks its method. */
conv_layer conv_layer_of(const step *s, const conv_attrs *attrs, conv_fusion fusion, const view *x,
                         const view *weights, const view *y);

/* Plans the layer, and packs its weights if they are constant. Their values may change its method.
 */
status conv_layer_prepare(conv_layer *l, const view *weights, arena *plan);
size_t conv_layer_scratch_bytes(const conv_layer *l);

/* Runs a job whose `packed` is not set yet, and whose scratch has conv_layer_scratch_bytes(). */
void conv_layer_run(conv_job job, thread_pool *pool);

/* ---- For methods ---- */

/* From this many columns on, paired products repay their set-up even in awkward shapes. */
enum { CONV_WIDE = 256 };

static inline size_t whole_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

/* One of `parts` nearly equal shares of [0, count). */
static inline interval share_of(int64_t count, int64_t parts, int64_t part) {
    int64_t size = count / parts, extra = count % parts;
    return (interval){part * size + min_i64(part, extra),
                      (part + 1) * size + min_i64(part + 1, extra)};
}

/* For plain loops, in f32 or f64. */
static inline double conv_item(dtype type, const void *data, int64_t index) {
    return type == SPRAT_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

static inline void conv_set_item(dtype type, void *data, int64_t index, double item) {
    if (type == SPRAT_F64) {
        ((double *)data)[index] = item;
    } else {
        ((float *)data)[index] = (float)item;
    }
}

static inline float *conv_output_at(const conv_job *job, int64_t pixel) {
    return job->y + (pixel - job->y_first) * job->layer->y_pitch;
}

static inline bool conv_activates_input(const conv_layer *l) {
    return l->fusion.input_activation.kind != UNARY_IDENTITY;
}

/* In place, on a copy of some inputs. */
void conv_activate_input(const conv_layer *l, float *copy, int64_t count);

static inline char *conv_worker_scratch(const conv_job *job, int worker) {
    return job->scratch + job->layer->shared_bytes + (size_t)worker * job->layer->worker_bytes;
}

/* The `build` of every method's packing. It is freed with slab_free(). */
status conv_build_packed(void *context, void **form);

/* The taps of the weights, with those that the window has dropped. */
int64_t conv_full_taps(const conv_layer *l);

/* A tap's number in the window, from its number in the weights; -1 if it was dropped. */
int64_t conv_kept_tap(const conv_layer *l, int64_t tap);

/* One panel of a packed matrix, as a matrix. */
gemm_b conv_panel_of(const gemm_b *b, int64_t column);

/* Deals the weights of b->columns outputs out to `count` matrices: tap t goes to matrix t % count,
 * from row t / count * inputs on. */
void conv_fill(const conv_layer *l, const float *weights, const gemm_b *b, int64_t count);

/* Whether a kernel that can clamp, and perhaps add a residual first, does all that is fused. If
 * not, the bounds are infinite, and conv_finish() must follow. */
bool conv_clamp_bounds(const conv_job *job, bool adds_residual, float *low, float *high);

/* Applies the residual and the activation to `pixels` outputs that lie `spacing` pixels apart. */
void conv_finish(const conv_job *job, int64_t pixel, int64_t spacing, int64_t pixels,
                 interval channels);

/* For a conv_depthwise layer: computes some outputs, numbered through the batch. */
void conv_depthwise_pixels(const conv_job *job, interval pixels, char *scratch);
