#include "compiler/ir/text.h"

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/verify.h"
#include "tests/support/harness.h"
#include "tests/support/random_graph.h"

namespace tilestitch::test {

TEST_CASE("random graphs round-trip through their text") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const std::string text = to_string(random_graph(seed, seed % 2 == 1));
    REQUIRE(to_string(ir::parse_graph(text)) == text);
  }
}

TEST_CASE("odd numbers and names round-trip") {
  const std::string text = R"(tilestitch graph 1
symbol e5 = 4
%0 = constant() data={-0.0, inf, -inf, nan, 1e-300, 0.1} : f64[2, 3]
%1 = literal() value=-9223372036854775808 : i64[]
%2 = literal() value=-e5 + 2*floor_div(e5 + 1, 2) - 7 : i64[]
%3, %4 = extern(%0) callee=0 name="a \22b\22\0a# é" strides0=[] strides1=[1] : opaque, bool[e5]
extern(%3) callee=1 name="print"
return(%1, %4)
)";
  const Graph graph = ir::parse_graph(text);
  CHECK(to_string(graph) == text);
  CHECK(graph.nodes()[3]->get<std::string>("name") == "a \"b\"\n# é");
}

TEST_CASE("a graph reads the same as people type and save it") {
  const Graph graph = ir::parse_graph(
      "\xEF\xBB\xBF\r\n# doubles x\r\ntilestitch graph 1\r\n\r\n\t%x = input() strides=[ 1 ] : "
      "f32[2]  # in\r\n"
      "%twice=add(%x,%x):f32[2]\r\nreturn(%twice)");
  Host host;
  CHECK(ir::interpret(graph, {Tensor::from({2}, {1.0F, 4.0F})}, {}, host)[0].to_vector() ==
        std::vector<float>{2, 8});
}

TEST_CASE("a malformed graph gets its line, column and cause") {
  const std::string head = "tilestitch graph 1\n%x = input() strides=[1] : f32[4]\n";
  const auto refused = [](const std::string& text, const std::vector<std::string>& fragments) {
    check_throws([&] { ir::parse_graph(text); }, fragments);
  };
  refused("", {"line 1, column 1", "tilestitch graph"});
  refused("tilestitch graph 9\n", {"version is 9"});
  refused(head, {"line 3", "without a return"});
  refused(head + "%y = exp(%z) : f32[4]\n", {"line 3, column 10", "%z is not defined"});
  refused(head + "%y = expo(%x) : f32[4]\n", {"line 3, column 6", "unknown operator 'expo'"});
  refused(head + "%y = exp(%x) : f32[5]\n", {"line 3", "gives f32[4], not f32[5]"});
  refused(head + "%x = exp(%x) : f32[4]\n", {"%x is defined twice"});
  refused(head + "%y = add(%x) : f32[4]\n", {"add(f32[4])", "number of operands"});
  refused(head + "%y = reshape(%x) : f32[m]\n", {"'m' is not a size"});
  refused(head + "%y = permute(%x) : f32[4]\n", {"'axes' is missing"});
  refused(head + "%y = slice(%x) starts=[2] steps=[1] : f32[3]\n", {"from 2 to 4, in 4 elements"});
  refused(head + "%y = constant() data={1} : f32[4]\n", {"1 elements do not fill"});
}

TEST_CASE("the verifier refuses what spans graphs or lacks a symbol") {
  Graph first;
  Graph second;
  const ir::Value x = input(first, {2});
  check_throws([&] { x + input(second, {2}); }, {"another graph"});
  second.outputs = {x};
  check_throws([&] { ir::verify(second); }, {"another graph"});
  input(first, {Sym::symbol("n")});
  check_throws([&] { ir::verify(first); }, {"'n' has no value"});
}

}  // namespace tilestitch::test
