#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <source_location>
#include <string>
#include <variant>

#include "tilestitch/dim.h"
#include "tilestitch/tensor.h"

namespace tilestitch {

namespace detail {
class Trace;
struct Slot;
}  // namespace detail

using Location = std::source_location;

struct TensorType {
  DType dtype = DType::f32;
  Dims shape{};
};

/// "f32[s0, 768]"
std::string to_string(const TensorType& type);

/// A tensor inside a function that is being traced. It is of no use once that function has
/// returned. Copies of a Value are the same tensor, so an update in place shows in all of them.
class Value {
 public:
  /// Captures a tensor as a weight of the traced function. Every call reads its current elements,
  /// unless the option `freeze` is on: then the first call for each set of shapes may copy them.
  Value(const Tensor& weight);

  DType dtype() const;
  Dims shape() const;
  /// Negative axes count from the end.
  Dim size(std::int64_t axis) const;
  Dim numel() const;

  /// Whether its one element is not zero. That must be known while tracing: see item().
  explicit operator bool() const;

 private:
  friend class detail::Trace;
  explicit Value(std::shared_ptr<detail::Slot> slot) : slot_(std::move(slot)) {}

  std::shared_ptr<detail::Slot> slot_;
};

/// What an operator takes: a Value, a Tensor to capture, or a number. It notes where the operator
/// is called.
class Operand {
 public:
  Operand(Value value, Location here = Location::current())
      : content_(std::move(value)), location_(here) {}
  Operand(const Tensor& weight, Location here = Location::current())
      : content_(Value(weight)), location_(here) {}
  Operand(const DimLike auto& number, Location here = Location::current())
      : content_(Dim(number)), location_(here) {}
  Operand(std::floating_point auto number, Location here = Location::current())
      : content_(static_cast<double>(number)), location_(here) {}

 private:
  friend class detail::Trace;

  std::variant<Value, Dim, double> content_;
  Location location_;
};

}  // namespace tilestitch
