#pragma once

#include <map>
#include <optional>

#include "compiler/ops/indexing.h"

// Reading a tensor between its elements.
namespace tilestitch::onnx {

using ir::Value;

/// Along one axis, the places that are read. The first axis of both values counts them, and the
/// others broadcast to the result.
struct Taps {
  /// Whole numbers. As floats they may lie outside the axis, and as integers they may not.
  Value places;
  std::optional<Value> weights{};
};

/// How much an element counts, by its distance.
struct Filter {
  bool is_cubic = false;
  double sharpness = -0.75;  ///< Keys' coefficient `a`.

  std::int64_t radius() const { return is_cubic ? 2 : 1; }
  Taps around(Value positions) const { return around(positions, radius(), std::nullopt); }
  /// `reach` taps on each side. Distances are multiplied by `scale`, which widens the filter.
  Taps around(Value positions, const Sym& reach, std::optional<Value> scale) const;
};

/// One tap, without a weight.
Taps only_at(Value places);

/// A size in the dtype of `model`.
Value size_like(Value model, const Sym& size);
Value is_within(Value places, const Sym& extent);
/// The nearest places within the axis, in i64.
Value indices_within(Value places, const Sym& extent);

/// What lies around a tensor.
enum class Outside : std::uint8_t { edges, zeros };

/// The weighted sum, or another reduction, of x at every combination of one tap for each axis in
/// `taps`. The other axes have subscripts. It is all gathers and arithmetic, so it fuses.
Value blend(Value x, ops::Subscripts subscripts, const std::map<std::int64_t, Taps>& taps,
            Outside outside, ir::Op combine = ir::Op::add);

/// Rounds and saturates for an integer dtype.
Value as_pixels(Value blended, DType dtype);

}  // namespace tilestitch::onnx
