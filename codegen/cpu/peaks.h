#pragma once

#include <vector>

#include "compiler/fusion/kernel.h"

namespace tilestitch::codegen::cpu {

/// By id, the instructions that take from a term the highest of all such terms, as softmax does.
/// They are never positive, so their exponential cannot overflow, and is cheaper.
std::vector<bool> find_below_peak(const fusion::Kernel& kernel);

}  // namespace tilestitch::codegen::cpu
