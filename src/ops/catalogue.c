#include "ops/catalogue.h"

#include <string.h>

#include "ops/control/container.h"
#include "ops/control/control.h"
#include "ops/index/gather.h"
#include "ops/index/scatter.h"
#include "ops/index/select.h"
#include "ops/math/best_similarity.h"
#include "ops/math/elementwise.h"
#include "ops/math/elimination.h"
#include "ops/math/fourier.h"
#include "ops/math/matmul.h"
#include "ops/math/random.h"
#include "ops/math/reduce.h"
#include "ops/math/squared_distances.h"
#include "ops/ml/lookup.h"
#include "ops/ml/tabular.h"
#include "ops/ml/trees.h"
#include "ops/nn/attention.h"
#include "ops/nn/conv.h"
#include "ops/nn/deform_sample.h"
#include "ops/nn/norm.h"
#include "ops/nn/pool.h"
#include "ops/nn/recurrent.h"
#include "ops/nn/resize.h"
#include "ops/nn/sampling.h"
#include "ops/quant/block_matmul.h"
#include "ops/quant/decode_blocks.h"
#include "ops/quant/decode_weights.h"
#include "ops/quant/integer_product.h"
#include "ops/quant/pack.h"
#include "ops/quant/quantize.h"
#include "ops/shape/check.h"
#include "ops/shape/delay.h"
#include "ops/shape/pad.h"
#include "ops/shape/range.h"
#include "ops/shape/shape.h"
#include "ops/sparse/segment.h"
#include "ops/text/murmur_hash.h"
#include "ops/text/strings.h"

// clang-format off
const op *const core_ops[] = {
    &op_arg_extreme,
    &op_attention,
    &op_best_similarity,
    &op_binary,
    &op_bit_cast,
    &op_block_matmul,
    &op_border,
    &op_box,
    &op_box_is_full,
    &op_cast,
    &op_check,
    &op_concat,
    &op_conv,
    &op_conv_integer,
    &op_conv_transpose,
    &op_cumulative,
    &op_decode_blocks,
    &op_decode_weights,
    &op_deform_sample,
    &op_delay,
    &op_densify,
    &op_dequantize,
    &op_determinant,
    &op_dft,
    &op_direct_lookup,
    &op_draw,
    &op_one_vs_one,
    &op_expand,
    &op_full_match,
    &op_gather,
    &op_gather_elements,
    &op_gather_nd,
    &op_grid_sample,
    &op_identity,
    &op_if,
    &op_inverse,
    &op_join_text,
    &op_label_group,
    &op_label_join,
    &op_layer_norm,
    &op_letter_case,
    &op_loop,
    &op_matmul,
    &op_matmul_integer,
    &op_mel_weights,
    &op_move_axis,
    &op_murmur_hash,
    &op_ngrams,
    &op_nonzero,
    &op_normalize,
    &op_pack,
    &op_pad,
    &op_pool,
    &op_pool_argmax,
    &op_quantization_range,
    &op_quantize,
    &op_random,
    &op_range,
    &op_recurrent,
    &op_reduce,
    &op_reshape,
    &op_resize,
    &op_reverse_lookup,
    &op_roi_pool,
    &op_scan,
    &op_scatter_elements,
    &op_scatter_nd,
    &op_segment_owner,
    &op_segment_rank,
    &op_segment_reduce,
    &op_sequence_join,
    &op_sequence_split,
    &op_shape,
    &op_slice,
    &op_softmax,
    &op_sparse_product,
    &op_split_text,
    &op_squared_distances,
    &op_squeeze,
    &op_stft,
    &op_non_max_suppression,
    &op_tokenize,
    &op_top_k,
    &op_transpose,
    &op_trees,
    &op_unary,
    &op_unbox,
    &op_unique,
    &op_unpack,
    &op_unsqueeze,
    &op_unzip_map,
    &op_where,
    &op_zip_maps,
    NULL,
};
// clang-format on

const op *core_op_named(const char *name) {
    const op *const *o = core_ops;
    while (*o && strcmp((*o)->name, name) != 0) {
        o++;
    }
    return *o;
}
