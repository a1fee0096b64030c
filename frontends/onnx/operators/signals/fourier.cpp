// Fourier transforms, as products with a basis. That takes the square of the length, but at the
// speed of a matrix product, and suits the many short frames that models transform.
#include <numbers>

#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/linear_algebra.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// The basis for a real signal of this length takes 256 MiB.
constexpr std::int64_t kLongestTransform = 8192;
constexpr std::int64_t kTypicalFrame = 256;

/// The cosine of 0, 1, ... `4 * quarter - 1` steps of a turn. Its zeros are exact, since the sign
/// of a rounding error would flip a phase from pi to minus pi.
Value cosines(ir::Graph& graph, const Sym& quarter) {
  const Value steps = ops::iota(graph, {4 * quarter}, 0);
  const Value right_angle = ops::size_value(graph, quarter);
  const Value angles = ops::cast(steps, DType::f64) * (std::numbers::pi / 2) / right_angle;
  const Value half_turn = right_angle + right_angle;
  return ops::where(ops::equal(ops::elementwise(Op::rem, {steps, half_turn}), right_angle),
                    ops::like(angles, 0.0), ops::unary(Op::cos, angles));
}

/// x is [..., samples, parts], where a real number has one part and a complex one two. Samples that
/// it lacks count as zeros. The result is [..., bins, parts].
Value transformed(Call& call, Value x, const Sym& length, bool is_inverse, bool is_one_sided) {
  ir::Graph& graph = call.graph();
  const std::int64_t parts = call.builder().constant(x.size(-1));
  if (parts != 1 && parts != 2) fail("the last axis of {} must have size 1 or 2", x.type());
  require(call, Guard::at_most(1, length), "the length of a transform cannot be 0");
  require(call, Guard::at_most(length, kLongestTransform),
          fmt::format("a transform can have at most {} samples", kLongestTransform));
  const Sym half = floor_div(length, 2) + 1;
  const bool gives_reals = is_inverse && is_one_sided;
  const Sym samples = min(x.size(-2), gives_reals ? half : length);
  const Sym bins = is_one_sided && !is_inverse ? half : length;
  const Sym result_parts = gives_reals ? 1 : 2;

  // Every entry is a cosine, since going from one part to the other adds a quarter of a turn.
  const Shape shape{samples, parts, bins, result_parts};
  const auto along = [&](int axis) { return ops::iota(graph, shape, axis); };
  const auto number = [&](const Sym& it) { return ops::size_value(graph, it); };
  const Value quarters = is_inverse ? along(1) - along(3) : along(3) - along(1);
  const Value steps = along(0) * along(2) * number(4) + (quarters + number(4)) * number(length);
  Value basis = ops::index(ops::cast(cosines(graph, length), x.dtype()),
                           {ops::elementwise(Op::rem, {steps, number(max(4 * length, 1))})}, false);
  if (gives_reals) {
    const Value has_mirror =
        ops::less(number(0), along(0)) & ops::less(along(0) * number(2), number(length));
    basis = ops::where(has_mirror, basis * 2, basis);
  }
  const Shape leading = take(x.shape(), all_axes(x.rank() - 2));
  const Value rows =
      ops::reshape(ops::slice(x, -2, 0, samples), concatenated(leading, {samples * parts}));
  Value result = ops::matmul(rows, ops::reshape(basis, {samples * parts, bins * result_parts}));
  if (is_inverse) result = result / ops::cast(number(length), x.dtype());
  return ops::reshape(result, concatenated(leading, {bins, result_parts}));
}

Operands discrete_fourier_transform(Call& call) {
  const Value x = float_input(call, 0);
  expect_rank(x, 2);
  const auto given = call.moved("axis", 2);
  const std::int64_t usual = call.version() < 20 ? 1 : -2;
  const std::int64_t axis =
      axis_among(given ? call.builder().integers(*given).at(0) : usual, x.rank());
  if (axis == x.rank() - 1) fail("the last axis has the parts of a number, not a signal");
  const bool is_inverse = call.flag("inverse");
  const bool is_one_sided = call.flag("onesided");
  const Sym whole = is_inverse && is_one_sided ? 2 * x.size(axis) - 2 : x.size(axis);
  const Value result = transformed(call, ops::transpose(x, axis, -2),
                                   call.has(1) ? size_input(call, 1, kTypicalFrame) : whole,
                                   is_inverse, is_one_sided);
  return {ops::cast(ops::transpose(result, axis, -2), call[0].dtype())};
}

Operands short_time_fourier_transform(Call& call) {
  Value x = float_input(call, 0);
  expect_rank(x, 2, 3);
  if (x.rank() == 2) x = ops::reshape(x, concatenated(x.shape(), {1}));  // As PyTorch exports it.
  const Sym samples = x.size(1);
  const Sym parts = x.size(2);
  const Sym step = size_input(call, 1, kTypicalFrame / 2);
  if (call.has(2)) expect_rank(call[2], 1, 1);
  Sym length = call.has(2) ? call[2].size(0) : samples;
  if (call.has(3)) {
    const Sym stated = size_input(call, 3, call.builder().typical(min(length, kTypicalFrame)));
    length = call.has(2) ? call.builder().equate(length, stated) : stated;
  }
  require(call, Guard::at_most(1, step), "the step between frames cannot be 0");
  require(call, Guard::at_most(length, samples), "the signal is shorter than a frame");
  const Sym count = floor_div(max(samples - length, 0), max(step, 1)) + 1;
  Value frames = ops::strided(x, {x.size(0), count, length, parts},
                              {samples * parts, step * parts, parts, 1}, 0);
  if (call.has(2)) frames = frames * call.builder().reshape(float_input(call, 2), {length, 1});
  return {ops::cast(transformed(call, frames, length, false, call.flag("onesided", true)),
                    call[0].dtype())};
}

}  // namespace

Operators fourier_operators() {
  return {
      {"DFT", discrete_fourier_transform, "axis inverse onesided"},
      {"STFT", short_time_fourier_transform, "onesided"},
  };
}

}  // namespace tilestitch::onnx
