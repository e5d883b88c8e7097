/* Every table of operators: a declaration and a row for each. */
#include "formats/onnx/reader.h"

extern const onnx_op_table onnx_microsoft_recurrent_ops;
extern const onnx_op_table onnx_microsoft_nbits_ops;
extern const onnx_op_table onnx_microsoft_int8_ops;
extern const onnx_op_table onnx_quantize_ops;
extern const onnx_op_table onnx_recurrent_ops;
extern const onnx_op_table onnx_signal_ops;
extern const onnx_op_table onnx_image_ops, onnx_microsoft_image_ops;
extern const onnx_op_table onnx_indexing_ops, onnx_microsoft_indexing_ops;
extern const onnx_op_table onnx_conv_ops, onnx_microsoft_conv_ops, onnx_pool_ops;
extern const onnx_op_table onnx_random_ops;
extern const onnx_op_table onnx_shape_ops, onnx_microsoft_shape_ops;
extern const onnx_op_table onnx_retired_ops;
extern const onnx_op_table onnx_microsoft_block_ops;
extern const onnx_op_table onnx_preview_block_ops;
extern const onnx_op_table onnx_block_ops;
extern const onnx_op_table onnx_elementwise_ops;
extern const onnx_op_table onnx_activation_ops;
extern const onnx_op_table onnx_microsoft_activation_ops;
extern const onnx_op_table onnx_reduce_ops;
extern const onnx_op_table onnx_norm_ops;
extern const onnx_op_table onnx_microsoft_norm_ops;
extern const onnx_op_table onnx_attention_ops, onnx_microsoft_attention_ops;
extern const onnx_op_table onnx_matmul_ops, onnx_microsoft_matmul_ops;
extern const onnx_op_table onnx_ml_feature_ops, onnx_ml_linear_ops, onnx_ml_tree_ops;
extern const onnx_op_table onnx_string_ops, onnx_microsoft_string_ops;
extern const onnx_op_table onnx_pack_ops;
extern const onnx_op_table onnx_loss_ops;
extern const onnx_op_table onnx_container_ops;
extern const onnx_op_table onnx_control_ops;

// clang-format off
const onnx_op_table *const onnx_op_tables[] = {
    &onnx_microsoft_recurrent_ops,
    &onnx_microsoft_nbits_ops,
    &onnx_microsoft_int8_ops,
    &onnx_quantize_ops,
    &onnx_recurrent_ops,
    &onnx_signal_ops,
    &onnx_image_ops,
    &onnx_microsoft_image_ops,
    &onnx_indexing_ops,
    &onnx_microsoft_indexing_ops,
    &onnx_conv_ops,
    &onnx_microsoft_conv_ops,
    &onnx_pool_ops,
    &onnx_random_ops,
    &onnx_shape_ops,
    &onnx_microsoft_shape_ops,
    &onnx_retired_ops,
    &onnx_microsoft_block_ops,
    &onnx_preview_block_ops,
    &onnx_block_ops,
    &onnx_elementwise_ops,
    &onnx_activation_ops,
    &onnx_microsoft_activation_ops,
    &onnx_reduce_ops,
    &onnx_norm_ops,
    &onnx_microsoft_norm_ops,
    &onnx_attention_ops,
    &onnx_microsoft_attention_ops,
    &onnx_matmul_ops,
    &onnx_microsoft_matmul_ops,
    &onnx_ml_feature_ops,
    &onnx_ml_linear_ops,
    &onnx_ml_tree_ops,
    &onnx_string_ops,
    &onnx_microsoft_string_ops,
    &onnx_pack_ops,
    &onnx_loss_ops,
    &onnx_container_ops,
    &onnx_control_ops,
    NULL,
};
// clang-format on
