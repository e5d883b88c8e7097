#include "ops/catalogue.h"

#include <string.h>

#include "ops/attention.h"
#include "ops/block_matmul.h"
#include "ops/check.h"
#include "ops/container.h"
#include "ops/control.h"
#include "ops/conv.h"
#include "ops/decode_blocks.h"
#include "ops/deform.h"
#include "ops/delay.h"
#include "ops/distances.h"
#include "ops/elementwise.h"
#include "ops/elimination.h"
#include "ops/fourier.h"
#include "ops/gather.h"
#include "ops/integer_product.h"
#include "ops/lookup.h"
#include "ops/matmul.h"
#include "ops/murmur_hash.h"
#include "ops/norm.h"
#include "ops/pack.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/random.h"
#include "ops/range.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/sampling.h"
#include "ops/scatter.h"
#include "ops/segment.h"
#include "ops/select.h"
#include "ops/shape.h"
#include "ops/similarity.h"
#include "ops/strings.h"
#include "ops/tabular.h"
#include "ops/trees.h"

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
    &op_deform_sample,
    &op_delay,
    &op_densify,
    &op_dequantize,
    &op_determinant,
    &op_dft,
    &op_direct_lookup,
    &op_draw,
    &op_duels,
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
    &op_suppress,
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
