// Usage: print_kernels FOLDER GRAPH...
// Writes what the compiler makes of the graphs, and of some random ones, for each kind of target.
// It compiles nothing. scripts/kernel-diff compares the folders of two commits.

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <span>

#include "autotune/ranking.h"
#include "base/text.h"
#include "driver/pipeline.h"
#include "runtime/cuda/targets.h"
#include "serving/program_file.h"
#include "tests/support/random_graph.h"

namespace tilestitch::test {
namespace {

constexpr unsigned kRandomGraphs = 60;

/// The caches are fixed, so that any machine prints the same.
Target cpu_target(std::string_view name, const std::vector<std::string>& more_features = {}) {
  Target target = find_target(name);
  target.features.insert(target.features.end(), more_features.begin(), more_features.end());
  target = adopt_target(target);
  target.l1_bytes = 32 << 10;
  target.l2_bytes = 1 << 20;
  target.l3_bytes = 32 << 20;
  return target;
}

std::map<std::string, Target> targets() {
  return {{"avx2", cpu_target("x86-64-v3")},
          {"avx512-bf16", cpu_target("x86-64-v4", {"+avx512bf16", "+sse4a"})},
          {"neon", cpu_target("armv8-a")},
          {"sm_80", cuda::typical_gpu("sm_80")},
          {"sm_90-tf32", cuda::typical_gpu("sm_90", {"+tf32"})}};
}

std::string text_of(const codegen::Source& source) {
  const auto& [tasks, grain, scratch_bytes, on_gpu] = source.division;
  const auto grid = [](const auto& it) {
    return fmt::format("{} x {} with {} bytes", it.blocks, it.threads, it.shared_bytes);
  };
  return fmt::format("{}// tasks {}, grain {}, scratch {}, grids [{}]\n\n", source.text, tasks,
                     grain, scratch_bytes, join(on_gpu.grids, ", ", grid));
}

/// The source of the cost model's first, middle and last choice, and a digest of its whole ranking.
std::string text_of(const autotune::Problem& problem) {
  const std::vector<autotune::Estimate> ranking = autotune::rank_configs(problem);
  const std::string estimates = join(ranking, " ", [](const autotune::Estimate& it) {
    return fmt::format("{} {:.6g}", to_string(it.config), it.cycles);
  });
  std::string text = fmt::format("// {} launches; {} configs, ranked as {}\n",
                                 problem.planned.launches, ranking.size(), digest({estimates}));
  for (const std::size_t rank : std::set{std::size_t{0}, ranking.size() / 2, ranking.size() - 1})
    text += text_of(ranking[rank].config.emit(problem.kernel(), problem.target));
  return text;
}

void print(const ir::Graph& graph, const std::filesystem::path& folder) {
  const auto is_weight = [](ir::Value it) { return it.node->has("weight"); };
  std::filesystem::create_directories(folder);
  for (const auto& [name, target] : targets()) {
    for (const bool freezes : std::set{false, std::ranges::any_of(graph.inputs(), is_weight)}) {
      Dump none("");
      std::ofstream file(folder / (name + (freezes ? "-frozen.txt" : ".txt")));
      file.exceptions(std::ios::failbit | std::ios::badbit);
      for (const auto& part :
           run_pipeline(graph, {.freezes = freezes}, target, none, nullptr).kernels) {
        for (const fusion::PlannedKernel& planned : part.all)
          file << text_of({planned, target, 4, part.input_bytes > target.l3_bytes / 2, true});
      }
    }
  }
}

}  // namespace
}  // namespace tilestitch::test

int main(int count, char** words) try {
  using namespace tilestitch;
  if (count < 2) throw std::invalid_argument("usage: print_kernels FOLDER GRAPH...");
  const std::filesystem::path folder = words[1];
  for (const std::filesystem::path path : std::span(words + 2, words + count)) {
    for (const ir::Entry& entry : ProgramFile(path).entries)
      test::print(entry.graph, folder / fmt::format("{}-{}", path.stem().string(), entry.name));
  }
  for (unsigned seed = 0; seed < test::kRandomGraphs; ++seed)
    test::print(test::random_graph(seed, seed % 2 == 1), folder / fmt::format("random-{}", seed));
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
