// The families for sm_90a. ctest runs these on the simulator as an sm_90.
#include <iostream>
#include <set>

#include "autotune/search.h"
#include "base/text.h"
#include "codegen/cuda/nvrtc.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/passes/passes.h"
#include "runtime/strided.h"
#include "tests/cuda/replaying.h"
#include "tests/cuda/support.h"
#include "tests/support/loader.h"

namespace tilestitch::test {
namespace {

using codegen::Config;

/// One step of bf16, for results from 1 to 2.
constexpr double kStepOfBf16 = 0x1p-7;

bool has_hopper() {
  if (!has_gpus()) return false;
  if (find_target("cuda").cpu == "sm_90") return true;
  std::cout << "SKIPPED: the first GPU is no sm_90\n";
  return false;
}

Settings hopper_settings() {
  Settings settings = plain_settings();
  settings.target = "sm_90a";
  return settings;
}

bool uses_wgmma(const Config& config) { return config.knob("consumers").has_value(); }

Graph narrowed_for_hopper(const Graph& graph) {
  return ir::narrow_products(graph, Precision::full, find_target("sm_90a"));
}

/// The configs with wgmma that `suits` takes, less those that would use the registers alike.
std::vector<Config> shapes_for(const codegen::Problem& problem, const Predicate& suits) {
  std::set<std::vector<std::int64_t>> shapes;
  std::vector<Config> configs;
  for (const Config& config : codegen::config_space(problem)) {
    std::vector<std::int64_t> shape;
    for (const codegen::Knob& knob : config.knobs()) {
      if (knob.affects_registers) shape.push_back(knob.value);
    }
    if (uses_wgmma(config) && suits(config) && shapes.insert(shape).second)
      configs.push_back(config);
  }
  REQUIRE_FALSE(configs.empty());
  return configs;
}

void check_machine_code(const std::string& cubin) {
  CHECK(codegen::cuda::resources_of(cubin).spilled_bytes == 0);
  CHECK(codegen::cuda::resources_of(cubin).complaint == 0);
  const bool has_array_in_memory = mentions(cubin, "__local_depot");  // That counts as no spill.
  CHECK_FALSE(has_array_in_memory);
}

/// Checks the graph against the interpreter under each such config of its one anchored kernel, and
/// that ptxas has nothing to say about any.
void check_shapes(const Graph& graph, const Predicate& suits,
                  const std::vector<Bindings>& sizes = {{}}, double tolerance = kTolerance) {
  const codegen::KernelStore store(plain_settings(), find_target("sm_90a"));
  const Target& target = store.target();
  const fusion::Lowered program = lowered(narrowed_for_hopper(graph), target);
  const auto is_anchored = [](const auto& it) { return it.kernel.anchor.has_value(); };
  REQUIRE(std::ranges::count_if(program.kernels, is_anchored) == 1);
  const auto& anchored = *std::ranges::find_if(program.kernels, is_anchored);
  Host host;
  std::vector<std::vector<Tensor>> expected;
  expected.reserve(sizes.size());
  for (const Bindings& symbols : sizes)
    expected.push_back(ir::interpret(graph, random_inputs(graph, symbols), symbols, host));

  for (const Config& config : shapes_for({anchored, target}, suits)) {
    INFO(to_string(config));
    check_machine_code(store.object_of(config.emit(anchored.kernel, target)));
    std::vector<codegen::Source> sources;
    for (const fusion::PlannedKernel& it : program.kernels) {
      const Config chosen = is_anchored(it) ? config : codegen::config_space({it, target}).front();
      sources.push_back(chosen.emit(it.kernel, target));
    }
    const Executable executable(program.plan, loader_of(store.load(sources)), {target.device});
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      Bindings symbols = sizes[i];
      check_close(executable.run(random_inputs(graph, symbols), symbols, host, 1), expected[i],
                  tolerance);
    }
  }
}

bool any_config(const Config& /*config*/) { return true; }

Predicate named(std::string name) {
  return [name = std::move(name)](const Config& it) { return to_string(it) == name; };
}

bool is_offered_wgmma(const Graph& graph, std::string_view name = "sm_90a") {
  const Target target = find_target(name);
  return std::ranges::any_of(lowered(narrowed_for_hopper(graph), target).kernels, [&](auto& it) {
    return std::ranges::any_of(codegen::config_space({it, target}), uses_wgmma);
  });
}

Graph biased_product(DType dtype, int layout, const Shape& sizes) {
  Graph graph;
  const ir::Value a = matrices(graph, {sizes[0], sizes[1]}, layout / 2 == 1, dtype);
  const ir::Value b = matrices(graph, {sizes[1], sizes[2]}, layout % 2 == 1, dtype);
  graph.outputs = {ops::relu(ops::matmul(a, b) + input(graph, {sizes[2]}, dtype))};
  return graph;
}

Graph plain_attention(DType dtype, const Sizes& sizes, bool is_causal) {
  Graph graph;
  const ir::Value query = input(graph, {sizes[0], sizes[1], sizes[3]}, dtype);
  const ir::Value key = input(graph, {sizes[0], sizes[2], sizes[3]}, dtype);
  const ir::Value value = input(graph, {sizes[0], sizes[2], sizes[3]}, dtype);
  graph.outputs = {ops::attention(query, key, value, {}, is_causal, {})};
  return graph;
}

}  // namespace

TEST_CASE("sm_90a is used only where it is named, also for tensors on a GPU", "[hopper]") {
  if (!has_hopper()) return;
  const Graph graph = biased_product(DType::bf16, 1, {128, 64, 128});
  CHECK(is_offered_wgmma(graph));
  CHECK_FALSE(is_offered_wgmma(graph, "cuda"));
  CHECK_FALSE(is_offered_wgmma(graph, "sm_90"));
  CHECK(runnable_target("sm_90a").device == Device::cuda());
  const Device last = Device::cuda(cuda_device_count() - 1);
  const Target kept = target_for(for_device(hopper_settings(), last));
  CHECK((kept.cpu == "sm_90a" && kept.device == last));
  CHECK(target_for(for_device(plain_settings(), last)).cpu == "sm_90");
}

TEST_CASE("sm_90a is refused on any other GPU") {
  if (!has_gpus() || find_target("sm_90").runs_here) return;
  check_throws([] { runnable_target("sm_90a"); }, {"no GPU here", "sm_90a"});
  check_throws([] { target_for(for_device(hopper_settings(), Device::cuda())); },
               {"cuda:0", "cannot run the target 'sm_90a'"});
}

TEST_CASE("each shape of a product by wgmma is right, and keeps its pipeline", "[hopper]") {
  if (!has_hopper()) return;
  // On the simulator a block has several tiles, and so goes round its stages.
  check_shapes(biased_product(DType::bf16, 1, {264, 200, 264}), any_config);
}

TEST_CASE("products by wgmma take each layout, and sizes that no tile divides", "[hopper]") {
  if (!has_hopper()) return;
  check_shapes(biased_product(DType::f16, 0, {131, 72, 264}),
               named("wgmma=128x256,consumers=2,stages=4"));
  check_shapes(biased_product(DType::bf16, 2, {264, 77, 136}),
               named("wgmma=256x128,consumers=2,stages=3"));
  check_shapes(biased_product(DType::f16, 3, {136, 72, 75}),
               named("wgmma=128x128,consumers=2,stages=4,turns"));
}

TEST_CASE("products by wgmma take batches, slices, splits and symbolic sizes", "[hopper]") {
  if (!has_hopper()) return;
  Graph graph;
  graph.symbols = {{"n", 1}, {"m", 9}, {"k", 40}};
  const Sym depth = Sym::symbol("k") * 8;
  const ir::Value a = input(graph, {Sym::symbol("n"), 2, Sym::symbol("m"), depth}, DType::bf16);
  const ir::Value b = ops::slice(input(graph, {2, depth, 64}, DType::bf16), 2, 16, 40);
  graph.outputs = {ops::matmul(a, b)};
  const std::vector<Bindings> sizes{{{"n", 3}, {"m", 70}, {"k", 41}},
                                    {{"n", 5}, {"m", 1}, {"k", 1}},
                                    {{"n", 1}, {"m", 5}, {"k", 0}},
                                    {{"n", 2}, {"m", 0}, {"k", 3}}};
  check_shapes(graph, named("wgmma=64x128,consumers=2,stages=3,turns,splits=2"), sizes);
  check_shapes(graph, named("wgmma=128x256,consumers=2,stages=4"), sizes);
}

TEST_CASE("the other families serve what the copy engine cannot address", "[hopper]") {
  if (!has_hopper()) return;
  Graph shifted;
  shifted.outputs = {ops::matmul(ops::slice(input(shifted, {64, 72}, DType::f16), 1, 4, 64),
                                 input(shifted, {64, 64}, DType::f16))};
  CHECK_FALSE(is_offered_wgmma(shifted));
  CHECK_FALSE(is_offered_wgmma(biased_product(DType::bf16, 1, {64, 68, 64})));
  CHECK_FALSE(is_offered_wgmma(biased_product(DType::f32, 1, {64, 64, 64})));
  CHECK_FALSE(is_offered_wgmma(plain_attention(DType::f16, {1, 64, 64, 20}, false)));
  check_compiled(shifted, hopper_settings());
}

TEST_CASE("a wgmma that ptxas must serialise is noticed", "[hopper]") {
  if (!has_hopper()) return;
  const auto resources = [](std::string_view between) {
    const std::string source = fmt::format(R"(
        #define TS_INDEX i32
        #include "kernels/cuda/hopper/wgmma.h"
        extern "C" __global__ void kernel(float* out) {{
          const ts::Strips<64, 64, true> tile(0, 0);
          ts::GroupSums<ts::f16, 64> sums;
          ts::begin_products();
          sums.multiply(tile, 0, tile, 0);
          {}
          sums.multiply(tile, 0, tile, 16);
          ts::end_products();
          ts::await_products<0>();
          ts::pin(sums.at);
          out[0] = sums.at[0];
        }})",
                                           between);
    return codegen::cuda::resources_of(codegen::cuda::compile_cubin(source, find_target("sm_90a")));
  };
  CHECK_FALSE(resources("").falls_short());
  CHECK(resources("sums.at[0] *= out[1];").complaint >= 7500);
}

TEST_CASE("tensor maps follow the tensors, through stored plans and CUDA graphs", "[hopper]") {
  if (!has_hopper()) return;
  Graph graph;
  const ir::Value x = input(graph, {256, 256}, DType::bf16);
  graph.outputs = {ops::matmul(ops::relu(ops::matmul(x, x)), x)};
  Settings settings = hopper_settings();
  settings.cuda_graphs = true;
  const Report report = CompiledGraph(graph, settings).report();
  REQUIRE(mentions(report.kernels.at(0).config, "wgmma"));
  settings.compile = Policy::error;
  const CompiledGraph stored(graph, settings);
  const CompiledGraph by_mma(graph, gpu_settings());

  const WithoutGuardPages unguarded;
  RecyclingHost host;
  Bindings none;
  const std::array places{on_gpu(random_inputs(graph, {}, 1)[0]),
                          on_gpu(random_inputs(graph, {}, 2)[0])};
  const bool counts = SIMULATOR(read_counters) != nullptr;
  const auto replays_before = counts ? counters().graph_launches : 0;
  for (unsigned call = 0; call < 4; ++call) {
    const std::vector<Tensor> inputs = random_inputs(graph, {}, 3 + call);
    copy_elements(inputs[0], places.at(call % 2));
    check_close(stored.run({places.at(call % 2)}, {}, none, host, 0), run(by_mma, inputs),
                kStepOfBf16);
  }
  if (counts) CHECK(counters().graph_launches - replays_before == 2);
}

TEST_CASE("the tuner measures configs with wgmma, and finds none wrong", "[hopper]") {
  if (!has_hopper()) return;
  const codegen::KernelStore store(hopper_settings(), find_target("sm_90a"));
  const fusion::Lowered program =
      lowered(narrowed_for_hopper(biased_product(DType::f16, 1, {128, 128, 128})), store.target());
  const autotune::Problem problem{program.kernels.at(0), store.target()};
  auto ranking = autotune::rank_configs(problem);
  std::erase_if(ranking, [](const auto& it) { return !uses_wgmma(it.config); });
  const auto record = autotune::search(problem, ranking, {Tune::quick, 2, 600}, {}, store);
  CHECK(record.seconds.size() == 2);
  for (const auto& [config, seconds] : record.seconds) CHECK((seconds > 0 && seconds < 1));
}

TEST_CASE("each shape of attention by wgmma is right, and keeps its pipeline", "[hopper]") {
  if (!has_hopper()) return;
  check_shapes(plain_attention(DType::bf16, {3, 200, 140, 64}, false), any_config, {{}},
               kStepOfBf16);
  check_shapes(
      plain_attention(DType::f16, {1, 260, 270, 128}, true),
      [](const Config& it) { return it.knob("turns") == 1; }, {{}}, kStepOfBf16 / 8);
}

TEST_CASE("attention by wgmma takes narrow, wide and unequal heads, and any scale", "[hopper]") {
  if (!has_hopper()) return;
  for (const auto& [key_width, value_width, scale] :
       {std::tuple{40, 136, -0.2}, {256, 256, 0.05}, {80, 8, 0.0}}) {
    Graph graph;
    const ir::Value query = input(graph, {70, key_width}, DType::bf16);
    const ir::Value key = input(graph, {150, key_width}, DType::bf16);
    graph.outputs = {ops::attention(query, key, input(graph, {150, value_width}, DType::bf16), {},
                                    false, scale)};
    check_shapes(graph, named("wgmma=128x64,turns"), {{}}, kStepOfBf16);
  }
}

TEST_CASE("attention by wgmma takes masks, grouped heads and symbolic sizes", "[hopper]") {
  if (!has_hopper()) return;
  const Sym queries = Sym::symbol("queries");
  const Sym keys = Sym::symbol("keys");
  const std::vector<Bindings> sizes{{{"queries", 131}, {"keys", 150}},
                                    {{"queries", 1}, {"keys", 1}},
                                    {{"queries", 3}, {"keys", 0}}};
  for (const bool is_boolean : {true, false}) {
    Graph graph;
    graph.symbols = sizes[0];
    const Sym width = is_boolean ? 64 : 128;
    // As in a transformer, the heads of a position lie together. Two share each key, along an axis
    // of their own or by a division.
    const auto heads = [&](const Sym& length, int group) {
      const ir::Value stored = input(graph, {2, length, 2, group, width}, DType::bf16);
      const ir::Value apart = ops::permute(stored, {0, 2, 3, 1, 4});
      if (is_boolean) return apart;
      return ops::reshape(ops::expand(apart, {2, 2, 2, length, width}), {2, 4, length, width});
    };
    const ir::Value query = heads(queries, 2);
    const ir::Value key = heads(keys, 1);
    const ir::Value value = heads(keys, 1);
    // Some queries then see no key.
    const ir::Value mask = is_boolean ? input(graph, {queries, 1}, DType::boolean) &
                                            input(graph, {keys}, DType::boolean)
                                      : input(graph, {queries, keys}, DType::bf16);
    const auto [output, lse] = ops::attention_with_lse(query, key, value, mask, !is_boolean, {});
    graph.outputs = {output, lse};
    check_shapes(graph, [](const Config& it) { return it.knob("turns") == 1; }, sizes, kStepOfBf16);
  }
}

TEST_CASE("attention by wgmma puts its log-sum-exp beside values of an odd width", "[hopper]") {
  if (!has_hopper()) return;
  ir::Graph graph;
  const auto heads = [&] { return input(graph, {2, 70, 64}, DType::bf16); };
  const ir::Value query = heads();
  const ir::Value key = heads();
  const ir::Value value = ops::slice(heads(), -1, 0, 63);
  const auto [output, lse] = ops::attention_with_lse(query, key, value, std::nullopt, false, {});
  graph.outputs = {output, lse};
  check_shapes(graph, [](const Config& it) { return it.knob("turns") == 1; }, {{}}, kStepOfBf16);
}

}  // namespace tilestitch::test
