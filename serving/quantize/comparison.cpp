#include "serving/quantize/comparison.h"

#include <cmath>
#include <limits>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/reductions.h"

namespace tilestitch::quantization {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// Takes the actual and the expected elements, and gives the two sums.
Draft sums_of_errors(DType dtype) {
  constexpr std::int64_t kTypicalCount = 1 << 20;
  Draft draft;
  draft.graph.symbols["count"] = kTypicalCount;
  const auto add = [&] { return add_argument(draft.graph, {dtype, {Sym::symbol("count")}}); };
  const ir::Value actual = add();
  const ir::Value expected = add();
  const ir::Value differs = ops::not_equal(actual, expected);
  const auto wide = [](ir::Value it) { return ops::cast(it, DType::f64); };
  const auto squares = [&](ir::Value counts, ir::Value x) {
    return ops::reduce(ir::Op::add, ops::where(counts, x * x, ops::like(x, 0.0)), {0}, false);
  };
  if (is_float(dtype)) {
    // Masked scores are infinite or the lowest float, and would hide the errors of all others.
    const double masked = dtype == DType::f16 ? 65504 : 1e30;
    const ir::Value wanted = wide(expected);
    const ir::Value size = ops::unary(ir::Op::abs, wanted);
    draft.graph.outputs = {squares(differs & ops::equal(wanted, wanted), wide(actual) - wanted),
                           squares(ops::less(size, ops::like(size, masked)), wanted)};
  } else {
    draft.graph.outputs = {squares(differs, wide(differs)),
                           wide(ops::size_value(draft.graph, actual.size(0)))};
  }
  return draft;
}

}  // namespace

Comparison& Comparison::add(const std::vector<Tensor>& actual,
                            const std::vector<Tensor>& expected) {
  const auto flat = [](const Tensor& it) {
    return Tensor::borrow(it.raw_data(), it.dtype(), {it.numel()});
  };
  sums_.resize(expected.size());
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    if (actual[i].shape() != expected[i].shape()) {
      sums_[i].wrong = kUnbounded;
    } else if (expected[i].numel() > 0) {
      const DType dtype = expected[i].dtype();
      const auto found = jit_.run(sums_of_errors(dtype), {flat(actual[i]), flat(expected[i])});
      sums_[i].wrong += *found[0].data<double>();
      sums_[i].whole += *found[1].data<double>();
      sums_[i].are_squares = is_float(dtype);
    }
  }
  return *this;
}

double Comparison::error() const {
  double worst = 0;
  for (const auto& [wrong, whole, are_squares] : sums_) {
    if (std::isnan(wrong)) return kUnbounded;
    if (wrong > 0) worst = std::max(worst, are_squares ? std::sqrt(wrong / whole) : wrong / whole);
  }
  return worst;
}

}  // namespace tilestitch::quantization
