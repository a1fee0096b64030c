// Kernels whose threads need nothing from each other: elementwise ones, gathers and scatters.
#include <algorithm>

#include "codegen/cuda/module_writer.h"

namespace tilestitch::codegen {
namespace {

using fusion::Stage;
using Kind = Instruction::Kind;
using Storing = Point::Storing;

const Instruction* store_of(const Kernel& kernel, const Stage& stage) {
  const auto is_store = [&](int id) { return kernel.instructions[id].kind == Kind::store; };
  const auto found = std::ranges::find_if(stage.effects, is_store);
  return found == stage.effects.end() ? nullptr : &kernel.instructions[*found];
}

/// True if some order of the loops makes each stride longer than all that the shorter ones reach.
bool is_one_to_one(const Sym& index, Shape loops) {
  Sym reach = 0;
  while (!loops.empty()) {
    const auto stride_of = [&](const Sym& loop) { return index.stride_along(loop).value_or(0); };
    const auto shortest = std::ranges::find_if(loops, [&](const Sym& loop) {
      return std::ranges::all_of(loops, [&](const Sym& other) {
        return provably_at_most(stride_of(loop), stride_of(other));
      });
    });
    if (shortest == loops.end() || !provably_at_most(reach + 1, stride_of(*shortest))) return false;
    reach += stride_of(*shortest) * (shortest->extent() - 1);
    loops.erase(shortest);
  }
  return true;
}

void write_stage(ModuleWriter& module, const Stage& stage, const GpuLoopConfig& config,
                 Storing storing, const std::string& winners = "") {
  const Kernel& kernel = module.kernel();
  const Shape loops = loops_of_pass(kernel, stage);
  Point point{.loop = loops.back(),
              .storing = storing,
              .position = flatten_index(stage.loops, fusion::extents_of(stage.loops))};
  module.write_map(loops, config.threads, storing == Storing::plain ? config.vector : 1,
                   [&](int vector) {
                     if (!winners.empty()) module.out().line("Index* winners = {};", winners);
                     point.vector = vector;
                     write_point(module.out(), kernel, stage, point);
                   });
}

void write_colliding(ModuleWriter& module, const Stage& stage, const Instruction& store,
                     const GpuLoopConfig& config, const Target& target) {
  const bool combines = store.op != ir::Op::copy;
  // There is no atomic update of a single byte.
  if (config.in_order || (combines && bytes_of(store.dtype) == 1)) {
    Kernel alone = module.kernel();
    alone.stages = {stage};
    return write_rows(module, alone, {.threads = config.threads}, target);
  }
  if (combines) return write_stage(module, stage, config, Storing::atomic);
  const Sym& places = module.kernel().buffers[store.buffer].elements;
  const std::string winners = module.reserve("Index", places * bytes_of(module.index_type()));
  for (const Storing storing : {Storing::clear, Storing::bid, Storing::if_won})
    write_stage(module, stage, config, storing, winners);
}

}  // namespace

const Instruction* colliding_store(const Kernel& kernel, const Stage& stage) {
  const Instruction* store = store_of(kernel, stage);
  if (store == nullptr || stage.loops.empty() || &stage != &kernel.stages.back()) return nullptr;
  const std::vector<bool> moves =
      find_dependents(kernel, stage.loops, [](const Instruction&) { return false; });
  const bool looks_up = std::any_of(store->operands.begin() + 1, store->operands.end(),
                                    [&](int lookup) { return moves[lookup]; });
  return looks_up || !is_one_to_one(store->index, stage.loops) ? store : nullptr;
}

Shape loops_of_pass(const Kernel& kernel, const Stage& stage) {
  Shape loops = concatenated(kernel.outer, stage.loops);
  if (const Instruction* store = store_of(kernel, stage);
      store != nullptr && !stage.loops.empty()) {
    std::ranges::stable_partition(
        loops, [&](const Sym& loop) { return store->index.stride_along(loop) != Sym(1); });
  }
  return loops;
}

Source emit_gpu(const Kernel& kernel, const GpuLoopConfig& config, const Target& target) {
  ModuleWriter module(kernel, config, "rows");
  if (has_shared_rows(kernel)) {
    write_rows(module, kernel, config, target);
  } else if (config.tile > 0) {
    write_transposing(module, config);
  } else {
    for (const Stage& stage : kernel.stages) {
      const Instruction* store = colliding_store(kernel, stage);
      store != nullptr ? write_colliding(module, stage, *store, config, target)
                       : write_stage(module, stage, config, Storing::plain);
    }
  }
  return module.finish();
}

}  // namespace tilestitch::codegen
