// The minimal filtering algorithm F(4x4, 3x3), interpolating at 0, 1, -1, 2, -2 and infinity.
#include "compiler/ops/winograd.h"

#include <array>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

using Line = std::vector<Value>;

constexpr std::int64_t kPoints = kWinogradTile + 2;

Line to_points(const Line& d) {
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

/// Applies `transform` to the columns and then the rows of a square, and stacks the results on
/// the last axis but one.
template <class Element>
Value along_both(Line (*transform)(const Line&), const Element& element) {
  std::vector<Line> rows;
  for (std::int64_t column = 0; column < kPoints; ++column) {
    Line line;
    for (std::int64_t row = 0; row < kPoints; ++row) line.push_back(element(row, column));
    line = transform(line);
    rows.resize(line.size());
    for (std::size_t row = 0; row < line.size(); ++row) rows[row].push_back(line[row]);
  }
  Line all;
  for (const Line& row : rows) std::ranges::copy(transform(row), std::back_inserter(all));
  return concat(all, -2);
}

/// [points, channels, outputs]
Value weights_at_points(Value weight) {
  constexpr std::array<std::array<double, 3>, kPoints> kTaps{{{1.0 / 4, 0, 0},
                                                              {-1.0 / 6, -1.0 / 6, -1.0 / 6},
                                                              {-1.0 / 6, 1.0 / 6, -1.0 / 6},
                                                              {1.0 / 24, 1.0 / 12, 1.0 / 6},
                                                              {1.0 / 24, -1.0 / 12, 1.0 / 6},
                                                              {0, 0, 1}}};
  std::vector<float> products;
  for (const auto& down : kTaps) {
    for (const auto& across : kTaps) {
      for (int tap = 0; tap < 9; ++tap)
        products.push_back(static_cast<float>(down.at(tap / 3) * across.at(tap % 3)));
    }
  }
  const Value mixing = constant(weight.graph(), Tensor::from({kPoints * kPoints, 9}, products));
  return reshape(matmul(mixing, reshape(weight, {9, -1})), {-1, weight.size(2), weight.size(3)});
}

}  // namespace

Value winograd_convolution(Value x, Value weight) {
  const Sym batch = x.size(0);
  const Sym height = x.size(1) - 2;
  const Sym width = x.size(2) - 2;
  const Sym& channels = weight.size(2);
  const Sym& outputs = weight.size(3);
  const Sym down = ceil_div(height, kWinogradTile);
  const Sym across = ceil_div(width, kWinogradTile);
  x = pad(x, Shape(4, 0), {0, down * kWinogradTile - height, across * kWinogradTile - width, 0},
          0.0);

  const Value points = along_both(to_points, [&](std::int64_t row, std::int64_t column) {
    const Value corners =
        slice(slice(x, 1, row, down, kWinogradTile), 2, column, across, kWinogradTile);
    return reshape(corners, {batch, down, across, 1, channels});
  });
  const Value matrices =
      transpose(reshape(points, {batch * down * across, kPoints * kPoints, channels}), 0, 1);
  // The transforms would magnify the errors of a lower precision.
  const Value products = transpose(
      x.graph().add(Op::matmul, {matrices, weights_at_points(weight)}, {{"exact", Sym(1)}}), 0, 1);
  const Value tiles = along_both(from_points, [&](std::int64_t row, std::int64_t column) {
    return slice(products, 1, row * kPoints + column, 1);
  });

  const Value apart = reshape(tiles, {batch, down, across, kWinogradTile, kWinogradTile, outputs});
  const Value whole = reshape(transpose(apart, 2, 3),
                              {batch, down * kWinogradTile, across * kWinogradTile, outputs});
  return slice(slice(whole, 1, 0, height), 2, 0, width);
}

bool winograd_pays(const ir::Node& convolution, const Target& target, const Engine* faster) {
  constexpr double kWindow = 3 * 3;
  constexpr double kPoints = (kWinogradTile + 2) * (kWinogradTile + 2);  // Of a transformed tile.
  constexpr double kCyclesPerWeight = 0.67;  // From memory, at 6 bytes a cycle.
  constexpr double kCyclesPerPoint = 0.65;   // To transform it, store it and load it again.
  constexpr double kWorthwhile = 0.8;        // It rounds more, so a small gain is not worth having.
  // docs/numerics.md promises that narrower convolutions keep NaN and infinities to their windows.
  constexpr std::int64_t kFewestChannels = 32;

  const Value weight = convolution.operands[1];
  const Shape ones{1, 1};
  if (weight.dtype() != DType::f32 || convolution.get<Sym>("groups") != 1 ||
      convolution.get<Shape>("steps") != ones || convolution.get<Shape>("dilation") != ones ||
      !provably_at_most(kFewestChannels, min(weight.size(0), weight.size(1))) ||
      weight.size(2) != 3 || weight.size(3) != 3) {
    return false;
  }
  const auto typical = [&](const Sym& size) {
    return static_cast<double>(size.evaluate(convolution.graph->symbols));
  };
  const Shape& shape = convolution.type().shape;
  const double places = typical(shape[0] * shape[2] * shape[3]);
  const double tiles =
      typical(shape[0] * ceil_div(shape[2], kWinogradTile) * ceil_div(shape[3], kWinogradTile));
  const double pairs = typical(weight.size(0) * weight.size(1));
  const double rate =
      engines_for(target, DType::f32, DType::f32).front()->rate * target.lanes(sizeof(float));

  const double direct_rate = faster ? faster->rate * target.lanes(sizeof(float)) : rate;
  const double direct_weight = faster ? kCyclesPerWeight * faster->parts / 2 : kCyclesPerWeight;
  const double direct = kWindow * pairs * (places / direct_rate + direct_weight);
  const double transforms =
      kPoints * tiles * typical(weight.size(0) + weight.size(1)) * kCyclesPerPoint;
  return kPoints * pairs * (tiles / rate + kCyclesPerWeight) + transforms < kWorthwhile * direct;
}

}  // namespace tilestitch::ops
