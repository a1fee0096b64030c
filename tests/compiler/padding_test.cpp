#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/text.h"
#include "compiler/passes/padding/skip_padding.h"
#include "tests/support/harness.h"

namespace tilestitch::test {
namespace {

/// Attention over [batch, 3, length, 20], in which the random mask hides a third of the positions.
/// With a `bias` the kernel must read its mask. It returns all positions, and the first.
Graph padded_attention(const Sym& batch, const Sym& length, bool causal, bool bias) {
  Graph graph;
  graph.symbols = {{"batch", 4}, {"length", 70}};
  const ir::Value x = input(graph, {batch, 3, length, 20});
  const ir::Value flags =
      ops::cast(input(graph, {batch, 1, 1, length}, DType::i64), DType::boolean);
  ir::Value mask = ops::where(flags, ops::like(x, 0.0), ops::like(x, -1e30));
  if (bias) mask = mask + input(graph, {3, length, length});
  const ir::Value y = ops::attention(x, x * 0.5, -x, mask, causal, std::nullopt);
  graph.outputs = {y, ops::slice(y, 2, 0, 1)};
  return graph;
}

}  // namespace

TEST_CASE("packed attention is right with any config, and keeps what is picked") {
  const Target target = runnable_targets().front();
  for (unsigned seed = 0; seed < 3; ++seed) {
    const Graph graph =
        padded_attention(Sym::symbol("batch"), Sym::symbol("length"), seed == 1, seed == 2);
    const auto [packed, note] = ir::skip_padding(graph, target);
    REQUIRE(note.text.starts_with("padding is skipped"));
    const std::vector<Bindings> sizes{{{"batch", 2}, {"length", 110}},
                                      {{"batch", 9}, {"length", 2}}};
    check_with_configs(packed, target, at_random(seed), sizes);
    const std::vector<Tensor> inputs = random_inputs(graph, sizes[1]);
    Host host;
    check_close({ir::interpret(packed, inputs, sizes[1], host)[1]},
                {ir::interpret(graph, inputs, sizes[1], host)[1]}, kTolerance);
  }
}

TEST_CASE("packed attention is only for a CPU, and no file may hold it") {
  const Graph graph = padded_attention(4, 70, false, false);
  CHECK(ir::skip_padding(graph, find_target("sm_80")).note.text.find("only a CPU") !=
        std::string::npos);
  const std::string text = to_string(ir::skip_padding(graph, find_target("host")).graph);
  check_throws([&] { ir::parse_graph(text); }, {"the compiler's own use"});
}

}  // namespace tilestitch::test
