#pragma once

#include "compiler/ops/quantized.h"
#include "runtime/engine.h"

// Products on a target's engine for 8-bit integers.
namespace tilestitch::ops {

/// Whether an engine can multiply bytes of these sizes. Its sums have 32 bits.
bool fits_an_engine(const Sym& depth, const Sym& columns);

/// The exact product, in i32, of a matrix of u8 or i8 and one of i8.
Value byte_matmul(Value left, Value right, const Target& target);

/// Whether a product of this depth, with this many columns, saves more than it takes to quantise
/// its left operand. Each element that is quantised is in `uses` of its rows.
bool quantizing_pays(const Sym& depth, const Sym& columns, std::int64_t uses = 1);

/// `left` is [rows, depth], and holds what quantize() has made for the engine. The weights have the
/// axes that the depth was made of. The result is in f32, and has yet to be multiplied by the left
/// operand's scales. If `left` is a batch, each of its matrices takes its share of the columns.
Value quantized_matmul(Value left, const Quantized& weights, const Target& target);

}  // namespace tilestitch::ops
