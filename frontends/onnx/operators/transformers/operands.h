#pragma once

#include "frontends/onnx/operators/checks.h"

// What the operators of transformers ask of their attributes and inputs.
namespace tilestitch::onnx {

/// For an attribute that files spell out, but whose other values are not supported.
void expect_default(const Call& call, std::string_view attribute, std::int64_t value);

/// The size of each of so many equal parts of the last axis of x.
Sym width_of_parts(Builder& builder, Value x, const Sym& parts);

/// x as it broadcasts to the shape, with sizes that are spelled as there or are 1.
Value fitted_to(Builder& builder, Value x, const Shape& shape);

/// The sum has the type of x.
Value with_bias(Builder& builder, Value x, std::optional<Value> bias);

/// The rows of a table at these positions.
Value rows_at(Value table, Value positions);

/// The first result of another operator, which is a part of a fused one.
Value result_of(std::string_view op, Call call);

}  // namespace tilestitch::onnx
