#pragma once

#include "compiler/ops/sources.h"
#include "runtime/engine.h"

namespace tilestitch::ops {

/// The sides of the squares of results that winograd_convolution() computes at once. Large ones
/// take a quarter of the multiplications. Small ones take four ninths, and round so much less that
/// they multiply in bf16.
constexpr std::int64_t kLargeWinogradTile = 4;
constexpr std::int64_t kSmallWinogradTile = 2;

/// A convolution of [batch, height, width, channels] with [3, 3, groups, channels, outputs],
/// without padding. An infinity in x spreads NaN over whole tiles.
Value winograd_convolution(Value x, Value weight, std::int64_t tile);

/// The tile that by an estimate saves the most time, or 0 if none saves enough or can compute the
/// convolution. The direct way would run on the `faster` engine, if that is not null.
std::int64_t best_winograd_tile(const ir::Node& convolution, const Target& target,
                                const Engine* faster);

}  // namespace tilestitch::ops
