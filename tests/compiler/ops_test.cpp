// The shape rules that front ends share, in the cases that PyTorch cannot reach.
#include <limits>

#include "base/text.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ops/convolution_adjoints.h"
#include "compiler/ops/windows.h"
#include "runtime/strided.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

/// The elements that `formula` makes of 1, 2, 3 and so on, in the shape [1, 1, count].
std::vector<float> applied_to_ramp(std::int64_t count,
                                   const std::function<ir::Value(ir::Value)>& formula) {
  Graph graph;
  graph.outputs = {formula(ops::iota(graph, {1, 1, count}, 2) + 1.0)};
  Host host;
  return ir::interpret(graph, {}, {}, host).front().to_vector<float>();
}

}  // namespace

TEST_CASE("slices are clamped to their axis, in both directions") {
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  const Sym n = Sym::symbol("n");
  const auto positions = [&](const Sym& start, const Sym& end, std::int64_t step,
                             std::int64_t extent) {
    const Bindings at{{"n", extent}, {"k", 3}};
    Sizes all(ops::slice_length(start, end, step, n).evaluate(at));
    std::int64_t next = ops::slice_start(start, step, n).evaluate(at);
    for (std::int64_t& it : all) it = std::exchange(next, next + step);
    return all;
  };
  CHECK(positions(1, -1, 2, 7) == Sizes{1, 3, 5});
  CHECK(positions(-9, 9, 1, 3) == Sizes{0, 1, 2});
  CHECK(positions(5, kMost, 1, 3).empty());
  CHECK(positions(Sym::symbol("k") - 5, kMost, 1, 6) == Sizes{4, 5});
  CHECK(positions(kMost, -kMost - 1, -2, 5) == Sizes{4, 2, 0});
  CHECK(positions(-2, 0, -1, 4) == Sizes{2, 1});
  CHECK(positions(-9, -9, -1, 4) == Sizes{0});
  CHECK(positions(-1, -kMost, -1, 0).empty());
  CHECK(ops::slice_length(0, kMost, 1, n) == n);
  check_throws([&] { ops::slice_length(0, 1, 0, n); }, {"step", "cannot be 0"});
}

TEST_CASE("windows are counted with padding that differs at the two ends") {
  Graph graph;
  graph.symbols["n"] = 20;
  const Sym n = Sym::symbol("n");
  const ir::Value x = input(graph, {n});
  for_each_index({4, 3, 2, 4, 6, 2}, [&](const Sizes& it) {
    const std::int64_t taps = it[0] + 1;
    const std::int64_t step = it[1] + 1;
    const std::int64_t dilation = it[2] + 1;
    const ops::Sliding sliding{{step}, {it[3]}, {it[4]}, {dilation}};
    const bool ceil_mode = it[5] == 1;
    const Sym count = sliding.over(x, {taps}, ceil_mode).places[0];
    for (std::int64_t extent = 7; extent < 11; ++extent) {
      const std::int64_t room = it[3] + extent + it[4] - (taps - 1) * dilation - 1;
      std::int64_t expected = (room + (ceil_mode ? step - 1 : 0)) / step + 1;
      if (ceil_mode && (expected - 1) * step >= it[3] + extent) --expected;
      INFO(bracketed(it) << " over " << extent);
      REQUIRE(count.evaluate({{"n", extent}}) == expected);
    }
  });

  const ops::Sliding halving{{2}, {1}, {1}, {1}};
  const ir::Value half = input(graph, halving.over(x, {3}).places);
  CHECK(halving.over(half, {3}).places == Shape{floor_div(n + 3, 4)});
  check_throws([&] { ops::Sliding{{0}, {0}, {0}, {1}}.over(x, {3}); }, {"stride [0]"});
}

TEST_CASE("an average counts the padding at each end, but not what hangs over it") {
  const auto averages = [](ir::Value x) {
    const ops::Sliding sliding = ops::Sliding{{2}, {0}, {1}, {1}}.over(x, {4}, true);
    return ops::average_pool(x, {4}, sliding, true, std::nullopt);
  };
  CHECK(applied_to_ramp(6, averages) == std::vector{2.5F, 4.5F, 11.0F / 3});
}

TEST_CASE("a transposed convolution is cut at its start and lengthened at its end") {
  const auto spread = [](ir::Value x) {
    const ir::Value weight = ops::expand(ops::like(x, 1.0), {1, 1, 3});
    return ops::transposed_convolution(x, weight, std::nullopt, {{2}, {1}, {-1}, {1}}, 1);
  };
  CHECK(applied_to_ramp(2, spread) == std::vector{1.0F, 3.0F, 2.0F, 2.0F, 0.0F});
}

}  // namespace tilestitch::test
