#include "compiler/passes/image_layouts.h"

#include "compiler/ops/steps.h"
#include "tests/support/harness.h"

namespace tilestitch::test {

// An update has no value, so its id is one past the last flag. These counts fill the flags' last
// word. AddressSanitizer notices a write beyond either, and glibc's free() one beyond the second.
TEST_CASE("choosing layouts writes no flag for an update at the end of a graph") {
  for (const int values : {64, 64 * 131}) {
    Graph graph;
    const ir::Value state = input(graph, {4});
    ir::Value next = state;
    while (graph.value_count() < values) next = next + state;
    ops::update(state, next);
    REQUIRE(graph.nodes().back()->first_id == values);
    CHECK(ir::find_channels_last_products(graph, {}, find_target("x86-64")) ==
          std::vector<bool>(values));
  }
}

}  // namespace tilestitch::test
