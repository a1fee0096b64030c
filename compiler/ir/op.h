#pragma once

#include <bit>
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
  cast, ordinal, bits_of, neg, abs, bit_not, floor, ceil, trunc, round, sqrt,
  exp, log, tanh, erf, sin, cos,
  expm1, log1p, log2, log10, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, erfc, lgamma,
  add, sub, mul, div, rem, pow, atan2, copysign, max, min,
  bit_and, bit_or, bit_xor, shift_left, shift_right, threefry, eq, ne, lt, le, select,
  copy, concat, gather, scatter, reduce, scan, sort, matmul, packed_matmul, routed_matmul,
  attention, flex_attention, attention_backward, dequantize,
  softmax, convolution, hadamard,
  call, cond, while_loop, measure, check, update, collective, wait, external,
};
// clang-format on

/// The elements that `hadamard` mixes. A larger block spreads an outlier further, and takes longer.
constexpr std::int64_t kHadamardBlock = 64;

/// An element of the matrix that `hadamard` multiplies by. Sylvester's spreads an outlier over its
/// block, but it would gather a block of equal elements into one. So some rows are negated, by a
/// bent function, whose own transform is flat.
constexpr float hadamard_sign(std::uint64_t row, std::uint64_t column) {
  return (std::popcount(row & column) + std::popcount(row / 8 & row % 8)) % 2 == 0 ? 1 : -1;
}

/// Attention with no more queries than this waits for its keys and values, as in decoding.
constexpr std::int64_t kMostFewQueries = 16;

/// The parts of `attention_backward` take the keys in turns, this many at a time.
constexpr std::int64_t kKeysOfTurn = 128;

/// Four-bit weights come in groups. Byte n has weight n in its low half, and weight n + 16 in its
/// high half. Then come a step and a lowest integer: a weight is lowest + step * half, as an i8.
namespace nibbles {
constexpr std::int64_t kGroup = 32;
constexpr std::int64_t kGroupBytes = kGroup / 2 + 2;
/// A larger step counts as this one, with which 15 steps span a byte.
constexpr std::int64_t kLargestStep = 17;
}  // namespace nibbles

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

/// Whether it is attention with a table of blocks, and a body that is the rule for each score.
inline bool is_ruled(Op op) { return op == Op::flex_attention || op == Op::attention_backward; }

/// The value that `op` leaves every other unchanged with. Only operators that reduce have one.
std::optional<Number> identity_of(Op op, DType dtype);

}  // namespace tilestitch::ir
