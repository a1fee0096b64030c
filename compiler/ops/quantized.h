#pragma once

#include <optional>

#include "compiler/ops/sources.h"
#include "tilestitch/options.h"

// Tensors as integers with scales, which need no calibration. docs/precision.md gives the method.
namespace tilestitch::ops {

/// What makes the integers of activations unsigned.
constexpr std::int64_t kZeroPoint = 128;

struct Quantized {
  /// Integers from -127 to 127. In u8, activations are those plus kZeroPoint, and weights are
  /// groups of nibbles.
  Value codes;
  Value scales;  ///< One for each index of the first axis. Its other axes have size 1.
};

/// Pads the last axis with zeros, and rotates it if it fills a block.
Value rotate(Value x);

/// Scales what rotate() gives. The codes are floats from -127 to 127.
Quantized before_rounding(Value x);

/// Rounds what rotate() gives to integers of that dtype.
Quantized quantize(Value x, DType dtype);

/// Whether int4 gives four bits to weights of this shape. Others keep eight. Here and below, the
/// first axis may have the columns of several matrices.
bool suits_nibbles(const Shape& weights, std::int64_t matrices = 1);

/// The weights of a product, as [columns, ...] in f32, in int8 or int4.
Quantized quantize_weights(Value weights, Precision precision, std::int64_t matrices = 1);

/// The same, unless they are made of stored integers already. Then those are used.
Quantized weights_as_integers(Value weights, Precision precision, std::int64_t matrices = 1);

/// Whether an embedding table is so large that its memory matters.
bool quantizing_table_pays(const Type& table);

/// What a value shows, through views and casts between floats.
Value under_casts(Value value);

/// Whether a value is a view or a cast of what Op::dequantize gives.
bool is_stored_quantized(Value weights);

/// Of weights, in i8.
Value integers_of(Value codes);

/// What Op::dequantize gives, in other operators. The last axis keeps its padding.
Value dequantize(const Quantized& weights);

}  // namespace tilestitch::ops
