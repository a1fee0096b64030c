#include "frontends/onnx/operators/table.h"

#include <unordered_map>

#include "base/check.h"

namespace tilestitch::onnx {

const Operator* find_operator(std::string_view name) {
  static const auto* const table = [] {  // Never destroyed: calls may outlast main().
    auto* all = new std::unordered_map<std::string_view, Operator>;
    for (const auto part : {
             activation_operators,    attention_operators,
             block_operators,         block_weight_operators,
             byte_product_operators,  cached_attention_operators,
             control_operators,       detection_operators,
             determinant_operators,   einsum_operators,
             elementwise_operators,   filter_operators,
             fourier_operators,       fused_attention_operators,
             fused_layer_operators,   fused_product_operators,
             indexing_operators,      linear_attention_operators,
             normalization_operators, packing_operators,
             probability_operators,   product_operators,
             quantizing_operators,    rearranging_operators,
             recurrent_operators,     reduction_operators,
             requantizing_operators,  resize_operators,
             sampling_operators,      sequence_operators,
             source_operators,        view_operators,
             window_operators,
         }) {
      for (const Operator& it : part())
        ensure(all->emplace(it.name, it).second, "an operator has two rows");
    }
    return all;
  }();
  const auto found = table->find(name);
  return found == table->end() ? nullptr : &found->second;
}

}  // namespace tilestitch::onnx
