// NonMaxSuppression. All images and classes go through one loop together, which keeps one box of
// each in every iteration.
#include <array>

#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/neural.h"
#include "compiler/ops/reductions.h"
#include "compiler/ops/selection.h"
#include "compiler/ops/views.h"
#include "frontends/onnx/loops.h"
#include "frontends/onnx/operators/checks.h"
#include "frontends/onnx/operators/table.h"

namespace tilestitch::onnx {
namespace {

constexpr std::int64_t kTypicalBoxes = 64;

/// The lower and upper edges along two axes, each as [batch, class, box].
struct Boxes {
  std::array<Value, 2> low;
  std::array<Value, 2> high;

  template <class Change>
  Boxes map(const Change& change) const {
    return {{change(low[0]), change(low[1])}, {change(high[0]), change(high[1])}};
  }
  Value area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

Boxes boxes_in_order(const Call& call, Value given, Value order) {
  const auto column = [&](std::int64_t which) {
    return ops::index(
        given, {ops::iota(call.graph(), order.shape(), 0), order, ops::like(order, which)}, false);
  };
  Boxes boxes;
  for (const int axis : {0, 1}) {
    const Value first = column(axis);
    const Value second = column(axis + 2);
    const bool is_centred = call.flag("center_point_box");
    boxes.low[axis] =
        is_centred ? first - second * 0.5 : ops::elementwise(Op::min, {first, second});
    boxes.high[axis] =
        is_centred ? first + second * 0.5 : ops::elementwise(Op::max, {first, second});
  }
  return boxes;
}

Value intersection_over_union(const Boxes& a, const Boxes& b) {
  const auto shared = [&](int axis) {
    return ops::relu(ops::elementwise(Op::min, {a.high[axis], b.high[axis]}) -
                     ops::elementwise(Op::max, {a.low[axis], b.low[axis]}));
  };
  const Value intersection = shared(0) * shared(1);
  return intersection / (a.area() + b.area() - intersection);
}

/// Which of the boxes that are `open` are kept. The best come first.
Value survivors(Builder& builder, const Boxes& boxes, Value open, Value most, Value threshold) {
  const auto keep_best = [&](Builder& body, Value /*number*/, const std::vector<Value>& carried) {
    const Value left = carried[0];
    const Boxes all = boxes.map([&](Value it) { return body.adopt(it); });
    const Value places = ops::iota(body.graph(), left.shape(), 2);
    const Value last = ops::size_value(body.graph(), left.size(2) - 1);
    const Value first = ops::reduce(Op::min, ops::where(left, places, last), {2}, true);
    const Boxes best = all.map([&](Value it) { return ops::gather(it, 2, first); });
    const Value is_best = ops::equal(places, first);
    const Value overlaps = ops::less(body.adopt(threshold), intersection_over_union(all, best));
    const Value rest = left & ops::unary(Op::bit_not, is_best | overlaps);
    return Iteration{.carried = {rest, carried[1] | (left & is_best)},
                     .continues = ops::reduce(Op::bit_or, rest, {0, 1, 2}, false)};
  };
  const Value none = ops::expand(ops::like(open, 0.0), open.shape());
  most = ops::clamp(most, std::nullopt, ops::size_value(builder.graph(), open.size(2)));
  return repeat(builder, most, {open, none}, keep_best).carried[1];
}

Operands non_max_suppression(Call& call) {
  Builder& builder = call.builder();
  Value scores = float_input(call, 1);
  expect_rank(scores, 3, 3);
  const Value given = builder.with_shape(float_input(call, 0), {scores.size(0), scores.size(2), 4});
  const auto option = [&](int input, DType dtype) {
    return call.has(input) ? scalar_input(call, input, dtype)
                           : ops::literal(call.graph(), 0.0, dtype);
  };
  const Value most = option(2, DType::i64);
  const Value threshold = option(3, given.dtype());
  require(
      call,
      ops::equal(threshold, ops::clamp(threshold, ops::like(given, 0.0), ops::like(given, 1.0))),
      "the threshold for overlaps must be from 0 to 1");

  // Few boxes pass a detector's threshold, and the loop sees only as many as the fullest class has.
  Value passes = ops::expand(ops::literal(call.graph(), 1.0, DType::boolean), scores.shape());
  Sym candidates = scores.size(2);
  if (call.has(4)) {
    passes = ops::less(option(4, scores.dtype()), scores);
    scores = ops::where(passes, scores, ops::like(scores, lowest(scores.dtype())));
    const Value counts = ops::reduce(Op::add, passes, {2}, false);
    const Value fullest = ops::relu(ops::reduce(Op::max, counts, {0, 1}, false));
    candidates = min(candidates, builder.sizes(fullest, kTypicalBoxes).front());
  }
  if (element_count(scores.shape()) == 0 || candidates == 0)
    return {ops::expand(ops::like(most, 0.0), {0, 3})};
  const Value order = ops::sort_order(scores, 2, true, candidates);
  const Value kept = survivors(builder, boxes_in_order(call, given, order),
                               ops::gather(passes, 2, order), most, threshold);
  const Sym count = builder.sizes(ops::count_nonzero(kept), kTypicalBoxes).front();
  const Value found = ops::nonzero(kept, count);
  const Value numbers = ops::index(order, ops::subscripts_at(found), false);
  return {ops::concat({ops::slice(found, 1, 0, 2), ops::reshape(numbers, {count, 1})}, 1)};
}

}  // namespace

Operators detection_operators() {
  return {{"NonMaxSuppression", non_max_suppression, "center_point_box"}};
}

}  // namespace tilestitch::onnx
