#pragma once

#include <vector>

#include "compiler/ops/sources.h"

namespace tilestitch::ops {

/// Reverse-mode differentiation. It adds to the graph the gradient of sum(outputs * cotangents)
/// with respect to each of `wanted`. One that the outputs do not depend on gets zeros.
std::vector<Value> gradients(const std::vector<Value>& outputs,
                             const std::vector<Value>& cotangents,
                             const std::vector<Value>& wanted);

/// A new value equal to x, whose gradient counts only the uses made of it.
Value alias(Value x);
/// The same, but no gradient flows through it.
Value detach(Value x);

}  // namespace tilestitch::ops
