#include "compiler/passes/passes.h"
#include "runtime/cuda/cublaslt.h"
#include "tests/cuda/support.h"

namespace tilestitch::test {
namespace {

/// One step of bf16, for results from 1 to 2.
constexpr double kRounded = 0x1p-7;

void check_anchors_where(const Graph& graph, Predicate suits,
                         const std::vector<Bindings>& sizes = {{}}, double tolerance = kTolerance) {
  const Target target = find_target("cuda");
  check_with_configs(ir::narrow_products(graph, Precision::full, target), target,
                     where("splits", std::move(suits)), sizes, tolerance);
}

std::string source_of(const Graph& graph, const Settings& settings = gpu_settings()) {
  return CompiledGraph(graph, settings).report().kernels.front().source;
}

Graph linear(DType dtype, int layout, const Sizes& sizes) {
  Graph graph;
  const ir::Value a = matrices(graph, {sizes[0], sizes[1]}, layout / 2 == 1, dtype);
  const ir::Value b = matrices(graph, {sizes[1], sizes[2]}, layout % 2 == 1, dtype);
  graph.outputs = {ops::relu(ops::matmul(a, b) + input(graph, {sizes[2]}, dtype))};
  return graph;
}

}  // namespace

TEST_CASE("products on tensor cores are right for either layout, aligned or not") {
  if (!has_gpus()) return;
  for (const int layout : {0, 1, 2, 3}) {
    const DType dtype = layout % 3 == 0 ? DType::bf16 : DType::f16;
    check_sampled(linear(dtype, layout, {72, 200, 136}), 2);
    check_sampled(linear(dtype, layout, {41, 139, 75}), 1);
  }
  CHECK(mentions(source_of(linear(DType::bf16, 1, {64, 64, 64})), "OnTensorCores<Panel<bf16"));
}

TEST_CASE("f32 products are right, and use TF32 only when asked") {
  if (!has_gpus()) return;
  Settings rounding = gpu_settings();
  rounding.tf32 = true;
  for (const int layout : {0, 1, 2, 3}) {
    const Graph graph =
        linear(DType::f32, layout, layout % 2 == 0 ? Sizes{72, 100, 136} : Sizes{44, 139, 76});
    check_sampled(graph, 1);
    check_sampled(graph, 1, {{}}, kTolerance, target_for(rounding));  // TF32 holds eighths exactly.
  }
  const Graph graph = linear(DType::f32, 0, {32, 32, 32});
  CHECK(mentions(source_of(graph), "OnThreads<"));
  CHECK(mentions(source_of(graph, rounding), "OnTensorCores<"));
}

TEST_CASE("products are right in batches, in f64, and with nothing to sum") {
  if (!has_gpus()) return;
  Graph graph;
  graph.symbols = {{"m", 13}, {"k", 90}};
  const Sym k = Sym::symbol("k");
  const ir::Value a = matrices(graph, {2, 3, Sym::symbol("m"), k}, false, DType::f64);
  graph.outputs = {ops::matmul(a, matrices(graph, {3, k, 19}, true, DType::f64))};
  check_sampled(graph, 3, {{{"m", 13}, {"k", 9}}, {{"m", 1}, {"k", 300}}, {{"m", 23}, {"k", 0}}});
}

TEST_CASE("a deep product is split over blocks") {
  if (!has_gpus()) return;
  for (const DType dtype : {DType::bf16, DType::f32}) {
    check_anchors_where(linear(dtype, 1, {5, 1000, 24}),
                        [](const auto& it) { return it.knob("splits") == 8; });
  }
}

TEST_CASE("products read overlapping windows where they lie") {
  if (!has_gpus()) return;
  for (const auto& [dtype, run] : {std::pair{DType::f16, 48}, {DType::f32, 33}}) {
    Graph graph;
    const ir::Value image = input(graph, {2, 9, 128}, dtype);
    const ir::Value windows = ops::strided(image, {2, 7, 5, 3, run}, {1152, 128, 16, 128, 1}, 8);
    graph.outputs = {
        ops::matmul(ops::reshape(windows, {70, 3 * run}), input(graph, {3 * run, 40}, dtype))};
    REQUIRE(
        lowered(ir::narrow_products(graph, Precision::full, find_target("cuda"))).kernels.size() ==
        1);
    check_sampled(graph, 2);
  }
}

TEST_CASE("cuBLASLt gives the same products, with its own epilogue or ours") {
  if (!has_gpus()) return;
  REQUIRE(cuda::has_cublaslt());
  const auto by_library = [](const codegen::Config& it) { return it.family->is_library; };
  for (const int layout : {0, 1, 2, 3}) {
    const DType dtype = std::array{DType::f32, DType::bf16, DType::f16, DType::f64}.at(layout);
    check_anchors_where(linear(dtype, layout, {41, 24, 72}), by_library);
    Graph graph;
    graph.symbols = {{"m", 9}};
    const ir::Value a =
        ops::widen(matrices(graph, {2, 3, Sym::symbol("m"), 24}, layout / 2 == 1, dtype));
    const ir::Value product =
        ops::matmul(a, ops::widen(matrices(graph, {2, 3, 24, 40}, layout % 2 == 1, dtype)));
    graph.outputs = {
        ops::cast(layout == 0 ? product : product + ops::widen(input(graph, {40}, dtype)), dtype)};
    check_anchors_where(graph, by_library, {{{"m", 9}}, {{"m", 1}}, {{"m", 0}}});
  }
}

TEST_CASE("flash attention is right when causal or masked, over several blocks of keys") {
  if (!has_gpus()) return;
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::bf16, kRounded}, {DType::f16, kRounded / 8}, {DType::f32, kTolerance}}) {
    Graph graph;
    const ir::Value query = input(graph, {2, 70, 32}, dtype);
    const ir::Value key = input(graph, {2, 150, 32}, dtype);
    const ir::Value value = input(graph, {2, 150, dtype == DType::f16 ? 21 : 64}, dtype);
    graph.outputs = {ops::attention(query, key, value, {}, true, {}),
                     ops::attention(query, key, value, input(graph, {70, 150}, dtype), false, 0.1)};
    check_anchors_where(
        graph, [](const auto& it) { return it.knob("queries").has_value(); }, {{}}, tolerance);
  }
}

TEST_CASE("attention for decoding is split over the keys, also where a query sees none") {
  if (!has_gpus()) return;
  Graph graph;
  graph.symbols = {{"keys", 300}};
  const Sym keys = Sym::symbol("keys");
  const ir::Value shared = input(graph, {1, 1, keys, 16});
  const ir::Value mask =
      input(graph, {3, 1}, DType::boolean) & input(graph, {keys}, DType::boolean);
  const auto [output, lse] =
      ops::attention_with_lse(input(graph, {1, 2, 3, 16}), shared, shared, mask, false, {});
  graph.outputs = {output, lse};
  const std::vector<Bindings> sizes{{{"keys", 300}}, {{"keys", 1}}, {{"keys", 0}}};
  check_anchors_where(graph, [](const auto& it) { return it.knob("splits") == 4; }, sizes);
  check_sampled(graph, 1, sizes);
}

TEST_CASE("attention is right in f64, and for widths that tensor cores do not take") {
  if (!has_gpus()) return;
  Graph graph;
  const ir::Value x = input(graph, {2, 37, 141}, DType::f64);
  const auto [output, lse] = ops::attention_with_lse(x, x, x, {}, true, {});
  const ir::Value wide = input(graph, {9, 300}, DType::bf16);
  graph.outputs = {output, lse, ops::attention(wide, wide, wide, {}, false, 0.01)};
  check_sampled(graph, 1, {{}}, kRounded);
}

TEST_CASE("attention whose result stays in f32 does not round its weights") {
  if (!has_gpus()) return;
  Graph graph;
  const ir::Value x = ops::widen(input(graph, {20, 16}, DType::bf16));
  graph.outputs = {ops::attention(x, x, x, {}, false, {})};
  check_compiled(graph, gpu_settings());
}

}  // namespace tilestitch::test
