#pragma once

#include "compiler/ops/scaled_codes.h"
#include "runtime/target.h"

// Products whose right operand the graph lays out, in the order in which an engine reads it.
namespace tilestitch::ops {

/// For the target's best engine that takes these operands, in that many parts.
Value packed_matmul(Value a, Value b, const Target& target, int parts = 1);

/// The same for four-bit weights. `groups` is [columns, bytes], as Op::dequantize takes them.
Value packed_matmul_of_nibbles(Value a, Value groups, const Target& target);

/// `a` is a matrix of f32 or bf16, which is what the weights are decoded to.
Value packed_matmul(Value a, const ScaledCodes& b, const Target& target);

}  // namespace tilestitch::ops
