#include "compiler/ops/selection.h"

#include <cmath>
#include <limits>

#include "compiler/ops/random.h"
#include "tests/support/public.h"

namespace tilestitch::test {

TEST_CASE("threefry gives the published answers") {
  // From the known-answer tests of Random123, for Threefry-2x32 with 20 rounds.
  const auto word = [](std::uint64_t first, std::uint64_t second) {
    return static_cast<std::int64_t>(first | second << 32);
  };
  Graph graph;
  const ir::Value keys = input(graph, {3}, DType::i64);
  graph.outputs = {ops::elementwise(Op::threefry, {keys, input(graph, {3}, DType::i64)})};
  const auto results = run(CompiledGraph(graph, plain_settings()),
                           {integers({0, -1, word(0x13198a2e, 0x03707344)}),
                            integers({0, -1, word(0x243f6a88, 0x85a308d3)})});
  CHECK(results[0].to_vector<std::int64_t>() == Sizes{word(0x6b200159, 0x99ba4efe),
                                                      word(0x1cb996fc, 0xbb002be7),
                                                      word(0xc4923a9c, 0x483df7a0)});
  check_compiled(graph);
}

TEST_CASE("random numbers are drawn anew at each call, and follow the seed") {
  const auto draw = jit(
      [] {
        return Values{rand({9999}), rand({9999}), randn({9999}), dropout(full({9999}, 1), 0.25)};
      },
      options());
  manual_seed(1);
  const auto first = draw();
  CHECK(draw()[0].to_vector() != first[0].to_vector());
  CHECK(first[1].to_vector() != first[0].to_vector());
  manual_seed(1);
  CHECK(draw()[2].to_vector() == first[2].to_vector());
  const auto has_moments = [](const Tensor& sample, double mean, double square) {
    const Floats x = sample.to_vector();
    return std::fabs(std::reduce(x.begin(), x.end()) / 9999.0 - mean) < 0.04 &&
           std::fabs(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / 9999 - square) < 0.05;
  };
  CHECK(has_moments(first[0], 0.5, 1.0 / 3));
  CHECK(has_moments(first[2], 0, 1));
  CHECK(has_moments(first[3], 1, 4.0 / 3));
}

TEST_CASE("sorting is stable, and puts NaN last") {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const auto order =
      jit([](const Value& x, bool down) { return sort(x, 0, down).second; }, options());
  const Tensor x = floats({nan, 0.0F, 2, -nan, -0.0F, -3, 2});
  CHECK(order(x, false).to_vector<std::int64_t>() == Sizes{5, 1, 4, 2, 6, 0, 3});
  CHECK(order(x, true).to_vector<std::int64_t>() == Sizes{0, 3, 2, 6, 1, 4, 5});
  for (const DType dtype : {DType::boolean, DType::i8, DType::bf16, DType::f64}) {
    Graph graph;
    const ir::Value keys = input(graph, {3, 517}, dtype);
    for (const std::int64_t count : {1, 5, 100, 517})
      graph.outputs.push_back(ops::sort_order(keys, 1, true, count));
    graph.outputs.push_back(ops::sort_order(keys, 0, false, 3));
    check_compiled(graph);
  }
}

}  // namespace tilestitch::test
