#pragma once

#include "frontends/onnx/call.h"

// What ops:: has, for operands whose sizes must agree but may be spelled differently.
namespace tilestitch::onnx {

/// An elementwise primitive as ONNX has it: the operands broadcast, and have one dtype.
Value broadcast_and_apply(Call& call, ir::Op op, std::vector<Value> operands);

Value matrix_product(Builder& builder, Value a, Value b);

Value concatenation(Builder& builder, std::vector<Value> parts, std::int64_t axis);

/// The same along a new axis.
Value stack(Builder& builder, std::vector<Value> parts, std::int64_t axis);

/// The inverse of a concatenation. The lengths must add up to the axis.
std::vector<Value> parts_along(Builder& builder, Value x, std::int64_t axis, const Shape& lengths);

}  // namespace tilestitch::onnx
