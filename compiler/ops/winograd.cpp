// The minimal filtering algorithms F(4x4, 3x3), interpolating at 0, 1, -1, 2, -2 and infinity, and
// F(2x2, 3x3), at 0, 1, -1 and infinity.
#include "compiler/ops/winograd.h"

#include <array>
#include <span>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

using Line = std::vector<Value>;

using Taps = std::array<double, 3>;

constexpr auto kLargeTaps = std::to_array<Taps>({{1.0 / 4, 0, 0},
                                                 {-1.0 / 6, -1.0 / 6, -1.0 / 6},
                                                 {-1.0 / 6, 1.0 / 6, -1.0 / 6},
                                                 {1.0 / 24, 1.0 / 12, 1.0 / 6},
                                                 {1.0 / 24, -1.0 / 12, 1.0 / 6},
                                                 {0, 0, 1}});
constexpr auto kSmallTaps =
    std::to_array<Taps>({{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}});

Line to_points(const Line& d) {
  if (d.size() == kSmallTaps.size()) return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
  const Value even = d[4] - d[2] * 4.0;
  const Value odd = d[3] - d[1] * 4.0;
  const Value far_even = d[4] - d[2];
  const Value far_odd = (d[3] - d[1]) * 2.0;
  return {(d[0] - d[2]) * 4.0 + far_even,
          even + odd,
          even - odd,
          far_even + far_odd,
          far_even - far_odd,
          d[5] - d[3] - far_odd * 2.0};
}

Line from_points(const Line& m) {
  const Value even = m[1] + m[2];
  const Value odd = m[1] - m[2];
  const Value far_even = m[3] + m[4];
  const Value far_odd = m[3] - m[4];
  return {m[0] + even + far_even, odd + far_odd * 2.0, even + far_even * 4.0,
          odd + far_odd * 8.0 + m[5]};
}

/// Applies `transform` to the columns and then the rows of a square.
template <class Element>
Line along_both(Line (*transform)(const Line&), std::int64_t side, const Element& element) {
  std::vector<Line> rows;
  for (std::int64_t column = 0; column < side; ++column) {
    Line line;
    for (std::int64_t row = 0; row < side; ++row) line.push_back(element(row, column));
    line = transform(line);
    rows.resize(line.size());
    for (std::size_t row = 0; row < line.size(); ++row) rows[row].push_back(line[row]);
  }
  Line all;
  for (const Line& row : rows) std::ranges::copy(transform(row), std::back_inserter(all));
  return all;
}

/// [points, groups, channels, outputs]
Value weights_at_points(Value weight, std::span<const Taps> taps) {
  std::vector<float> products;
  for (const Taps& down : taps) {
    for (const Taps& across : taps) {
      for (int tap = 0; tap < 9; ++tap)
        products.push_back(static_cast<float>(down.at(tap / 3) * across.at(tap % 3)));
    }
  }
  const Value mixing =
      constant(weight.graph(), Tensor::from({std::ssize(products) / 9, 9}, products));
  return reshape(matmul(mixing, reshape(weight, {9, -1})),
                 {-1, weight.size(2), weight.size(3), weight.size(4)});
}

// These two take [points, groups, tiles, channels] and the weights at those points. They give
// [tiles, rows, columns, outputs].

Value large_tiles(Value matrices, Value weights) {
  constexpr std::int64_t kSide = kLargeTaps.size();
  // The transforms would magnify the errors of a lower precision.
  const Value apart = matrices.graph().add(Op::matmul, {matrices, weights}, {{"exact", Sym(1)}});
  const Value products = reshape(permute(apart, {2, 0, 1, 3}),
                                 {apart.size(2), apart.size(0), apart.size(1) * apart.size(3)});
  const auto at = [&](std::int64_t row, std::int64_t column) {
    return slice(products, 1, row * kSide + column, 1);
  };
  return concat(along_both(from_points, kSide, at), -2);
}

/// Each result sums nine products with signs, which is little enough to fuse into its reader.
Value small_tiles(Value matrices, Value weights) {
  constexpr std::int64_t kSide = kSmallTaps.size();
  const Value products = matmul(matrices, weights);
  const Sym& tiles = products.size(2);
  const Sym& outputs = products.size(3);
  const Sym plane = products.size(1) * tiles * outputs;
  const auto sum = [&](std::int64_t axis, const auto& term) {
    const Value sign = cast(iota(products.graph(), {2, 2, 1, 1}, axis), DType::f32) * -2.0 + 1.0;
    return term(0) + (term(1) + term(2)) * sign;
  };
  return sum(0, [&](std::int64_t row) {
    return sum(1, [&](std::int64_t column) {
      return strided(products, {tiles, 2, 2, products.size(1), outputs},
                     {outputs, kSide * plane, plane, tiles * outputs, 1},
                     (kSide * row + column) * plane);
    });
  });
}

}  // namespace

Value winograd_convolution(Value x, Value weight, std::int64_t tile) {
  const bool is_small = tile == kSmallWinogradTile;
  const Sym batch = x.size(0);
  const Sym height = x.size(1) - 2;
  const Sym width = x.size(2) - 2;
  const Sym& groups = weight.size(2);
  const Sym channels = groups * weight.size(3);
  const Sym outputs = groups * weight.size(4);
  const Sym down = ceil_div(height, tile);
  const Sym across = ceil_div(width, tile);
  x = pad(x, Shape(4, 0), {0, down * tile - height, across * tile - width, 0}, 0.0);

  Line points = along_both(to_points, tile + 2, [&](std::int64_t row, std::int64_t column) {
    const Value corners = slice(slice(x, 1, row, down, tile), 2, column, across, tile);
    return reshape(corners, {batch, down, across, 1, channels});
  });
  for (Value& it : points) it = cast(it, is_small ? DType::bf16 : DType::f32);
  const Value matrices =
      permute(reshape(widen(concat(points, -2)),
                      {batch * down * across, std::ssize(points), groups, weight.size(3)}),
              {1, 2, 0, 3});
  const Value tiles = is_small ? small_tiles(matrices, weights_at_points(weight, kSmallTaps))
                               : large_tiles(matrices, weights_at_points(weight, kLargeTaps));

  const Value apart = reshape(tiles, {batch, down, across, tile, tile, outputs});
  const Value whole = reshape(transpose(apart, 2, 3), {batch, down * tile, across * tile, outputs});
  return slice(slice(whole, 1, 0, height), 2, 0, width);
}

std::int64_t best_winograd_tile(const ir::Node& convolution, const Target& target,
                                const Engine* faster) {
  constexpr double kCyclesPerWeight = 0.67;  // From memory, at 6 bytes a cycle.
  constexpr double kCyclesPerPoint = 0.65;   // To transform it, store it and load it again.
  constexpr double kWorthwhile = 0.8;        // It rounds more, so a small gain is not worth having.
  // docs/numerics.md promises that narrower convolutions keep NaN and infinities to their windows.
  constexpr std::int64_t kFewestChannels = 32;

  const Value weight = convolution.operands[1];
  const Shape ones{1, 1};
  const Sym outputs = floor_div(weight.size(0), convolution.get<Sym>("groups"));
  if (weight.dtype() != DType::f32 || convolution.get<Shape>("steps") != ones ||
      convolution.get<Shape>("dilation") != ones ||
      !provably_at_most(kFewestChannels, min(outputs, weight.size(1))) || weight.size(2) != 3 ||
      weight.size(3) != 3) {
    return 0;
  }
  const auto typical = [&](const Sym& size) {
    return static_cast<double>(size.evaluate(convolution.graph->symbols));
  };
  // The direct way counts as tiles of one result, with nine points and no transforms.
  const auto cycles = [&](std::int64_t tile, const Engine& engine) {
    const Shape& shape = convolution.type().shape;
    const double tiles = typical(shape[0] * ceil_div(shape[2], tile) * ceil_div(shape[3], tile));
    const double share_of_bytes = is_half(engine.left) ? 0.5 : 1;
    const double product =
        tiles / engine.rate / target.lanes(sizeof(float)) + share_of_bytes * kCyclesPerWeight;
    const double transform = tile > 1 ? tiles * share_of_bytes * kCyclesPerPoint : 0;
    return typical((tile + 2) * (tile + 2)) * (typical(outputs * weight.size(1)) * product +
                                               typical(outputs + weight.size(1)) * transform);
  };
  const Engine& plain = *engines_for(target, DType::f32, DType::f32).front();
  const double to_beat = kWorthwhile * cycles(1, faster ? *faster : plain);
  const double large = cycles(kLargeWinogradTile, plain);
  const bool may_round =
      faster != nullptr && faster->left == DType::bf16 && mod(weight.size(1), faster->terms) == 0;
  if (may_round && cycles(kSmallWinogradTile, *faster) < std::min(large, to_beat))
    return kSmallWinogradTile;
  return large < to_beat ? kLargeWinogradTile : 0;
}

}  // namespace tilestitch::ops
