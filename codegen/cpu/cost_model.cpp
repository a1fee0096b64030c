#include "codegen/cpu/cost_model.h"

#include <algorithm>

#include "codegen/expressions.h"

namespace tilestitch::codegen::cpu {
namespace {

/// The stage's arithmetic that is within its loops, or else that which is outside them.
double applied_cycles(const Kernel& kernel, const fusion::Stage& stage, bool within_loops) {
  const std::vector<bool> inner = find_inner(kernel);
  double operations = 0;
  for (const int id : kernel.needed_by(stage.effects)) {
    const Instruction& it = kernel.instructions[id];
    const bool is_within = inner[id] && !stage.loops.empty();
    if (it.kind == Instruction::Kind::apply && is_within == within_loops)
      operations += info(it.op).cost;
  }
  return operations / kPorts;
}

}  // namespace

double in_parallel(const Problem& problem, double cycles, double tasks) {
  constexpr double kCyclesPerClaim = 150;
  constexpr double kWaitForLastThread = 0.25;  // In tasks: threads never finish together.
  tasks = std::max(tasks, 1.0);
  const double per_task = cycles / tasks + kCyclesPerClaim;
  const bool is_shared = problem.threads > 1 && tasks > 1;
  return per_task * (blocks(tasks, problem.threads) + (is_shared ? kWaitForLastThread : 0));
}

double arithmetic_cycles(const Problem& problem, const fusion::Stage& stage) {
  return applied_cycles(problem.kernel(), stage, !stage.loops.empty());
}

double vector_cycles(const Problem& problem, const fusion::Stage& stage, const Sym& loop,
                     const std::vector<int>& transposed) {
  using enum Instruction::Kind;
  constexpr double kPlainAccess = 2;  // It and its address.
  constexpr double kAccessOfOneLane = 4;
  const Kernel& kernel = problem.kernel();
  const std::vector<bool> inner = find_inner(kernel);
  double operations = 0;
  for (const int id : kernel.needed_by(stage.effects)) {
    const Instruction& it = kernel.instructions[id];
    if (!stage.loops.empty() && !inner[id]) continue;
    if (it.kind != load && it.kind != store) continue;
    const auto stride = it.index.stride_along(loop);
    const bool is_plain = is_local(kernel, it) || stride == Sym(0) || stride == Sym(1);
    const double scattered = std::ranges::count(transposed, id) > 0
                                 ? kPorts * kCyclesPerPackedVector
                                 : kAccessOfOneLane * problem.lanes();
    operations += is_plain ? kPlainAccess : scattered;
  }
  return operations / kPorts + arithmetic_cycles(problem, stage);
}

double hoisted_cycles(const Problem& problem, const fusion::Stage& stage) {
  return stage.loops.empty() ? 0 : applied_cycles(problem.kernel(), stage, false);
}

}  // namespace tilestitch::codegen::cpu
