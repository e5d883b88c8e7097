/* What the imports of ONNX's and Microsoft's attention operators share. */
#pragma once

#include "formats/onnx/import.h"
#include "ops/nn/attention.h"

/* Reads a required number of heads. */
int64_t onnx_heads(onnx_node *n, const char *name);

/* From [batch, length, heads * depth] to [batch, heads, length, depth], and back. */
value *emit_split_heads(builder *b, value *x, int64_t heads);
value *emit_join_heads(builder *b, value *x);

/* Rotates pairs among the first `width` elements of each head of x, [batch, heads, length, depth];
 * among all of them if `width` is 0. The tables are [batch or 1, length, width / 2]. */
value *emit_rotary_heads(builder *b, value *x, value *cosines, value *sines, int64_t width,
                         bool interleaved);

/* The rest of com.microsoft's Attention or QAttention, given its input projection
 * [batch, length, all three sizes]. It reads their common attributes, and sets both outputs.
 * `mask_index`, `past` and `attention_bias` may be NULL. */
void onnx_packed_attention(onnx_node *n, value *projection, value *mask_index, value *past,
                           value *attention_bias);
