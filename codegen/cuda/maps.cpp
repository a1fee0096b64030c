// The family of kernels whose threads need nothing from each other: maps, gathers and scatters.

#include <algorithm>

#include "base/number.h"
#include "codegen/cuda/cost_model.h"
#include "codegen/cuda/transposes.h"
#include "codegen/family.h"
#include "codegen/transposition.h"

namespace tilestitch::codegen::cuda {
namespace {

using fusion::Stage;
using Kind = Instruction::Kind;
using StoreMode = Point::StoreMode;

struct MapTiling {
  int threads = 0;  ///< Of a block.
  int vector = 1;   ///< The most neighbouring elements that a thread takes at once.
  /// If not 0, the inputs that lie across the threads are transposed, in squares of this side.
  int tile = 0;
  /// Whether one thread applies a row's updates in order, where they may collide.
  bool in_order = false;
};

std::string name_of(const MapTiling& it) {
  return fmt::format("threads={},vector={}{}{}", it.threads, it.vector,
                     unless_plain("transposed", it.tile, 0), it.in_order ? ",in-order" : "");
}

Knobs knobs_of(const MapTiling& it) {
  return {{"threads", it.threads},
          {"vector", it.vector},
          {"transposed", it.tile},
          {"in order", it.in_order ? 1 : 0}};
}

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

/// The stage's store, if two of its points may write to one place.
const Instruction* colliding_store(const Kernel& kernel, const Stage& stage) {
  const Instruction* store = store_of(kernel, stage);
  if (store == nullptr || stage.loops.empty() || &stage != &kernel.stages.back()) return nullptr;
  const std::vector<bool> moves =
      find_dependents(kernel, stage.loops, [](const Instruction&) { return false; });
  const bool looks_up = std::any_of(store->operands.begin() + 1, store->operands.end(),
                                    [&](int lookup) { return moves[lookup]; });
  return looks_up || !is_one_to_one(store->index, stage.loops) ? store : nullptr;
}

/// Each stage is a pass of its own. Neighbouring threads walk the last of these loops.
Shape loops_of_pass(const Kernel& kernel, const Stage& stage) {
  Shape loops = concatenated(kernel.outer, stage.loops);
  if (const Instruction* store = store_of(kernel, stage);
      store != nullptr && !stage.loops.empty()) {
    std::ranges::stable_partition(
        loops, [&](const Sym& loop) { return store->index.stride_along(loop) != Sym(1); });
  }
  return loops;
}

// --- Source ---

void write_stage(ModuleWriter& module, const Stage& stage, const MapTiling& tiling,
                 StoreMode storing, const std::string& winners = "") {
  const Kernel& kernel = module.kernel();
  const Shape loops = loops_of_pass(kernel, stage);
  Point point{.loop = loops.back(),
              .storing = storing,
              .position = flatten_index(stage.loops, fusion::extents_of(stage.loops))};
  module.write_map(loops, tiling.threads, storing == StoreMode::plain ? tiling.vector : 1,
                   [&](int vector) {
                     if (!winners.empty()) module.out().line("Index* winners = {};", winners);
                     point.vector = vector;
                     write_point(module.out(), kernel, stage, point);
                   });
}

void write_colliding(ModuleWriter& module, const Stage& stage, const Instruction& store,
                     const MapTiling& tiling, const Target& target) {
  const bool combines = store.op != ir::Op::copy;
  // There is no atomic update of a single byte.
  if (tiling.in_order || (combines && bytes_of(store.dtype) == 1)) {
    Kernel alone = module.kernel();
    alone.stages = {stage};
    return write_rows(module, alone, {.threads = tiling.threads}, target);
  }
  if (combines) return write_stage(module, stage, tiling, StoreMode::atomic);
  const Sym& places = module.kernel().buffers[store.buffer].elements;
  const std::string winners = module.reserve("Index", places * bytes_of(module.index_type()));
  for (const StoreMode storing : {StoreMode::clear, StoreMode::bid, StoreMode::if_won})
    write_stage(module, stage, tiling, storing, winners);
}

Source source_of(const Kernel& kernel, const MapTiling& tiling, const Target& target) {
  ModuleWriter module(kernel, name_of(tiling), "rows");
  if (tiling.tile > 0) {
    write_transposing(module, {tiling.tile, tiling.threads, tiling.vector});
  } else {
    for (const Stage& stage : kernel.stages) {
      const Instruction* store = colliding_store(kernel, stage);
      store != nullptr ? write_colliding(module, stage, *store, tiling, target)
                       : write_stage(module, stage, tiling, StoreMode::plain);
    }
  }
  return module.finish();
}

// --- Cost ---

double map_cycles(const Problem& problem, const Stage& stage, const MapTiling& tiling) {
  const Kernel& kernel = problem.kernel();
  const Instruction* colliding = colliding_store(kernel, stage);
  if (colliding != nullptr && tiling.in_order) {
    // Each update waits for the last.
    return row_cycles(problem, {stage}, {tiling.threads}) +
           problem.points(stage.loops) * kMemoryLatency / 2;
  }
  const Shape loops = loops_of_pass(kernel, stage);
  const int vector = colliding != nullptr ? 1 : tiling.vector;
  double blocks = parts(problem.points(loops), tiling.threads * vector);
  double steps = 1;
  std::vector<int> transposed;
  if (tiling.tile > 0) {
    const auto [down, loads] = find_transposition(kernel);
    const double height = std::max(problem.points({down}), 1.0);
    const double width = real(problem.outer_extent(-1));
    blocks = problem.points(loops) / height / width * parts(height, tiling.tile) *
             parts(width, tiling.tile);
    steps = real(tiling.tile) * tiling.tile / tiling.threads / vector;
    transposed = loads;
  }
  const double step = step_cycles(problem, stage, {loops.back(), kWarp, 0, vector}, transposed);
  // The last of colliding stores wins in three passes: clear, bid and store.
  const double passes = colliding != nullptr && colliding->op == ir::Op::copy ? 3 : 1;
  return passes *
         pass_cycles(problem, {blocks, real(tiling.threads), steps * step * tiling.threads / kWarp,
                               kMemoryLatency + kInstructionLatency * steps * step});
}

double cycles_of(const Problem& problem, const MapTiling& tiling) {
  double cycles = 0;
  for (const Stage& stage : problem.kernel().stages) cycles += map_cycles(problem, stage, tiling);
  return with_traffic(problem, cycles);
}

// --- Space ---

/// The values of `in_order`. Atomic updates come in any order, and only for floats does that show.
std::vector<bool> orders_for(const Problem& problem) {
  const Instruction* store = colliding_store(problem.kernel(), problem.kernel().stages.back());
  if (store == nullptr) return {false};
  const bool order_shows = store->op != ir::Op::copy && is_float(store->dtype);
  if (order_shows && problem.target.has("+deterministic")) return {true};
  return {false, true};
}

std::vector<Config> map_space(const Problem& problem) {
  constexpr std::int64_t kMostStagedBytes = 48 << 10;  // What any GPU gives a block.
  const Kernel& kernel = problem.kernel();
  const std::vector<bool> orders = orders_for(problem);
  const Shape loops = loops_of_pass(kernel, kernel.stages.front());
  std::int64_t staged = 0;
  const auto [down, loads] = find_transposition(kernel);
  for (const int id : loads) staged += bytes_of(kernel.instructions[id].dtype);
  std::vector<Config> space;
  for (const int threads : {256, 128, 512}) {
    for (const int vector :
         fitting_vectors({loops.size() > 1 ? loops.back().extent() : 0}, {1, 2, 4, 8})) {
      for (const bool in_order : orders)
        space.emplace_back(MapTiling{.threads = threads, .vector = vector, .in_order = in_order});
    }
    for (const int tile : {32, 64}) {
      if (loads.empty() || kernel.stages.size() > 1 ||
          staged * tile * (tile + 1) > kMostStagedBytes)
        continue;
      for (const int vector :
           fitting_vectors({down.extent(), loops.back().extent()}, {1, 2, 4, 8})) {
        if (threads * vector <= tile * tile)
          space.emplace_back(MapTiling{.threads = threads, .vector = vector, .tile = tile});
      }
    }
  }
  return space;
}

}  // namespace

extern constexpr Family kMaps{
    [](const Problem& it) { return !it.kernel().anchor && !has_shared_rows(it.kernel()); },
    map_space};

}  // namespace tilestitch::codegen::cuda
