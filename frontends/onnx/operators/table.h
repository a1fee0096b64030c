#pragma once

#include <vector>

#include "frontends/onnx/call.h"

namespace tilestitch::onnx {

using ir::Op;
using Operators = std::vector<Operator>;

/// By NodeDef::op(). Null if there is none.
const Operator* find_operator(std::string_view name);

// Each file in this folder has one part of the table.
Operators activation_operators();
Operators attention_operators();
Operators block_operators();
Operators block_weight_operators();
Operators byte_product_operators();
Operators cached_attention_operators();
Operators control_operators();
Operators detection_operators();
Operators determinant_operators();
Operators einsum_operators();
Operators elementwise_operators();
Operators filter_operators();
Operators fourier_operators();
Operators fused_attention_operators();
Operators fused_layer_operators();
Operators fused_product_operators();
Operators indexing_operators();
Operators linear_attention_operators();
Operators normalization_operators();
Operators packing_operators();
Operators probability_operators();
Operators product_operators();
Operators quantizing_operators();
Operators rearranging_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators requantizing_operators();
Operators resize_operators();
Operators sampling_operators();
Operators sequence_operators();
Operators source_operators();
Operators view_operators();
Operators window_operators();

}  // namespace tilestitch::onnx
