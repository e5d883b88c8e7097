/* A product or a convolution, of any weight format, with the work that follows it:
 *
 *     activation(sum * (scale * gains) + bias + residual), perhaps quantised
 *
 * A core operator counts as one that has nothing fused, so the same code plans and runs both. */
#pragma once

#include "kernels/matrix/gemm.h"
#include "ops/math/matmul.h"
#include "ops/nn/conv.h"
#include "ops/quant/block_matmul.h"

/* The operands, in the order of a fused node's inputs. All but the first two may be left out. */
typedef enum fused_operand {
    FUSED_X,
    FUSED_WEIGHTS,
    FUSED_BIAS,     /* one for each output channel, like the gains */
    FUSED_RESIDUAL, /* a matmul's may repeat along any axis but that of the channels */
    FUSED_GAINS,
    FUSED_X_ZERO,
    FUSED_WEIGHT_ZEROS,
    FUSED_WEIGHT_SCALES,
    FUSED_OUT_SCALE,
    FUSED_OUT_ZERO,
    FUSED_FACTORS, /* of the rotation of x, for rotated weights */
    FUSED_WANTED,  /* bool, against a matmul's leading axes: where false, a row is not needed */
    FUSED_OPERANDS,
} fused_operand;

/* All zeros is nothing. */
typedef struct fusion {
    unary_function input_activation; /* keeps 0 as it is; only for op_conv with one group */
    float scale;                     /* 0 means 1 */
    unary_function activation;
    bool bias_last;       /* a sum must not start from the bias, but have it added */
    bool residual_last;   /* the residual is added after the activation */
    bool unwanted_unread; /* rows that are not wanted may be left unset, rather than zero */
    dtype to;             /* of an integer product: f32, or the type of its codes */
    /* 16 if f32 operands may be rounded to that. 7 or 8 for the codes of op_decode_weights, whose
     * scales are the first gains. Else 0. */
    int bits;
} fusion;

static inline int fusion_rotated_bits(const fusion *f) {
    return f->bits == 16 ? 0 : f->bits;
}

typedef struct fused_attrs {
    union { /* the core operator's */
        matmul_attrs matmul;
        block_matmul_attrs blocks;
        conv_attrs conv;
        conv_transpose_attrs transposed;
    };
    const op *core;
    fusion fusion;
} fused_attrs;

bool fused_convolves(const fused_attrs *attrs);
bool fused_has_integers(const fused_attrs *attrs);

/* The axis of the result, counted from the end, that runs along its channels or columns. */
int fused_channel_axis(const fused_attrs *attrs, int x_rank, int rank);

/* ---- In a graph ---- */

typedef struct fused {
    fused_attrs attrs;
    value *in[FUSED_OPERANDS];
    const char *name;
} fused;

/* Describes a product or a convolution, fused already or not. False for any other node, or NULL. */
bool fused_of(const node *n, fused *result);
value *emit_fused(builder *b, const fused *f);

/* ---- In a plan ---- */

/* The attributes of a step, and which of its inputs each operand is, or -1. */
typedef struct fused_step {
    fused_attrs attrs;
    int8_t inputs[FUSED_OPERANDS];
} fused_step;

fused_step fused_step_of(const step *s);

/* NULL if the operand is left out. */
static inline view *fused_view(const step *s, const fused_step *f, fused_operand operand) {
    return f->inputs[operand] < 0 ? NULL : &s->in[f->inputs[operand]];
}

static inline const void *fused_data(const step *s, const fused_step *f, fused_operand operand) {
    return f->inputs[operand] < 0 ? NULL : s->in[f->inputs[operand]].data;
}

/* Asks for the operands from the bias on to be row-major, but for the residual and the flags. */
void fused_arrange_parameters(const step *s, const fused_step *f);

/* The part of the epilogue that needs no operands. */
gemm_epilogue fusion_epilogue(const fusion *f);

/* For a plan: all of it but the operands and the residual's pitch. A run then binds the operands.
 */
gemm_epilogue fused_epilogue(const step *s, const fused_step *f);
void fused_bind_epilogue(const step *s, const fused_step *f, gemm_epilogue *e);

/* Of an integer product. `room` has that many bytes, for its channels. */
size_t fused_zero_point_bytes(const fused_attrs *attrs, int64_t channels);
gemm_zero_points fused_zero_points(const step *s, const fused_step *f, int64_t channels,
                                   void *room);
