// Losses, and other operators on the logarithms of probabilities.
#include "compiler/ops/doubling.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/random.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

/// `logarithms` is [batch, classes, ...].
Value loss_of(Call& call, Value logarithms) {
  Builder& builder = call.builder();
  expect_rank(logarithms, 2);
  const Shape shape = take(logarithms.shape(), all_axes(logarithms.rank(), {1}));
  Value labels = builder.with_shape(integer_input(call, 1), shape);
  Value counts = ops::expand(ops::literal(call.graph(), 1.0, DType::boolean), shape);
  if (call.has("ignore_index")) {
    counts = ops::with_number(Op::ne, labels, call.integer("ignore_index"));
    labels = ops::where(counts, labels, ops::like(labels, 0.0));
  }
  Shape column = logarithms.shape();
  column[1] = 1;
  const Value picked =
      ops::reshape(ops::gather(logarithms, 1, ops::reshape(labels, column)), shape);
  const Value weights =
      call.has(2) ? ops::index(builder.with_shape(float_input(call, 2), {logarithms.size(1)}),
                               {labels}, false)
                  : ops::like(picked, 1.0);
  const auto counted = [&](Value it) { return ops::where(counts, it, ops::like(it, 0.0)); };
  const auto total = [](Value it) { return ops::reduce(Op::add, it, all_axes(it.rank()), false); };
  Value loss = counted(-picked * weights);
  const auto reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = loss / total(counted(weights));
  return ops::cast(loss, call[0].dtype());
}

Operands negative_log_likelihood_loss(Call& call) { return {loss_of(call, float_input(call, 0))}; }

Operands softmax_cross_entropy_loss(Call& call) {
  const Value logarithms = ops::log_softmax(float_input(call, 0), 1);
  return {loss_of(call, logarithms), ops::cast(logarithms, call[0].dtype())};
}

Operands log_cumulative_sum_exp(Call& call) {
  const Value x = float_input(call, 0);
  return {
      ops::cast(ops::log_cumulative_sum_exp(x, call.axis("axis", x.rank(), 0)), call[0].dtype())};
}

Operands multinomial(Call& call) {
  const Value x = float_input(call, 0);
  expect_rank(x, 2, 2);
  const Sym count = positive_attribute(call, "sample_size", 1);
  return {ops::cast(ops::categorical(call.random_key(), ops::softmax(x, 1), count),
                    call.dtype("dtype", DType::i32))};
}

}  // namespace

Operators probability_operators() {
  return {
      {"NegativeLogLikelihoodLoss", negative_log_likelihood_loss, "ignore_index reduction"},
      {"SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss, "ignore_index reduction"},
      {"LogCumSumExp", log_cumulative_sum_exp, "axis"},
      {"Multinomial", multinomial, "dtype sample_size seed"},
  };
}

}  // namespace tilestitch::onnx
