#pragma once

#include <string_view>
#include <vector>

#include "compiler/fusion/kernel.h"

namespace tilestitch::codegen::cpu {

/// By id, a function that can stand in for an exp at less cost, or nothing. Most of exp's work on
/// exponents serves its two ends, and softmax and sigmoid each need only one of them.
std::vector<std::string_view> find_cheaper_exponentials(const fusion::Kernel& kernel);

}  // namespace tilestitch::codegen::cpu
