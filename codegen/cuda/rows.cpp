// The family of kernels whose threads share rows: reductions, normalisations, scans and sorts.

#include <algorithm>

#include "base/number.h"
#include "codegen/cuda/cost_model.h"
#include "codegen/family.h"

namespace tilestitch::codegen::cuda {
namespace {

struct SharedRows : RowTiling {};

std::string name_of(const SharedRows& it) {
  return fmt::format("threads={},vector={}{}{}", it.threads, it.vector,
                     unless_plain("lanes", it.lanes, 1), it.across_rows ? ",across" : "");
}

Knobs knobs_of(const SharedRows& it) {
  return {{"threads", it.threads},
          {"vector", it.vector},
          {"lanes", it.lanes},
          {"across", it.across_rows ? 1 : 0}};
}

Source source_of(const Kernel& kernel, const SharedRows& tiling, const Target& target) {
  ModuleWriter module(kernel, name_of(tiling), "rows");
  write_rows(module, kernel, tiling, target);
  return module.finish();
}

double cycles_of(const Problem& problem, const SharedRows& tiling) {
  return with_traffic(problem, row_cycles(problem, problem.kernel().stages, tiling));
}

/// From one thread for each row, to as many as its `longest` stage keeps busy.
void add_lanes(int threads, int vector, double longest, bool may_run_across,
               std::vector<Config>& space) {
  constexpr int kLargestBlockOfSeveralRows = 256;
  constexpr int kFewestRowsAcross = 8;  // Their floats fill a sector of memory.
  for (int lanes = 1; lanes <= threads; lanes *= 2) {
    if (lanes > 1 && lanes * vector >= 2 * longest) return;
    if (threads <= kLargestBlockOfSeveralRows || lanes == threads)
      space.emplace_back(SharedRows{{threads, vector, lanes, false}});
    if (may_run_across && lanes > 1 && lanes * kFewestRowsAcross <= threads)
      space.emplace_back(SharedRows{{threads, vector, lanes, true}});
  }
}

std::vector<Config> row_space(const Problem& problem) {
  constexpr std::int64_t kLeastSymbolicRow = 128;
  const Kernel& kernel = problem.kernel();
  const bool scans = kernel.has(Instruction::Kind::running);
  Shape extents{scans ? 1 : 0};
  double longest = 1;
  for (const fusion::Stage& stage : kernel.stages) {
    if (stage.loops.empty()) continue;
    extents.push_back(stage.loops.back().extent());
    const std::int64_t points =
        problem.assumed(element_count(fusion::extents_of(stage.loops)), kLeastSymbolicRow);
    longest = std::max(longest, real(points));
  }
  if (has_running_product(kernel) || (scans && !has_inner_loops(kernel))) longest = 1;
  std::vector<Config> space;
  for (const int threads : {128, 256, 512, 1024}) {
    for (const int vector : fitting_vectors(extents, {1, 2, 4, 8})) {
      add_lanes(threads, vector, longest, vector == 1 && !scans, space);
    }
  }
  return space;
}

}  // namespace

extern constexpr Family kRows{
    [](const Problem& it) { return !it.kernel().anchor && has_shared_rows(it.kernel()); },
    row_space};

}  // namespace tilestitch::codegen::cuda
