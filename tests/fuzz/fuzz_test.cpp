#include <map>
#include <random>

#include "compiler/ir/text.h"
#include "tests/fuzz/readers.h"
#include "tests/fuzz/shrink.h"
#include "tests/support/harness.h"
#include "tests/support/random_graph.h"

namespace tilestitch::test {

TEST_CASE("the shrinker leaves only what a failure needs") {
  const auto has_scan = [](const Graph& graph) {
    return std::ranges::count(graph.nodes(), Op::scan, &ir::Node::op) > 0;
  };
  unsigned seed = 0;
  while (!has_scan(random_graph(seed, false))) ++seed;
  REQUIRE(random_graph(seed, false).nodes().size() > 5);
  const Graph small = ir::parse_graph(to_string(shrink(random_graph(seed, false), has_scan)));
  CHECK(has_scan(small));
  CHECK(small.nodes().size() == 2);
}

TEST_CASE("the readers refuse the inputs on which a fuzzer has made them fail") {
  const std::multimap<std::string_view, std::string_view> inputs{
      {"manifest", "[\x1e"}, {"manifest", "\uFE7F = 1"}, {"manifest", "gr\u00F6 = 1"}};
  const std::vector<Reader> all = readers();
  for (const auto& [name, bytes] : inputs)
    CHECK_FALSE(std::ranges::find(all, name, &Reader::name)->accepts(bytes));
}

TEST_CASE("each reader accepts its examples, and survives their mutations") {
  for (const Reader& reader : readers()) {
    INFO(std::string(reader.name));
    const std::vector<std::string> examples = reader.examples();
    for (const std::string& it : examples) CHECK(reader.accepts(it));
    std::mt19937 random(examples.size());
    int refused = 0;
    for (int round = 0; round < 300; ++round) {
      std::string bytes = examples[random() % examples.size()];
      const std::size_t at = random() % bytes.size();
      bytes[at] = round % 2 == 0 ? static_cast<char>(random()) : bytes[random() % bytes.size()];
      if (round % 5 == 0) bytes.resize(at);
      refused += reader.accepts(bytes) ? 0 : 1;
    }
    CHECK(refused > 50);
  }
}

}  // namespace tilestitch::test
