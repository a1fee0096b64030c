#include <cmath>

#include "codegen/cuda/nvrtc.h"
#include "codegen/generator.h"
#include "compiler/ir/text.h"
#include "compiler/ops/convolution_adjoints.h"
#include "compiler/ops/gradients.h"
#include "compiler/ops/ruled_attention.h"
#include "compiler/passes/passes.h"
#include "driver/pipeline.h"
#include "tests/cuda/support.h"

namespace tilestitch::test {
namespace {

struct Heads {
  DType dtype = DType::f32;
  Sym queries;
  Sym keys;
  std::int64_t key_width = 16;
  std::int64_t value_width = 16;
  std::int64_t shared = 1;  ///< The heads of keys. Each serves two of queries.
};

/// Weights and their cotangents are rounded to the dtype, or in f32 keep 21 bits. Each gradient
/// sums many of them, times numbers up to 2.
double tolerance_for(DType dtype) {
  return dtype == DType::f32 ? 4 * kTolerance : (dtype == DType::f16 ? 0x1p-8 : 0x1p-5);
}

ops::RuledAttention plain_attention(Graph& graph, const Heads& heads, bool causal) {
  const ir::Value query =
      input(graph, {2 * heads.shared, heads.queries, heads.key_width}, heads.dtype);
  const ir::Value key = input(graph, {heads.shared, heads.keys, heads.key_width}, heads.dtype);
  const ir::Value value = input(graph, {heads.shared, heads.keys, heads.value_width}, heads.dtype);
  return ops::as_ruled(query, key, value, {}, causal, {});
}

/// Its rule hides whole rows and whole columns, and the table has all three states.
ops::RuledAttention bent_attention(Graph& graph, const Heads& heads, const Shape& block) {
  ops::RuledAttention attention = plain_attention(graph, heads, false);
  const ir::Value slopes = input(graph, {2 * heads.shared, 1, heads.keys});
  const ir::Value rows = input(graph, {heads.queries, 1}, DType::boolean);
  const ir::Value columns = input(graph, {heads.keys}, DType::boolean);
  attention.rule = [=](ir::Value scores) {
    const ir::Value slope = scores * slopes * 0.125;
    return ops::ScoreRule{scores * slope * 0.5 + slopes, rows & columns, slope};
  };
  const Shape table{ceil_div(heads.queries, block[0]), ceil_div(heads.keys, block[1])};
  attention.blocks = {input(graph, table, DType::i32), block[0], block[1]};
  return attention;
}

/// The graph with both passes, planned for a GPU.
Graph trained(Graph& graph, const ops::RuledAttention& attention,
              const Target& target = find_target("cuda")) {
  const DType dtype = attention.query.dtype();
  const auto [wide, lse] = ops::flex_attention(attention, true);
  const ir::Value output = ops::cast(wide, dtype);
  graph.outputs = ops::attention_gradients(
      attention, {output, lse.value(), input(graph, output.shape(), dtype)});
  graph.outputs.back() = output;
  return ir::remove_dead_code(
      ir::plan_ruled_attention(ir::remove_dead_code(ir::simplify(graph)), target));
}

/// The dtypes that the kernels for ruled attention read.
std::vector<DType> ruled_kernels(const Graph& graph) {
  std::vector<DType> found;
  for (const auto& node : graph.nodes()) {
    if (is_ruled(node->op)) found.push_back(node->operands[0].dtype());
  }
  return found;
}

Graph convolution_gradients(DType dtype, std::int64_t channels, std::int64_t step,
                            std::int64_t groups) {
  Graph graph;
  const ops::Sliding sliding{{step, step}, {1, 1}, {1, 1}, {1, 1}};
  const std::int64_t places = 12 / step;
  const ir::Value image = ops::widen(input(graph, {3, channels, 12, 12}, dtype));
  const ir::Value filters = ops::widen(input(graph, {16, channels / groups, 3, 3}, dtype));
  const ir::Value cotangent = ops::widen(input(graph, {3, 16, places, places}, dtype));
  graph.outputs = {
      ops::cast(ops::filter_gradient(cotangent, image, {3, 3}, sliding, groups), dtype),
      ops::cast(ops::image_gradient(cotangent, filters, image.shape(), sliding, groups), dtype)};
  return graph;
}

}  // namespace

TEST_CASE("causal attention trains on tensor cores, with shared heads and odd sizes") {
  if (!has_gpus()) return;
  for (const Heads& heads : {Heads{DType::bf16, 300, 270, 16, 16},
                             {DType::f16, 37, 70, 24, 40, 2},
                             {DType::f32, 75, 41, 21, 7}}) {
    Graph graph;
    const Graph planned = trained(graph, plain_attention(graph, heads, true));
    REQUIRE(ruled_kernels(planned) == std::vector{heads.dtype, heads.dtype});
    check_sampled(planned, 1, {{}}, tolerance_for(heads.dtype));
  }
}

TEST_CASE("ruled attention on a GPU is right at any lengths, under blocks that fit no tile") {
  if (!has_gpus()) return;
  Graph graph;
  graph.symbols = {{"queries", 50}, {"keys", 600}};
  const Heads heads{DType::f32, Sym::symbol("queries"), Sym::symbol("keys"), 8, 12};
  const Graph planned = trained(graph, bent_attention(graph, heads, {21, 40}));
  REQUIRE(ruled_kernels(planned).size() == 2);
  const auto compiles_quickly = [](const codegen::Config& it) {
    return it.knob("queries") == 16 && it.knob("keys") <= 32 && it.knob("step") <= 32;
  };
  check_with_configs(planned, find_target("cuda"), where("queries", compiles_quickly),
                     {{{"queries", 70}, {"keys", 135}},
                      {{"queries", 1}, {"keys", 3}},
                      {{"queries", 5}, {"keys", 0}},
                      {{"queries", 0}, {"keys", 5}}},
                     tolerance_for(DType::f32));
}

TEST_CASE("ruled attention on a GPU has gains, split keys, and a pass for the values alone") {
  if (!has_gpus()) return;
  Graph graph;
  // A warp needs several turns to look at the states of so many keys.
  ops::RuledAttention attention = bent_attention(graph, {DType::f16, 20, 1100}, {128, 64});
  attention.gain = [rows = input(graph, {20, 1}), columns = input(graph, {1100})] {
    return rows * columns * 0.25;
  };
  const Graph planned = trained(graph, attention);
  CHECK(to_string(ir::parse_graph(to_string(planned))) == to_string(planned));
  const auto choose = [](const std::vector<codegen::Config>& space) {
    const auto found = std::ranges::find_if(space, [](const codegen::Config& it) {
      return (it.knob("passes") == 3 && it.knob("step") == 16) || it.knob("splits") == 2;
    });
    REQUIRE((found != space.end() || !space.front().knob("queries")));
    return found == space.end() ? space.front() : *found;
  };
  check_with_configs(planned, find_target("cuda"), choose, {{}}, tolerance_for(DType::f16));
  check_compiled(graph, plain_settings(), tolerance_for(DType::f16));  // A CPU spells gains out.
}

TEST_CASE("a GPU never reads the keys of hidden blocks") {
  if (!has_gpus()) return;
  Graph graph;
  ops::RuledAttention attention = plain_attention(graph, {DType::f32, 16, 256}, false);
  const ir::Value is_early =
      ops::with_number(Op::lt, ops::iota(graph, {256, 1}, 0), std::int64_t{128});
  for (ir::Value* it : {&attention.key, &attention.value})
    *it = ops::where(is_early, *it, ops::like(*it, std::nan("")));
  attention.blocks = {ops::with_number(Op::eq, ops::iota(graph, {1, 2}, 1), std::int64_t{0}), 128,
                      128};
  trained(graph, attention);
  for (const Tensor& result : run(CompiledGraph(graph, gpu_settings()), random_inputs(graph, {}))) {
    CHECK(std::ranges::all_of(elements_of(result.to({})),
                              [](Number it) { return std::isfinite(as_double(it)); }));
  }
}

TEST_CASE("a bad index in attention's rule throws on a GPU") {
  if (!has_gpus()) return;
  Graph graph;
  ops::RuledAttention attention = plain_attention(graph, {DType::f32, 5, 9}, false);
  attention.rule = [&, table = input(graph, {8})](ir::Value scores) {
    return ops::ScoreRule{scores + ops::take_along(table, 0, ops::iota(graph, {9}, 0)),
                          ops::literal(graph, 1.0, DType::boolean)};
  };
  graph.outputs = {ops::flex_attention(attention, false).first};
  check_throws<Error>([&] { run(CompiledGraph(graph, gpu_settings()), random_inputs(graph, {})); },
                      {"index 8"});
}

TEST_CASE("a GPU spells out ruled attention whose heads are too wide for its registers") {
  for (const auto& [dtype, widest] : {std::pair{DType::bf16, 256}, {DType::f32, 128}}) {
    for (const int width : {widest, widest + 1}) {
      Graph graph;
      const auto attention = plain_attention(graph, {dtype, 9, 9, 16, width}, true);
      CHECK(ruled_kernels(trained(graph, attention, find_target("sm_80"))).size() ==
            (width == widest ? 2 : 0));
    }
  }
}

TEST_CASE("the derivative of 16-bit attention reads 16-bit floats on a GPU") {
  Graph graph;
  const ir::Value x = input(graph, {2, 9, 8}, DType::bf16);
  const ir::Value y = ops::attention(x, x, x, {}, true, {});
  graph.outputs = ops::gradients({y}, {y}, {x});
  CHECK(ruled_kernels(ir::plan_ruled_attention(ir::remove_dead_code(graph),
                                               find_target("sm_80"))) == std::vector{DType::bf16});
}

TEST_CASE("the cost model's choices for ruled attention do not spill at real sizes") {
  if (!has_gpus()) return;
  for (const auto& [name, width] : {std::pair{"sm_80", 128}, {"sm_90", 64}}) {
    const Target target = find_target(name);
    Graph graph;
    const auto attention =
        plain_attention(graph, {DType::bf16, 4096, 4096, width, width, 16}, true);
    int count = 0;
    for (const auto& planned : lowered(trained(graph, attention, target), target).kernels) {
      if (!planned.kernel.anchor) continue;
      const codegen::Problem problem{planned, target};
      const auto config = std::ranges::min(codegen::config_space(problem), {},
                                           [&](const auto& it) { return it.cycles(problem); });
      INFO(name << " " << to_string(config));
      const auto cubin =
          codegen::cuda::compile_cubin(config.emit(planned.kernel, target).text, target);
      CHECK(codegen::cuda::resources_of(cubin).spilled_bytes == 0);
      ++count;
    }
    CHECK(count == 2);
  }
}

TEST_CASE("the gradients of a convolution on a GPU copy no windows, and do not scatter") {
  if (!has_gpus()) return;
  for (const auto& [dtype, channels, step, groups] :
       {std::tuple{DType::bf16, 32, 1, 2}, {DType::f32, 17, 2, 1}}) {
    const Graph graph = convolution_gradients(dtype, channels, step, groups);
    Dump dump("");
    const Planned planned = run_pipeline(graph, {}, find_target("cuda"), dump, nullptr);
    int products = 0;
    for (const fusion::PlannedKernel& it : planned.kernels.front().all) {
      const auto& anchor = it.kernel.anchor;
      CHECK_FALSE(it.kernel.has(fusion::Instruction::Kind::lookup));
      if (!anchor) continue;
      CHECK((anchor->gathered || anchor->windows));
      CHECK(operand_dtype(it.kernel, 1) == dtype);
      ++products;
    }
    CHECK(products == 1 + step * step);
    const Report report = check_compiled(graph, gpu_settings(), 0);  // These sums are exact.
    const auto gathers_by_elements = [](const Report::Kernel& it) {
      return mentions(it.source, "Index term") && mentions(it.source, "b = source<false>");
    };
    CHECK(std::ranges::any_of(report.kernels, gathers_by_elements) == (channels % 2 != 0));
  }
}

}  // namespace tilestitch::test
