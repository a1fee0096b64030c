// What must hold where NVIDIA's hardware and libraries promise less.
#include <cstdlib>
#include <fstream>

#include "base/text.h"
#include "compiler/passes/passes.h"
#include "runtime/cuda/copy.h"
#include "tests/cuda/support.h"

namespace tilestitch::test {

TEST_CASE("deterministic scatters add their floats in order") {
  if (!has_gpus()) return;
  // Each 1 is lost beside 2^24, so only this order gives 0.
  Floats terms(3000, 1);
  terms.front() = 0x1p24F;
  terms.back() = -0x1p24F;
  Graph graph;
  graph.outputs = {ops::index_put(input(graph, {2}), {input(graph, {3000}, DType::i64)},
                                  input(graph, {3000}), Op::add, false)};
  Settings settings = gpu_settings();
  settings.deterministic = true;
  const CompiledGraph compiled(graph, settings);
  std::vector<Tensor> inputs;
  for (const ir::Value& it : graph.inputs()) {
    inputs.push_back(it.dtype() == DType::i64 ? integers(Sizes(3000, 1))
                     : it.size(0) == 2        ? floats({5, 0})
                                              : floats(terms));
  }
  CHECK(run(compiled, inputs)[0].to_vector() == Floats{5, 0});
  CHECK_FALSE(mentions(compiled.report().kernels.at(0).source, "atomically"));
  CHECK(resolve({.tune = Tune::full, .deterministic = true}).tune == Tune::full);
}

TEST_CASE("a product for which cuBLASLt has no algorithm is still computed") {
  if (!has_simulator()) return;
  const WithTraits traits({.cublaslt_finds_algorithms = false});
  const LogRecorder log;
  const Target target = find_target("cuda");
  const auto by_library = [](const std::vector<codegen::Config>& space) {
    const auto found = std::ranges::find_if(space, [](auto& it) { return it.family->is_library; });
    REQUIRE(found != space.end());
    return *found;
  };
  for (const int layout : {0, 1, 2, 3}) {
    const DType dtype = std::array{DType::f32, DType::bf16, DType::f16, DType::f64}.at(layout);
    Graph graph;
    graph.symbols = {{"m", 7}};
    const ir::Value a = matrices(graph, {2, 3, Sym::symbol("m"), 16}, layout / 2 == 1, dtype);
    const ir::Value b = matrices(graph, {2, 3, 16, 56}, layout % 2 == 1, dtype);
    const ir::Value product = ops::matmul(ops::widen(a), ops::widen(b));
    const ir::Value row = ops::widen(input(graph, {56}, dtype));
    graph.outputs = {ops::cast(layout < 2 ? product + row : product * row, dtype)};
    check_with_configs(ir::narrow_products(graph, Precision::full, target), target, by_library,
                       {{{"m", 7}}, {{"m", 1}}, {{"m", 0}}});
  }
  CHECK(mentions(log.text, "cuBLASLt has no algorithm"));
}

TEST_CASE("ptxas takes the kernel that copies strided tensors") {
  const auto succeeds = [](const std::string& arguments) {
    const std::string command = "PATH=$PATH:/usr/local/cuda/bin ptxas " + arguments;
    return std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor)
  };
  if (!succeeds("--version >/dev/null")) return void(std::puts("SKIPPED: there is no ptxas"));
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/copy.ptx";
  for (const auto& [bytes, architecture] : {std::pair{1, 80}, {2, 86}, {4, 90}, {8, 90}}) {
    std::ofstream(path) << cuda::strided_copy_ptx(bytes);
    CHECK(succeeds(
        fmt::format("--warning-as-error -arch sm_{} -o /dev/null '{}'", architecture, path)));
  }
}

}  // namespace tilestitch::test
