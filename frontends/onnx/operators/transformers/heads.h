#pragma once

#include "frontends/onnx/call.h"

// Sequences with several heads, as [batch, heads, length, width].
namespace tilestitch::onnx {

/// From and to [batch, length, heads * width].
Value split_heads(Builder& builder, Value x, const Sym& heads);
Value merged_heads(Value x);

/// Each head several times in a row, so that there are this many.
Value repeated_heads(Builder& builder, Value x, const Sym& heads);

/// The keys or values of earlier tokens, and then x.
Value after_past(Builder& builder, Value past, Value x);

/// Turns pairs of the first elements of each head, by angles that are [batch, length, pairs]. The
/// two of a pair are neighbours if they are `interleaved`, and otherwise as far apart as there are
/// pairs.
Value rotated(Builder& builder, Value x, Value cosines, Value sines, bool interleaved);

}  // namespace tilestitch::onnx
