#include "compiler/ops/doubling.h"

#include <numbers>

#include "compiler/ops/counted_loop.h"
#include "compiler/ops/elementwise.h"
#include "compiler/ops/indexing.h"
#include "compiler/ops/views.h"

namespace tilestitch::ops {
namespace {

/// The digits that a size has, where each holds some bits.
Sym digit_count(const Sym& size, int bits) {
  constexpr int kMostBits = 48;
  Sym count = 0;
  for (int low = 0; low < kMostBits; low += bits)
    count = count + min(floor_div(size, std::int64_t{1} << low), 1);
  return count;
}

/// The part of a sorted row that a search has not ruled out.
struct Interval {
  Value start;
  Value length;
};

/// It probes the elements that PyTorch does, and so agrees with it on NaN.
Interval halved(const Interval& open, Value sorted, Value values, bool counts_equal) {
  const Value one = like(open.start, 1.0);
  const Value half = elementwise(Op::shift_right, {open.length, one});
  const Value middle = open.start + half;
  const Value place = elementwise(Op::min, {middle, size_value(one.graph(), sorted.size(-1) - 1)});
  const Value probed =
      sorted.rank() == 1 ? index(sorted, {place}, false) : gather(sorted, -1, place);
  const Value is_before =
      elementwise(counts_equal ? Op::lt : Op::le, {values, probed}) | less(open.length, one);
  return {where(is_before, open.start, middle + one),
          where(is_before, half, open.length - half - one)};
}

Value log_add_exp(Value a, Value b) {
  const Value ratio = unary(Op::exp, -unary(Op::abs, a - b));
  return where(equal(a, b), a + std::numbers::ln2,  // Infinities have no difference.
               elementwise(Op::max, {a, b}) + unary(Op::log1p, ratio));
}

}  // namespace

Value search_sorted(Value sorted, Value values, bool counts_equal) {
  constexpr int kStepsAtOnce = 4;
  Graph& graph = values.graph();
  const Sym length = sorted.size(-1);
  Interval open{expand(size_value(graph, 0), values.shape()),
                expand(size_value(graph, length), values.shape())};
  if (length.is_constant()) {
    for (std::int64_t rest = length.constant(); rest > 0; rest /= 2)
      open = halved(open, sorted, values, counts_equal);
    return open.start;
  }
  CountedLoop loop(graph, digit_count(length, kStepsAtOnce), false);
  const Interval given{loop.read(open.start), loop.read(open.length)};
  sorted = loop.read(sorted);
  values = loop.read(values);
  open = given;
  for (int step = 0; step < kStepsAtOnce; ++step) open = halved(open, sorted, values, counts_equal);
  loop.carry(given.start, open.start);
  loop.carry(given.length, open.length);
  return loop.run().front();
}

/// No one shift keeps exp() in range for every prefix. So each iteration doubles the elements that
/// a result covers, by adding the one that lies so far before it.
Value log_cumulative_sum_exp(Value x, std::int64_t axis) {
  axis = checked_axis("log_cumulative_sum_exp", x, axis);
  if (x.rank() == 0) return x;
  CountedLoop loop(x.graph(), digit_count(max(x.size(axis) - 1, 0), 1), false);
  const Value sums = loop.read(widen(x));
  const Value zero = like(loop.position(), 0.0);
  const Value reach = elementwise(Op::shift_left, {like(zero, 1.0), loop.position()});
  const Value earlier = iota(sums.graph(), sums.shape(), axis) - reach;
  const Value longer = log_add_exp(sums, gather(sums, axis, clamp(earlier, zero, {})));
  loop.carry(sums, where(less(earlier, zero), sums, longer));
  return cast(loop.run().front(), x.dtype());
}

}  // namespace tilestitch::ops
