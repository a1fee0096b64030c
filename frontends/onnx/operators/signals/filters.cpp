// Window functions and banks of filters. They are worked out in f64, and mostly while compiling.
#include <numbers>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

constexpr std::int64_t kTypicalWindow = 256;
constexpr std::int64_t kTypicalBands = 64;

/// The coefficients are those of cos(0), cos(x), cos(2x), ...
Operands sum_of_cosines(Call& call, std::initializer_list<double> coefficients) {
  const Sym length = size_input(call, 0, kTypicalWindow);
  const Value turns =
      ops::cast(ops::iota(call.graph(), {length}, 0), DType::f64) /
      ops::size_value(call.graph(), call.flag("periodic", true) ? length : length - 1);
  Value sum = ops::like(turns, 0.0);
  for (int harmonic = 0; const double coefficient : coefficients)
    sum = sum + ops::unary(Op::cos, turns * (2 * std::numbers::pi * harmonic++)) * coefficient;
  return {ops::cast(sum, call.dtype("output_datatype", DType::f32))};
}

Operands hann_window(Call& call) { return sum_of_cosines(call, {0.5, -0.5}); }

Operands hamming_window(Call& call) {
  const double alpha = call.version() < 29 ? 25.0 / 46 : 0.54;
  return sum_of_cosines(call, {call.real("alpha", alpha), -call.real("beta", 1 - alpha)});
}

Operands blackman_window(Call& call) { return sum_of_cosines(call, {0.42, -0.5, 0.08}); }

/// Triangles whose corners are evenly spaced in mels, and rounded down to bins.
Operands mel_weight_matrix(Call& call) {
  constexpr double kCornerHertz = 700;
  const auto real = [&](Value it) { return ops::cast(it, DType::f64); };
  const auto number = [&](const Sym& it) { return real(ops::size_value(call.graph(), it)); };
  const Sym bands = size_input(call, 0, kTypicalBands);
  const Sym length = size_input(call, 1, kTypicalWindow);
  const Value rate = scalar_input(call, 2, DType::f64);
  require(call, ops::less(number(0), rate), "the sample rate must be positive");
  // The factor of the mel scale cancels.
  const auto pitch = [&](int input) {
    return ops::unary(Op::log1p, scalar_input(call, input, DType::f64) * (1 / kCornerHertz));
  };
  const Value pitches =
      real(ops::iota(call.graph(), {bands + 2}, 0)) * ((pitch(4) - pitch(3)) / number(bands + 2)) +
      pitch(3);
  const Value hertz = ops::unary(Op::expm1, pitches) * kCornerHertz;
  const Value corners = ops::unary(Op::floor, hertz * number(length + 1) / rate);
  const Value low = ops::slice(corners, 0, 0, bands);
  const Value peak = ops::slice(corners, 0, 1, bands);
  const Value high = ops::slice(corners, 0, 2, bands);
  const Value bin = real(ops::iota(call.graph(), {floor_div(length, 2) + 1, 1}, 0));
  const Value slope =
      ops::where(ops::less(bin, peak), (bin - low) / (peak - low), (high - bin) / (high - peak));
  const Value weights =
      ops::where(ops::equal(bin, peak), number(1), ops::clamp(slope, number(0), {}));
  return {ops::cast(weights, call.dtype("output_datatype", DType::f32))};
}

}  // namespace

Operators filter_operators() {
  return {
      {"HannWindow", hann_window, "output_datatype periodic"},
      {"HammingWindow", hamming_window, "alpha beta output_datatype periodic"},
      {"BlackmanWindow", blackman_window, "output_datatype periodic"},
      {"MelWeightMatrix", mel_weight_matrix, "output_datatype"},
  };
}

}  // namespace tilestitch::onnx
