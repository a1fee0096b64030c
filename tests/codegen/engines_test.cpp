#include <algorithm>
#include <cstring>
#include <ranges>

#include "autotune/ranking.h"
#include "codegen/cpu/clang.h"
#include "compiler/ops/byte_products.h"
#include "compiler/ops/panels.h"
#include "tests/support/scrambled.h"

namespace tilestitch::test {
namespace {

Target with_amx() { return find_target("host~amx-bf16~amx-int8"); }

std::vector<Target> targets_with_int8() {
  std::vector<Target> targets = runnable_targets();
  targets.push_back(with_amx());
  // Without its other features, the host's own engine would come first.
  targets.push_back(
      find_target(find_target("x86-64").runs_here ? "x86-64~dotprod" : "armv8-a~dotprod"));
  std::erase_if(targets, [](const Target& it) { return int8_engine(it) == nullptr; });
  return targets;
}

/// Like at_random(), but it takes the best engine for each product.
Chooser on_first_engine(unsigned seed) {
  return [choose = at_random(seed)](std::vector<codegen::Config> space) {
    std::erase_if(space,
                  [](const auto& it) { return it.knob(codegen::kEngineKnob).value_or(0) != 0; });
    return choose(space);
  };
}

/// They leave over no rows, a part of a tile, and a tile and a part.
std::vector<Bindings> heights() { return {{{"n", 64}}, {{"n", 1}}, {{"n", 37}}, {{"n", 83}}}; }

}  // namespace

TEST_CASE("each engine's integer products are exact, over the integers' whole range") {
  unsigned seed = 0;
  for (const Target& target : targets_with_int8()) {
    Graph graph;
    graph.symbols = heights()[0];
    graph.outputs = {
        ops::byte_matmul(scrambled(graph, {1, 64}, DType::u8),
                         scrambled(graph, {64, 130}, DType::i8), target),
        ops::byte_matmul(scrambled(graph, {Sym::symbol("n"), 279}, DType::i8),
                         scrambled(graph, {279, 37}, DType::i8), target),
        ops::packed_matmul_of_nibbles(scrambled(graph, {19, 320}, int8_engine(target)->left),
                                      scrambled(graph, {70, 180}, DType::u8), target)};
    graph.outputs.push_back(
        ops::packed_matmul_of_nibbles(scrambled(graph, {2, 320}, int8_engine(target)->left),
                                      scrambled(graph, {70, 180}, DType::u8), target));
    check_with_configs(graph, target, on_first_engine(++seed), {heights()[1], heights()[2]}, 0);
  }
}

TEST_CASE("an engine's plain vector code is exact too") {
  const Target target = find_target(find_target("x86-64").runs_here ? "x86-64" : "armv8-a");
  Graph graph;
  for (const DType left : {DType::u8, DType::i16}) {
    graph.outputs.push_back(ops::packed_matmul(scrambled(graph, {7, 68}, left),
                                               scrambled(graph, {68, 37}, DType::i8), target));
  }
  check_with_configs(graph, target, at_random(1), {{}}, 0);
}

TEST_CASE("products decode codes with a scale for each group") {
  unsigned seed = 0;
  for (const Target& target : {find_target("host"), with_amx(), runnable_targets().back()}) {
    Graph graph;
    graph.symbols = heights()[0];
    for (const auto& [bits, left] : {std::pair(4, DType::bf16), std::pair(8, DType::f32)}) {
      const ops::ScaledCodes weights{scrambled(graph, {160, 70}, DType::i32), bits,
                                     input(graph, {5, 70}), input(graph, {5, 70})};
      graph.outputs.push_back(
          ops::packed_matmul(input(graph, {Sym::symbol("n"), 160}, left), weights, target));
    }
    check_with_configs(graph, target, at_random(++seed), {heights()[1], heights()[2]}, 1e-3);
  }
}

TEST_CASE("the extremes of bytes do not saturate a product") {
  for (const Target& target : targets_with_int8()) {
    Graph graph;
    const auto filled = [&](const Shape& shape, DType dtype, std::int64_t number) {
      const ir::Value x = input(graph, shape, dtype);
      return x * ops::like(x, std::int64_t{0}) + ops::like(x, number);
    };
    const DType left = int8_engine(target)->left;
    graph.outputs = {ops::packed_matmul(filled({7, 256}, left, left == DType::i8 ? -128 : 255),
                                        filled({256, 20}, DType::i8, -128), target)};
    check_with_configs(graph, target, on_first_engine(1), {{}}, 0);
  }
}

TEST_CASE("AMX multiplies floats of any sizes and strides") {
  const Target target = with_amx();
  unsigned seed = 0;
  for (const int parts : {1, 2}) {
    Graph graph;
    graph.symbols = heights()[0];
    // Thirds need their low parts.
    const auto matrix = [&](const Shape& shape) {
      return parts == 1 ? input(graph, shape, DType::bf16) : input(graph, shape) * (1.0 / 3);
    };
    const auto product = [&](ir::Value a, ir::Value b) {
      return graph.add(Op::matmul, {a, b},
                       parts == 1 ? ir::Attributes{} : ir::Attributes{{"split", Sym(1)}});
    };
    const Sym n = Sym::symbol("n");
    const ir::Value windows = ops::reshape(
        ops::strided(matrix({9, 8, 20}), {7, 6, 3, 60}, {160, 20, 160, 1}, 0), {42, 180});
    graph.outputs = {product(matrix({n, 70}), matrix({70, 45})),
                     product(ops::transpose(matrix({n * 2, 33}), 0, 1),
                             ops::transpose(matrix({17, n * 2}), 0, 1)),
                     ops::packed_matmul(matrix({n, 290}), matrix({290, 35}), target, parts),
                     ops::packed_matmul(windows, matrix({180, 40}), target, parts)};
    check_with_configs(graph, target, on_first_engine(++seed), heights(), 1e-4);
  }
}

TEST_CASE("every float engine gathers windows on its right") {
  std::vector<Target> targets = runnable_targets();
  targets.push_back(with_amx());
  unsigned seed = 0;
  for (const Target& target : targets) {
    Graph graph;
    const auto product = [&](DType left, DType right, const ir::Attributes& attributes = {}) {
      // Runs of whole vectors, runs that straddle them, and runs of every second element.
      for (const auto& [run, step] : {std::pair{64, 1}, {13, 1}, {21, 2}}) {
        const ir::Value windows =
            ops::strided(input(graph, {9, 70}, right), {3, 6, 5, run}, {70, 1, 70, step}, 0);
        graph.outputs.push_back(graph.add(
            Op::matmul, {input(graph, {7, 18}, left), ops::reshape(windows, {18, 5 * run})},
            attributes));
      }
    };
    product(DType::bf16, DType::bf16);
    product(DType::f32, DType::f16);
    product(DType::f32, DType::f32, {{"split", Sym(1)}});
    CHECK(std::ranges::all_of(lowered(graph).kernels, [](const auto& it) {
      return it.kernel.anchor && it.kernel.anchor->gathered;
    }));
    check_with_configs(graph, target, on_first_engine(++seed), {{}}, 1e-4);
  }
}

TEST_CASE("attention is right in bf16, on vectors and on tiles") {
  Graph graph;
  graph.symbols = heights()[0];
  const Sym n = Sym::symbol("n");
  const auto half = [&](const Shape& shape) { return input(graph, shape, DType::bf16); };
  const ir::Value query = half({2, 41, 38});
  graph.outputs = {
      graph.add(Op::attention,
                {query, half({2, n, 38}), half({2, n, 21}), input(graph, {2, 41, n})},
                {{"scale", 0.1}}),
      graph.add(Op::attention, {query, ops::transpose(half({2, 38, 97}), 1, 2), half({2, 97, 64})},
                {{"scale", 0.1}, {"causal", Sym(1)}, {"lse", Sym(1)}})};
  unsigned seed = 0;
  for (const Target& target : {find_target("host"), with_amx()})
    check_with_configs(graph, target, at_random(++seed), heights(), 1e-2);
}

TEST_CASE("an engine's own instructions are in the code for its target") {
  struct Case {
    const char* target;
    DType left;
    DType right;
    std::string_view instruction;
  };
  // tdpbusd and tdpbf16ps, each with the tiles 0, 4 and 6.
  for (const auto& [name, left, right, instruction] :
       {Case{"x86-64-v4+amx", DType::u8, DType::i8, "\xC4\xE2\x49\x5E\xC4"},
        Case{"x86-64-v4+amx", DType::bf16, DType::bf16, "\xC4\xE2\x4A\x5C\xC4"},
        Case{"armv8-a+dotprod", DType::i8, DType::i8, ""}}) {
    const Target target = find_target(name);
    Graph graph;
    graph.outputs = {
        ops::packed_matmul(input(graph, {64, 128}, left), input(graph, {128, 64}, right), target)};
    const fusion::Lowered program = lowered(graph);
    const fusion::PlannedKernel& product = *std::ranges::find_if(
        program.kernels, [](const auto& it) { return it.kernel.anchor.has_value(); });
    const codegen::Config best = autotune::rank_configs({product, target}).front().config;
    const std::string code =
        codegen::cpu::compile_object(best.emit(product.kernel, target).text, target);
    // Arm's instructions are words. sdot is the one with these bits, whatever its registers.
    const auto is_sdot = [&](std::size_t at) {
      std::uint32_t word = 0;
      std::memcpy(&word, &code[4 * at], sizeof word);
      return (word & 0xFFE0FC00) == 0x4E809400;
    };
    CHECK((instruction.empty()
               ? std::ranges::any_of(std::views::iota(std::size_t{0}, code.size() / 4), is_sdot)
               : code.find(instruction) != std::string::npos));
  }
}

}  // namespace tilestitch::test
