#pragma once

#include "compiler/ops/sources.h"
#include "runtime/engine.h"

namespace tilestitch::ops {

/// The side of the squares of results that winograd_convolution() computes at once.
constexpr std::int64_t kWinogradTile = 4;

/// A convolution of [batch, height, width, channels] with [3, 3, channels, outputs], without
/// padding, in a quarter of the multiplications. An infinity in x spreads NaN over whole tiles.
Value winograd_convolution(Value x, Value weight);

/// Whether that can compute the convolution, and by an estimate of both ways saves enough time.
/// The direct way would run on the `faster` engine, if that is not null.
bool winograd_pays(const ir::Node& convolution, const Target& target, const Engine* faster);

}  // namespace tilestitch::ops
