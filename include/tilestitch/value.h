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
/// @addtogroup values
/// @{

namespace detail {
class Trace;
struct Slot;
}  // namespace detail

/// A place in the caller's source, which errors and reports name.
using Location = std::source_location;

/// The dtype and shape of a Value.
struct TensorType {
  /// The type of the elements.
  DType dtype = DType::f32;
  /// The size of each axis.
  Dims shape{};
};

/// The type as text, such as "f32[s0, 768]".
std::string to_string(const TensorType& type);

/// A tensor inside a function that is being traced. It is of no use once that function has
/// returned. Copies of a Value are the same tensor, so an update in place shows in all of them.
class Value {
 public:
  /// Captures a tensor as a weight of the traced function. Every call reads its current elements,
  /// unless the option `freeze` is on: then the first call for each set of shapes may copy them.
  Value(const Tensor& weight);

  /// The type of its elements.
  DType dtype() const;
  /// The size of each axis.
  Dims shape() const;
  /// The size of one axis. Negative axes count from the end.
  Dim size(std::int64_t axis) const;
  /// The number of elements.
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
  /// Takes a Value.
  Operand(Value value, Location here = Location::current())
      : content_(std::move(value)), location_(here) {}
  /// Captures a tensor as a weight.
  Operand(const Tensor& weight, Location here = Location::current())
      : content_(Value(weight)), location_(here) {}
  /// Takes an integer or a Dim.
  Operand(const DimLike auto& number, Location here = Location::current())
      : content_(Dim(number)), location_(here) {}
  /// Takes a floating-point number.
  Operand(std::floating_point auto number, Location here = Location::current())
      : content_(static_cast<double>(number)), location_(here) {}

 private:
  friend class detail::Trace;

  std::variant<Value, Dim, double> content_;
  Location location_;
};

/// @}
}  // namespace tilestitch
