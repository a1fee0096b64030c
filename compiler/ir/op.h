#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/number.h"

namespace tilestitch::ir {

/// The primitives. docs/graph.md gives their operands, attributes and meaning. The comparisons stay
/// side by side, and `external` stays last.
// clang-format off
enum class Op : std::uint8_t {
  input, constant, literal, iota,
  reshape, permute, broadcast, slice, strided,
  cast, ordinal, neg, abs, bit_not, floor, ceil, trunc, round, sqrt,
  exp, log, tanh, erf, sin, cos,
  expm1, log1p, log2, log10, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, erfc, lgamma,
  add, sub, mul, div, rem, pow, atan2, copysign, max, min,
  bit_and, bit_or, bit_xor, shift_left, shift_right, threefry, eq, ne, lt, le, select,
  copy, concat, gather, scatter, reduce, scan, sort, matmul, packed_matmul, attention,
  softmax, convolution, hadamard,
  call, cond, while_loop, measure, check, update, collective, wait, external,
};
// clang-format on

/// The elements that `hadamard` mixes. A larger block spreads an outlier further, and takes longer.
constexpr std::int64_t kHadamardBlock = 64;

enum class Family : std::uint8_t {
  source,       ///< Has no operands.
  view,         ///< Picks elements of its operand by index arithmetic alone.
  elementwise,  ///< Its operands have the shape of its result.
  other,
  /// Stands for several primitives, until the passes that look for it have run. Saved programs
  /// and records have none.
  whole,
  /// Runs between kernels, and has any number of results. It may have effects, so no pass removes
  /// it, merges it, or moves it past another step.
  step,
};

struct OpInfo {
  static constexpr int kVariadic = -1;

  Op op;
  std::string_view name;
  Family family;
  int arity;
  std::uint8_t categories;  ///< A bit for each Category that the operands may have.
  int cost;                 ///< Roughly, vector instructions for each vector of results.

  bool accepts(DType dtype) const {
    return (categories >> static_cast<int>(category_of(dtype)) & 1) != 0;
  }
};

const OpInfo& info(Op op);
std::string to_string(Op op);
std::optional<Op> find_op(std::string_view name);

inline bool is_comparison(Op op) { return op >= Op::eq && op <= Op::le; }

/// The value that `op` leaves every other unchanged with. Only operators that reduce have one.
std::optional<Number> identity_of(Op op, DType dtype);

}  // namespace tilestitch::ir
