#pragma once

#include <string>

#include "frontends/onnx/call.h"

// What converters demand of their inputs.
namespace tilestitch::onnx {

/// Refuses the node unless every element of `condition` is true. What cannot be told yet is checked
/// at each call.
void require(Call& call, Value condition, const std::string& message);
void require(Call& call, const Guard& guard, const std::string& message);

/// An input that must have floats. Those of 16 bits are widened.
Value float_input(Call& call, int input);

/// An input that must have integers, in i64.
Value integer_input(Call& call, int input);

/// An input that must have one element, with rank 0.
Value scalar_input(Call& call, int input, DType dtype);

/// The same as a size, which is measured if it depends on data.
Sym size_input(Call& call, int input, std::int64_t typical);

/// An attribute that must be at least 1.
std::int64_t positive_attribute(const Call& call, std::string_view name,
                                std::optional<std::int64_t> otherwise = {});

}  // namespace tilestitch::onnx
