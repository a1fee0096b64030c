#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "tilestitch/tensor.h"

namespace tilestitch {

namespace detail {
class Trace;
}

/// A tensor inside a function that jit() is tracing. It has a type but no elements, and it is of
/// no use once that function has returned.
class Value {
 public:
  /// Captures a tensor as a weight of the traced function. Every call reads its current elements,
  /// unless the option `freeze` is on: then the first call for each set of shapes may copy them.
  Value(const Tensor& weight);

  DType dtype() const;
  Sizes shape() const;

 private:
  friend class detail::Trace;
  Value(std::shared_ptr<detail::Trace> trace, int id) : trace_(std::move(trace)), id_(id) {}

  std::shared_ptr<detail::Trace> trace_;
  int id_;
};

/// A Value or a plain number. Operators broadcast and promote their operands as PyTorch does.
class Operand {
 public:
  Operand(Value value) : content_(std::move(value)) {}
  Operand(const Tensor& weight) : content_(Value(weight)) {}
  Operand(std::integral auto number) : content_(static_cast<std::int64_t>(number)) {}
  Operand(std::floating_point auto number) : content_(static_cast<double>(number)) {}

 private:
  friend class detail::Trace;
  std::variant<Value, std::int64_t, double> content_;
};

// Elementwise. Division is of real numbers, also for integers.
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value operator-(const Value& x);
Value equal(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value minimum(const Operand& a, const Operand& b);
Value pow(const Operand& base, const Operand& exponent);
Value where(const Value& condition, const Operand& chosen, const Operand& otherwise);
Value cast(const Value& x, DType dtype);
Value abs(const Value& x);
Value sqrt(const Value& x);
Value rsqrt(const Value& x);
Value exp(const Value& x);
Value log(const Value& x);
Value tanh(const Value& x);
Value erf(const Value& x);
Value sin(const Value& x);
Value cos(const Value& x);

// Shapes. Negative axes count from the end, and one size of a reshape may be -1.
Value reshape(const Value& x, const Sizes& shape);
Value permute(const Value& x, const Sizes& axes);
Value transpose(const Value& x, std::int64_t first_axis, std::int64_t second_axis);
Value broadcast_to(const Value& x, const Sizes& shape);
Value narrow(const Value& x, std::int64_t axis, std::int64_t start, std::int64_t length);
Value concat(const std::vector<Value>& parts, std::int64_t axis);
/// The i64 values from 0 to count - 1.
Value arange(std::int64_t count);
/// The rows of `table` at `indices`. A bad index throws IndexError when the function runs.
Value embedding(const Value& table, const Value& indices);

// Reductions. With `keep`, the reduced axes stay, with size 1.
Value sum(const Value& x, const Sizes& axes, bool keep = false);
Value mean(const Value& x, const Sizes& axes, bool keep = false);
Value amax(const Value& x, const Sizes& axes, bool keep = false);
Value amin(const Value& x, const Sizes& axes, bool keep = false);
Value argmax(const Value& x, std::int64_t axis, bool keep = false);

// Neural networks.
Value matmul(const Value& a, const Value& b);
Value relu(const Value& x);
Value sigmoid(const Value& x);
Value silu(const Value& x);
Value gelu(const Value& x);
Value softmax(const Value& x, std::int64_t axis = -1);
Value log_softmax(const Value& x, std::int64_t axis = -1);
/// Over the last axes, as many as the weight has.
Value layer_norm(const Value& x, const Value& weight, const Value& bias, double epsilon = 1e-5);
/// Over the last axis.
Value rms_norm(const Value& x, const Value& weight, double epsilon = 1e-6);

struct AttentionOptions {
  /// Added to the scores or, if it is bool, true where a query may see a key.
  std::optional<Value> mask{};
  bool causal = false;
  /// Default: 1 / sqrt(the width of a query).
  std::optional<double> scale{};
};

/// Scaled dot-product attention on [..., heads, tokens, width]. Groups of query heads may share
/// one key and value head.
Value attention(const Value& query, const Value& key, const Value& value,
                const AttentionOptions& options = {});

}  // namespace tilestitch
