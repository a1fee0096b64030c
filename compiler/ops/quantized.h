#pragma once

#include "compiler/ops/sources.h"
#include "runtime/engine.h"

// Products in 8-bit integers that need no calibration. docs/precision.md gives the method.
namespace tilestitch::ops {

/// Integers from -127 to 127, or in u8 those plus 128, and what to multiply them by.
struct Quantized {
  Value integers;
  Value scales;  ///< One for each index of the first axis. Its other axes have size 1.
};

/// Whether an engine can multiply bytes of these sizes. Its sums have 32 bits.
bool fits_an_engine(const Sym& depth, const Sym& columns);

/// The exact product, in i32, of a matrix of u8 or i8 and one of i8, on the engine of `target`.
Value byte_matmul(Value left, Value right, const Target& target);

/// Whether a product of this depth, with this many columns, saves more than it takes to quantise
/// its left operand. Each element that is quantised is in `uses` of its rows.
bool quantizing_pays(const Sym& depth, const Sym& columns, std::int64_t uses = 1);

/// Pads the last axis with zeros, rotates it if it fills a block, and rounds the result.
Quantized quantize(Value x, DType dtype);

/// `left` is [rows, depth], and holds what quantize() has made for the engine of `target`. `weight`
/// is [columns, ...] in f32, with the axes that the depth was made of. The result is in f32, and
/// has yet to be multiplied by the left operand's scales.
Value quantized_matmul(Value left, Value weight, const Target& target);

}  // namespace tilestitch::ops
