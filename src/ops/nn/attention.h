/* Scaled dot-product attention, for f32. */
#pragma once

#include "graph/builder.h"
#include "kernels/functions.h"

/* Q is [..., queries, depth], K is [..., keys, depth] and V is [..., keys, value depth]. Leading
 * axes broadcast, and Q may have a multiple of the others' heads, which is the last of those axes.
 *
 * The rest may be left out. MASK broadcasts against [..., queries, keys]: f32 is added to the
 * scores, and bool is true where a key is visible. The next three broadcast against the leading
 * axes. OFFSETS (int64) is the position among the keys of the first query, for the windows.
 * LENGTHS (int64) hides the keys from there on. SINKS is one more score, of a key with no value.
 * WANTED (bool) broadcasts against [..., queries]: where it is false the result is left unset. */
extern const op op_attention;
enum {
    ATTENTION_Q,
    ATTENTION_K,
    ATTENTION_V,
    ATTENTION_MASK,
    ATTENTION_OFFSETS,
    ATTENTION_LENGTHS,
    ATTENTION_SINKS,
    ATTENTION_WANTED,
    ATTENTION_INPUTS,
};

/* How many of an input's last axes are not leading ones. */
static inline int attention_own_axes(int input) {
    return input <= ATTENTION_MASK ? 2 : input == ATTENTION_WANTED ? 1 : 0;
}

enum { WINDOW_OPEN = -1 };

typedef struct attention_attrs {
    float scale;
    bool scale_by_depth; /* also divide the scores by the square root of the depth */
    float softcap;       /* if above 0, scores become softcap * tanh(score / softcap) */
    /* How many keys a query sees before and after its own position, or WINDOW_OPEN. Causal
     * attention has a right window of 0. */
    int64_t left_window, right_window;
    attention_empty_rows empty_rows;
} attention_attrs;

/* Attention, or one stage of it, composed of plain operators, for any float type. Q, K and V have
 * rank 4, and there are no sinks. */
typedef enum attention_stage {
    STAGE_SCORES,
    STAGE_CAPPED,
    STAGE_MASKED,
    STAGE_WEIGHTS,
    STAGE_RESULT,
} attention_stage;
value *emit_attention_stage(builder *b, const attention_attrs *attrs,
                            value *const inputs[ATTENTION_INPUTS], attention_stage stage);
