#pragma once

#include <optional>
#include <unordered_map>
#include <variant>
#include <vector>

#include "compiler/ops/sources.h"

namespace tilestitch::onnx {

using ir::Value;

/// Sizes that a file has cast to floats may be halved, and so on, before they are rounded.
struct Fraction {
  Sym numerator;
  std::int64_t denominator = 1;
};

/// Where an element is first computed. Only a run tells its value.
struct Place {
  Value value;
  std::int64_t position = 0;
};

using Element = std::variant<Number, Fraction, Place>;
using Elements = std::vector<Element>;

/// The element as a size, unless it is unknown or no integer.
std::optional<Sym> as_size(const Element& element);

/// Works out the small tensors of one graph while that is built. ONNX computes shapes, axes and
/// bounds with its ordinary operators, and this turns them back into numbers and sizes.
class KnownValues {
 public:
  /// Whether it has a constant number of elements, and no more than `most`.
  static bool is_small(Value value, std::int64_t most = 4096);

  /// In row-major order. The value must be small.
  const Elements& of(Value value);

  /// Tells what an input holds.
  void add(Value input, const Tensor& data) { inputs_[input.id()] = data; }
  /// Tells what a step has measured. Later values can then be sizes too.
  void add(const Place& place, const Sym& size);

 private:
  Elements compute(Value value) const;
  std::optional<Element> element_of(const ir::Node& node, const Shape& index) const;
  std::optional<Element> gathered(const ir::Node& gather, const Shape& index) const;
  std::optional<Element> total_of(const ir::Node& reduce) const;
  const Element& at(Value value, const Shape& index) const;

  std::unordered_map<int, Elements> known_;  ///< By id.
  std::unordered_map<int, Tensor> inputs_;
};

/// What an elementwise primitive gives, if that can be said in sizes.
std::optional<Element> apply_to_sizes(ir::Op op, const Elements& operands, DType result);

}  // namespace tilestitch::onnx
