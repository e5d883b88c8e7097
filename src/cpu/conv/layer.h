/* One convolution on real sizes, and the methods that compute it. Outputs are channels last. */
#pragma once

#include "cpu/cache.h"
#include "cpu/fused.h"
#include "cpu/weights.h"

typedef struct conv_layer {
    dtype type, weight_type, y_type;
    /* Without the taps that only meet padding. */
    window_geometry window;
    int64_t first_tap[MAX_SPATIAL], full_size[MAX_SPATIAL];
    int64_t batch, groups;
    int64_t inputs, outputs; /* the channels of one group */
    int64_t unread_inputs;   /* of a folded layer: the last channels, which its last tap lacks */
    bool constant;           /* the weights */
    bool all_of_constant;    /* and not a slice of one */
    int threads;
    const char *cache;
    gemm_accuracy accuracy;
    bool direct_only;  /* Winograd's algorithm must not be used */
    int64_t most_rows; /* if set, it is computed by its method's `run_rows` */

    int64_t x_strides[MAX_RANK];
    int64_t x_pitch; /* 0 unless x has pixels */
    int64_t y_pitch, residual_pitch;
    fusion fusion;
    /* Where a pixel's bytes are not whole steps, the matrix has `padding` empty rows after each
     * segment of `segment_taps` taps. Else both are 0. */
    int64_t segment_taps, padding;

    const struct conv_method *method;
    /* The method's `plan` sets these. */
    void *plan;
    int64_t packed_variant; /* tells apart the ways in which it packs one set of weights */
    size_t packed_bytes, shared_bytes, worker_bytes;

    const void *packed; /* NULL if the weights are packed on each run */
} conv_layer;

typedef struct conv_job {
    const conv_layer *layer;
    const void *x, *weights;
    void *y;
    gemm_epilogue epilogue; /* of the whole layer */
    gemm_zero_points zeros;
    rotation rotation;         /* of each pixel, for rotated weights */
    const gemm_source *source; /* or NULL: stands in for the x of a pointwise conv_direct layer */
    int64_t x_first, y_first;  /* the pixels that they start at, when they hold only some rows */
    const void *packed;
    byte_range upcoming; /* the weights of what runs next, to fetch */
    char *scratch;       /* shared_bytes, then worker_bytes for each thread */
} conv_job;

typedef struct conv_method {
    char name[24];
    bool needs_pixels;  /* else x may have any strides */
    bool reads_weights; /* as they are, while it runs */
    status (*plan)(conv_layer *l, arena *plan);
    /* Optional. Gives how many of `packed_bytes` it needed in the end. */
    size_t (*pack)(const conv_layer *l, const void *weights, void *packed);
    /* For one whose packed form holds pointers. `start` is where `pack` began. */
    void (*relink)(const conv_layer *l, const void *weights, void *start, relinking r);
    void (*run)(const conv_job *job, thread_pool *pool);
    /* Optional: computes a band of the first axis of one image, of up to `most_rows`. */
    void (*run_rows)(const conv_job *job, int64_t image, interval rows, char *scratch);
    const packing *packing; /* optional, for a form that can stand in for the weights */
} conv_method;

extern const conv_method conv_plain, conv_direct, conv_depthwise, conv_narrow, conv_winograd,
    conv_folded, conv_thin, conv_planar, conv_depthwise_int8;

/* Whether the method can compute the layer, and is the one to. Only the last looks at strides. */
bool conv_suits_direct(const conv_layer *l);
bool conv_suits_depthwise(const conv_layer *l);
bool conv_suits_depthwise_int8(const conv_layer *l);
bool conv_suits_narrow(const conv_layer *l);
bool conv_suits_winograd(const conv_layer *l);
bool conv_suits_folded(const conv_layer *l);
bool conv_suits_thin(const conv_layer *l);
bool conv_suits_planar(const conv_layer *l);

/* Describes a layer that a step runs, and picks its method. */
conv_layer conv_layer_of(const step *s, const conv_attrs *attrs, const fusion *f, const view *x,
                         const view *weights, const view *y);
conv_layer conv_transposed_layer_of(const step *s, const conv_transpose_attrs *attrs,
                                    const fusion *f);

/* Plans the layer, and packs its weights if they are constant. Their values may change its method.
 */
status conv_layer_prepare(conv_layer *l, const view *weights, arena *plan);
size_t conv_layer_scratch_bytes(const conv_layer *l);

/* Runs a job whose `packed` is not set yet, and whose scratch has conv_layer_scratch_bytes(). */
void conv_layer_run(conv_job *job, thread_pool *pool);

/* ---- For methods ---- */

/* From this many columns on, paired products repay their set-up even in awkward shapes. */
enum { CONV_WIDE = 256 };

static inline size_t whole_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static inline void *conv_output_at(const conv_job *job, int64_t pixel, int64_t channel) {
    const conv_layer *l = job->layer;
    int64_t size = l->y_type == SPRAT_F32 ? 4 : (int64_t)dtype_size(l->y_type);
    return (char *)job->y + ((pixel - job->y_first) * l->y_pitch + channel) * size;
}

/* Of the numbers of the epilogue. */
static inline size_t conv_float_size(const conv_layer *l) {
    return l->type == SPRAT_F64 ? sizeof(double) : sizeof(float);
}

/* The bias, if a kernel may start its sums from it. Else it is NULL, and conv_finish() adds it. */
static inline const void *conv_early_bias(const conv_job *job, int64_t channel) {
    const gemm_epilogue *e = &job->epilogue;
    bool early = e->bias && !job->layer->fusion.bias_last && !gemm_epilogue_scales(e);
    return early ? (const char *)e->bias + (size_t)channel * conv_float_size(job->layer) : NULL;
}

static inline bool conv_is_rotated(const conv_layer *l) {
    return fusion_rotated_bits(&l->fusion) != 0;
}

static inline bool conv_activates_input(const conv_layer *l) {
    return l->fusion.input_activation.kind != UNARY_IDENTITY;
}

/* Whether x cannot be read as it is: it is activated, its bytes are signed, or they are padded. */
static inline bool conv_changes_input(const conv_layer *l) {
    return conv_activates_input(l) || l->type == SPRAT_I8 || l->segment_taps;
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

/* In the matrix of a group, the rows that the first `taps` taps take. */
static inline int64_t conv_matrix_rows(const conv_layer *l, int64_t taps) {
    return taps * l->inputs + (l->padding ? taps / l->segment_taps * l->padding : 0);
}

/* The format for a matrix of the layer's weights. Only with `tunes` may it be a fast one. */
gemm_b conv_choose_format(const conv_layer *l, int64_t depth, int64_t columns, bool tunes);

/* Deals the weights of b->columns outputs out to `count` matrices: tap t goes to matrix t % count,
 * from row conv_matrix_rows(t / count) on. */
void conv_fill(const conv_layer *l, const void *weights, const gemm_b *b, int64_t count);

/* Whether a kernel that can clamp, and perhaps add a residual first, does all that is fused. If
 * not, the bounds are infinite, and conv_finish() must follow. */
bool conv_clamp_bounds(const conv_job *job, bool adds_residual, float *low, float *high);

/* Applies the epilogue, but for conv_early_bias(), to `pixels` outputs that lie `spacing` pixels
 * apart. */
void conv_finish(const conv_job *job, int64_t pixel, int64_t spacing, int64_t pixels,
                 interval channels);

/* For a conv_depthwise layer: computes some outputs, numbered through the batch. */
void conv_depthwise_pixels(const conv_job *job, interval pixels, char *scratch);
