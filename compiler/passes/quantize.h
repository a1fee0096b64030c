#pragma once

#include <optional>

#include "compiler/passes/freeze.h"

// What quantize_weights() chooses, for those who quantise weights ahead of it.
namespace tilestitch::ir {

bool quantizing_product_pays(Value x, Value weights);

/// Which operand of a product or a lookup has weights that are worth quantising.
std::optional<int> operand_to_quantize(const Node& node, const std::vector<BindingTime>& known);

}  // namespace tilestitch::ir
