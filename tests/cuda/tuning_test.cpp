#include <elf.h>

#include <cstring>

#include "autotune/search.h"
#include "codegen/cuda/nvrtc.h"
#include "compiler/passes/passes.h"
#include "tests/cuda/support.h"

namespace tilestitch::test {

TEST_CASE("the tuner measures configs and cuBLASLt, and a second program reuses its choice") {
  if (!has_gpus()) return;
  Graph graph;
  const ir::Value x = input(graph, {32, 64}, DType::f16);
  graph.outputs = {ops::matmul(x, input(graph, {64, 48}, DType::f16))};
  Settings settings = gpu_settings();
  settings.tune = Tune::quick;
  const Report tuned = check_compiled(graph, settings);
  CHECK(tuned.kernels.at(0).configs_measured >= 2);
  const Stats before = stats();
  settings.compile = Policy::error;
  CHECK(check_compiled(graph, settings).kernels.at(0).config == tuned.kernels[0].config);
  CHECK(stats().configs_measured == before.configs_measured);

  const fusion::Lowered program =
      lowered(ir::narrow_products(graph, Precision::full, find_target("cuda")));
  const codegen::KernelStore store(gpu_settings(), find_target("cuda"));
  const autotune::Problem problem{program.kernels.at(0), store.target(), 1, false, true};
  const auto record =
      autotune::search(problem, autotune::rank_configs(problem), {Tune::quick, 4, 600}, {}, store);
  CHECK(record.seconds.size() == 4);
  CHECK(record.seconds.contains("cublaslt"));
  for (const auto& [config, seconds] : record.seconds) CHECK((seconds > 0 && seconds < 1));
}

TEST_CASE("ptxas reports registers and spills") {
  if (!has_gpus()) return;
  Graph graph;
  graph.outputs = {ops::matmul(input(graph, {256, 64}), input(graph, {64, 256}))};
  const fusion::Lowered program = lowered(graph);
  const Target target = find_target("sm_90");
  const auto is_large = [](const auto& it) { return it.knob("block") == codegen::sides(128, 128); };
  const std::string source =
      where("block", is_large)(codegen::config_space({program.kernels.at(0), target}))
          .emit(program.kernels[0].kernel, target)
          .text;
  const auto resources = [&](std::string text, std::string_view bounds) {
    const std::string_view written = "__launch_bounds__(256)";
    text.replace(text.find(written), written.size(), bounds);
    const std::string cubin = codegen::cuda::compile_cubin(text, target);
    Elf64_Ehdr header{};
    std::memcpy(&header, cubin.data(), sizeof header);
    CHECK(header.e_machine == EM_CUDA);
    return codegen::cuda::resources_of(cubin);
  };
  const codegen::cuda::Resources modest = resources(source, "__launch_bounds__(256)");
  CHECK((modest.registers >= 16 && modest.spilled_bytes == 0));
  // 1024 threads have 64 registers each, which their sums alone would fill.
  CHECK(resources(source, "__launch_bounds__(1024)").spilled_bytes > 0);
}

TEST_CASE("a target that no GPU here has is refused by name") {
  if (!has_gpus()) return;
  const std::string other = find_target("sm_87").runs_here ? "sm_80" : "sm_87";
  check_throws([&] { runnable_target(other); }, {"no GPU here", other});
  check_throws([] { find_target("sm_70"); }, {"unknown target 'sm_70'", "sm_80"});
  check_throws([] { find_target("cuda:99"); }, {"no cuda:99"});
}

}  // namespace tilestitch::test
