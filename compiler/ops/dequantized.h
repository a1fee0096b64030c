#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "compiler/ops/sources.h"

// Floats that a model computes from bytes, because it came quantised. Front ends spell that in
// primitives, with the bytes as the first operand of each, and broadcasts as the others.
namespace tilestitch::ops {

inline bool is_byte(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }

/// The codes of 2, 4 or 8 bits in each u8, the lowest first. The last axis grows to hold them.
Value fields_of(Value bytes, std::int64_t bits);

/// The least and the greatest of small codes, which keep to 7 bits. Some CPUs multiply those
/// faster.
std::pair<std::int64_t, std::int64_t> range_of_small_codes(DType bytes);
/// Clamps bytes to that range. It is how a front end that has seen the weights tells the passes.
Value as_small_codes(Value bytes);
/// Whether that has made them, before any views and padding with zeros.
bool are_small_codes(Value bytes);

/// Applies these views to another value, the first one first. Those that pad do it with the one
/// number in `fill`, or else with 0.
Value seen_through(const std::vector<Value>& views, Value x, std::optional<Value> fill = {});

/// The dtype that the elements had, before views and casts to wider dtypes.
DType origin_dtype(Value value);

/// The same elements, read from the bytes that they were.
Value as_bytes(Value value);

/// The value with size 1 along every axis where its elements repeat, if those include `axes`.
std::optional<Value> without_repeats(Value value, const Axes& axes);

/// Floats that are `(codes - zero) * scale`, seen through views and padded with zeros.
struct Dequantized {
  Value codes;                 ///< Of bytes, by origin_dtype().
  std::optional<Value> zero;   ///< It has the shape of the codes.
  std::optional<Value> scale;  ///< So has this.
  std::vector<Value> views;    ///< They include the padding. The innermost is first.

  /// The codes as u8, i8 or i16, through the views.
  Value codes_in(DType dtype) const;
  /// The zero point of those codes, and the scale in f32, if they stay the same along that axis of
  /// the last view. Both have size 1 where they repeat. The zero point is an i32 if it is sure to
  /// be some code, and otherwise an f64.
  std::optional<Value> zero_along(std::int64_t axis, DType dtype) const;
  std::optional<Value> scale_along(std::int64_t axis) const;
};

/// It adds nothing to the graph.
std::optional<Dequantized> as_dequantized(Value value);

/// Whether each element takes a little arithmetic on one byte of an input. Unlike
/// as_dequantized(), it allows nibbles, offsets and rounding to 16 bits.
bool is_decoded(Value value);

}  // namespace tilestitch::ops
