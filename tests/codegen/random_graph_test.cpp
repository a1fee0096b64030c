#include "tests/support/random_graph.h"

#include <cstdlib>
#include <random>

#include "compiler/ir/text.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

/// RANDOM_GRAPHS in the environment asks for a longer run.
void check_random_graphs(bool symbolic, const std::vector<Bindings>& sizes) {
  const char* wanted = std::getenv("RANDOM_GRAPHS");
  const unsigned count = wanted != nullptr ? std::stoul(wanted) : 40;
  const std::vector<Target> targets = runnable_targets();
  for (unsigned seed = 0; seed < count; ++seed) {
    const Graph graph = random_graph(seed, symbolic);
    INFO("seed " << seed << "\n" << to_string(graph));
    std::mt19937 random(seed);
    check_with_configs(
        graph, targets[seed % targets.size()],
        [&](const auto& space) { return space[random() % space.size()]; }, sizes);
  }
}

}  // namespace

TEST_CASE("random graphs match the interpreter, under random configs and targets") {
  check_random_graphs(false, {{}});
}

TEST_CASE("random graphs with a symbolic size match the interpreter") {
  check_random_graphs(true, {{{"n", 19}}, {{"n", 3}}, {{"n", 16}}});
}

}  // namespace tilestitch::test
