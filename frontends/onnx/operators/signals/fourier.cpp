// DFT and STFT.
#include "compiler/ops/fourier.h"
#include "base/check.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

constexpr std::int64_t kTypicalFrame = 256;

/// x is [..., samples, parts], where a real number has one part and a complex one two. Samples that
/// it lacks count as zeros. The result is [..., bins, parts].
Value transformed(Call& call, Value x, const Sym& length, bool is_inverse, bool is_one_sided) {
  const std::int64_t parts = call.builder().constant(x.size(-1));
  if (parts != 1 && parts != 2) fail("the last axis of {} must have size 1 or 2", x.type());
  require(call, Guard::at_most(1, length), "the length of a transform cannot be 0");
  x = ops::transpose(call.builder().with_size(x, -1, parts), 0, -1);
  const std::int64_t axis = x.rank() == 2 ? 1 : x.rank() - 2;
  x = ops::transpose(ops::fourier_transform(x, axis, length, is_inverse, is_one_sided), 0, -1);
  return is_inverse ? x / ops::size_value(call.graph(), length) : x;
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
